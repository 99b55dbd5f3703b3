// A launch as Python sees it, for the debug modes, which take its steps one at a time.
#pragma once

#include <span>

#include "bindings/launch/host.h"
#include "bindings/launch/specialisation.h"
#include "driver/kernel.h"

namespace tw::bindings {

/// Hands the launch to `action`, as a `_core.Call`. False if that returns False, to say that the kernel has not run.
bool run_action(nb::handle action, const Specialisation& specialisation, const Arguments& given,
                std::span<tl::Argument> arguments, nb::handle launcher);

/// What a `_core.Call` holds.
struct ReadyCall {
  const Kernel& kernel;
  std::span<tl::Argument> arguments;
  nb::handle launcher;
  const DevicePlacement& placement;
};
ReadyCall ready_call(nb::handle call);

/// Like `lenient_text`, without the backslashes, which JSON would not take.
nb::str json_text(const std::string& text);

/// For each that has a line: its file, its number and its text, and the remark.
using RemarksList = nb::typed<nb::list, nb::typed<nb::tuple, std::string, int, std::string, std::string>>;
RemarksList remarks_list(const std::vector<Remark>& remarks);

void bind_targets(nb::module_& module);
void bind_call(nb::module_& module);
void bind_ascend(nb::module_& module);

}  // namespace tw::bindings
