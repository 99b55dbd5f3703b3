// A launch as Python sees it, for the debug modes, which take its steps one at a time.
#pragma once

#include <span>

#include "bindings/launch/python.h"
#include "bindings/launch/signals.h"
#include "bindings/launch/specialisation.h"
#include "driver/kernel.h"

namespace tw::bindings {

/// Lets Ctrl-C through, and sends notices to the launcher's `_notify`. They take the GIL themselves.
LaunchHooks python_hooks(nb::handle launcher, bool is_trial = false);

/// Compiles if need be and runs, or interprets if the environment asks for that. It releases the GIL meanwhile.
void run_kernel(Kernel& kernel, std::span<tl::Argument> arguments, const cuda::Site& site, nb::handle launcher,
                bool is_trial = false);

/// Hands the launch to `action`, as a `_core.Call`. False if that returns False, to say that the kernel has not run.
bool run_action(nb::handle action, const Specialisation& specialisation, std::span<tl::Argument> arguments,
                const cuda::Site& site, nb::handle launcher);

/// What a `_core.Call` holds.
struct ReadyCall {
  const Kernel& kernel;
  std::span<tl::Argument> arguments;
  nb::handle launcher;
  const cuda::Site& site;
};
ReadyCall ready_call(nb::handle call);

/// Text that need not be UTF-8.
nb::object lenient_text(const std::string& text);
/// The same without the backslashes, which JSON would not take.
nb::str json_text(const std::string& text);

/// For each that has a line: its file, its number and its text, and the remark.
using RemarksList = nb::typed<nb::list, nb::typed<nb::tuple, std::string, int, std::string, std::string>>;
RemarksList remarks_list(const std::vector<Remark>& remarks);

void bind_call(nb::module_& module);
void bind_ascend(nb::module_& module);

}  // namespace tw::bindings
