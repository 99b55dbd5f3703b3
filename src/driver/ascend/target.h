#pragma once

#include "driver/ascend/device.h"
#include "driver/target.h"
#include "targets/ascend/chip.h"

namespace tw {

/// PTO-ISA C++ for one chip, which runs here on the simulator.
class AscendTarget : public Target {
 public:
  static const AscendTarget& of(const ascend::Chip& chip);

  explicit AscendTarget(const ascend::Chip& chip);

  [[nodiscard]] const ascend::Chip& chip() const { return chip_; }
  [[nodiscard]] std::vector<Pass> passes(const VariantKey& key, const KernelOptions& options) const override;
  [[nodiscard]] SourceListing emit(const Program& lowered, const VariantKey& key) const override;
  /// It runs no compiler, since the source may only be wanted for a saved project.
  [[nodiscard]] std::shared_ptr<Executable> compile(const Program& recorded, const VariantKey& key,
                                                    const KernelOptions& options, const Host& host) const override;

 private:
  const ascend::Chip& chip_;
};

/// The same source, built by bisheng for one of this machine's NPUs.
class NpuTarget final : public AscendTarget {
 public:
  /// It loads CANN's runtime.
  static const NpuTarget& of_npu(int device);

  explicit NpuTarget(ascend::Device& device) : AscendTarget(device.chip()), device_(device) {}

  [[nodiscard]] int groups() const { return device_.groups(); }
  [[nodiscard]] std::shared_ptr<Executable> compile(const Program& recorded, const VariantKey& key,
                                                    const KernelOptions& options, const Host& host) const override;

 private:
  ascend::Device& device_;
};

}  // namespace tw
