#pragma once

#include <span>

#include "ascend_sim/entry_points.h"
#include "driver/ascend/estimate.h"
#include "driver/kernel.h"
#include "targets/ascend/target.h"

namespace tw {

/// What a launch's arguments show to the Ascend passes. Launches with equal layouts and examples get the same code.
std::vector<Example> ascend_examples(const Kernel& kernel, std::span<const tl::Argument> arguments);

std::vector<Pass> ascend_passes(const Kernel& kernel, std::span<tl::Argument> arguments, const ascend::Chip& chip);

/// One variant of a kernel as Ascend source, and that source built for the simulator.
class AscendKernel {
 public:
  /// For prepared arguments. It runs no compiler.
  AscendKernel(const Kernel& kernel, std::span<tl::Argument> arguments, const ascend::Chip& chip);

  [[nodiscard]] const ascend::Chip& chip() const { return *chip_; }
  [[nodiscard]] const ascend::Sources& sources() const { return sources_; }
  /// The same kernel with an edited text. The simulator's errors then name lines of that.
  [[nodiscard]] AscendKernel with_kernel_source(std::string text) const;

  /// Builds it for the simulator, unless that has been done. Only one thread at a time may do so.
  void build(const LaunchHooks& hooks);

  /// Needs: a build. Without values, the arguments are left unchanged. A failed check throws its error, and a broken
  /// rule a Simulation error.
  [[nodiscard]] Estimate simulate(std::span<const tl::Argument> arguments, bool computes_values,
                                  const LaunchHooks& hooks) const;

 private:
  [[nodiscard]] Error explain(const tl::Fault& fault) const;

  const ascend::Chip* chip_;
  std::string name_;
  std::vector<Message> messages_;
  std::vector<ArgumentInfo> infos_;
  ascend::Sources sources_;
  Binary binary_;
  tl::sim::EntryPoints entries_{};
};

}  // namespace tw
