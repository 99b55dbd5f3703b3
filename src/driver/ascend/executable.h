#pragma once

#include <atomic>
#include <memory>
#include <span>

#include "driver/arguments/layouts.h"
#include "driver/ascend/estimate.h"
#include "driver/ascend/faults.h"
#include "driver/executable.h"
#include "targets/ascend/target.h"

namespace tw {

/// Ascend source. Its first launch builds it for the simulator.
class AscendExecutable final : public Executable {
 public:
  /// What a launch needs to know of the program.
  struct Interface : ascend::Faults {
    std::vector<ArgumentInfo> infos;
  };

  AscendExecutable(const ascend::Chip& chip, Interface interface, ascend::Sources sources)
      : chip_(&chip), interface_(std::move(interface)), sources_(std::move(sources)) {}

  [[nodiscard]] const ascend::Chip& chip() const { return *chip_; }
  [[nodiscard]] const ascend::Sources& sources() const { return sources_; }
  /// The same kernel with an edited text. The simulator's errors then name lines of that.
  [[nodiscard]] std::shared_ptr<AscendExecutable> with_kernel_source(std::string text) const;

  /// A broken rule of the chip throws a Simulation error.
  void launch(std::span<const tl::Argument> arguments, const LaunchContext& context) const override;
  /// The same, with its timeline. Without values, the arguments are left unchanged.
  [[nodiscard]] Estimate simulate(std::span<const tl::Argument> arguments, bool computes_values,
                                  const Host& host) const;

 private:
  struct Loaded;

  [[nodiscard]] std::shared_ptr<const Loaded> load(const Host& host) const;

  const ascend::Chip* chip_;
  Interface interface_;
  ascend::Sources sources_;
  mutable std::atomic<std::shared_ptr<const Loaded>> loaded_;
};

}  // namespace tw
