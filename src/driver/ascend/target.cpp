#include "driver/ascend/target.h"

#include <map>
#include <mutex>

#include "driver/ascend/executable.h"
#include "driver/ascend/npu_executable.h"
#include "driver/lower.h"

namespace tw {

const AscendTarget& AscendTarget::of(const ascend::Chip& chip) {
  static const auto& targets = *[] {
    auto* all = new std::map<std::string_view, AscendTarget>;
    for (const ascend::Chip& each : tl::npu::kChips) all->emplace(each.name, each);
    return all;
  }();
  return targets.at(chip.name);
}

AscendTarget::AscendTarget(const ascend::Chip& chip)
    : Target({.name = std::string(chip.name), .architecture = std::string(chip.name), .specialises_on_sizes = true}),
      chip_(chip) {}

std::vector<Pass> AscendTarget::passes(const VariantKey& key, const KernelOptions& /*options*/) const {
  return ascend::pipeline(chip_, key.layouts, key.examples);
}

SourceListing AscendTarget::emit(const Program& lowered, const VariantKey& key) const {
  ascend::Sources sources = ascend::emit(lowered, chip_, key.layouts, key.examples);
  return {
      .text = std::move(sources.kernel), .origins = std::move(sources.origins), .remarks = std::move(sources.remarks)};
}

std::shared_ptr<Executable> AscendTarget::compile(const Program& recorded, const VariantKey& key,
                                                  const KernelOptions& options, const Host& /*host*/) const {
  ascend::Sources sources = ascend::emit(lower(recorded, passes(key, options)), chip_, key.layouts, key.examples);
  return std::make_shared<AscendExecutable>(
      chip_, AscendExecutable::Interface{{recorded.name, recorded.messages}, describe_arguments(recorded)},
      std::move(sources));
}

const NpuTarget& NpuTarget::of_npu(int device) {
  static std::mutex mutex;
  static auto& targets = *new std::map<int, NpuTarget>;
  const std::scoped_lock lock(mutex);
  return targets.try_emplace(device, ascend::Device::numbered(device)).first->second;
}

std::shared_ptr<Executable> NpuTarget::compile(const Program& recorded, const VariantKey& key,
                                               const KernelOptions& options, const Host& host) const {
  const Program lowered = lower(recorded, passes(key, options));
  const ascend::Sources sources = ascend::emit(lowered, device_.chip(), key.layouts, key.examples);
  return std::make_shared<ascend::NpuExecutable>(device_, lowered, sources, options.debug_info, host);
}

}  // namespace tw
