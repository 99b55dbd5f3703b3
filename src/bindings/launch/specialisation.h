#pragma once

#include <array>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "bindings/launch/arguments.h"
#include "bindings/launch/frozen.h"
#include "bindings/launch/guards.h"
#include "driver/kernel.h"
#include "driver/tuning.h"

namespace tw::bindings {

/// A `Kernel`, to Python.
struct KernelHandle {
  std::shared_ptr<Kernel> kernel;
};

/// One recording of a kernel, and the calls for which it holds.
class Specialisation {
 public:
  /// Has the launcher record the kernel for these arguments. Null if it declines, because another kernel is calling.
  /// `choice` is passed on to it. Unless that is None, the recording holds only for arguments of about this size.
  static std::shared_ptr<Specialisation> record(nb::handle launcher, const Arguments& arguments, nb::handle choice);

  [[nodiscard]] bool matches(const Arguments& arguments) const;
  /// Whether another number for this one of the actuals would need another recording.
  [[nodiscard]] bool depends_on_value(std::size_t index) const;

  [[nodiscard]] const std::shared_ptr<Kernel>& kernel() const { return kernel_; }
  /// Of every call that matches.
  [[nodiscard]] const DevicePlacement& placement() const { return placement_; }
  /// What a debug mode does in place of running the kernel, or None.
  [[nodiscard]] nb::handle action() const { return action_; }
  /// Whatever the front end wants its debug modes to know of the recording.
  [[nodiscard]] nb::handle notes() const { return notes_; }
  /// What a capture keeps, to tell whether a replay would be out of date.
  [[nodiscard]] nb::handle assumptions() const { return assumptions_; }
  /// What the function returned, given the Python object for each of the program's parameters.
  [[nodiscard]] nb::object returned(std::span<const nb::object> objects) const { return fill(returns_, objects); }

  int traverse(visitproc visit, void* arg) const;

 private:
  struct Pattern {
    static constexpr std::int64_t kDynamic = -1;
    ArgumentKind kind;
    ArrayType type;
    std::array<std::int64_t, tl::kMaxRank> dims;  ///< The first is a container's length.
    Frozen key;

    [[nodiscard]] bool matches(const Actual& actual, std::span<const tl::Argument> slots) const;
  };

  void adopt(nb::handle plan);
  [[nodiscard]] nb::object fill(nb::handle pattern, std::span<const nb::object> objects) const;

  std::shared_ptr<Kernel> kernel_;
  DevicePlacement placement_;
  std::vector<Pattern> patterns_;  ///< One for each of `Arguments::actuals`.
  std::optional<SizeClass> size_class_;
  Guards guards_;
  nb::object assumptions_;
  nb::object returns_;
  nb::object slot_type_;
  nb::object action_;
  nb::object notes_;
};

void bind_specialisation(nb::module_& module);

}  // namespace tw::bindings
