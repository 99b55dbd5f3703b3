#pragma once

#include "driver/target.h"
#include "runtime/isa.h"

namespace tw {

/// C++ over tilelib, built by the system's compiler for one ISA.
class CpuTarget final : public Target {
 public:
  static const CpuTarget& of(Isa isa);
  /// For `host_isa`, as the environment has it now.
  static const CpuTarget& of_host();

  explicit CpuTarget(Isa isa);

  [[nodiscard]] std::vector<Pass> passes(const VariantKey& key, const KernelOptions& options) const override;
  [[nodiscard]] SourceListing emit(const Program& lowered, const VariantKey& key) const override;
  /// With no compiler and nothing in the cache, it tells the host so and gives the interpreter.
  [[nodiscard]] std::shared_ptr<Executable> compile(const Program& recorded, const VariantKey& key,
                                                    const KernelOptions& options, const Host& host) const override;

 private:
  Isa isa_;
};

}  // namespace tw
