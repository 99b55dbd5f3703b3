// Finds a target by its name, or by the device that holds a launch's tensors.
#include "driver/targets.h"

#include <atomic>

#include "driver/ascend/target.h"
#include "driver/cpu/target.h"
#include "driver/cuda/target.h"

namespace tw {

std::vector<const Target*> targets_named(std::string_view name) {
  if (name == "cpu") return {&CpuTarget::of_host()};
  if (name == "cuda") return {&CudaTarget::of("sm_80"), &CudaTarget::of("sm_90")};
  if (CudaTarget::is_architecture(name)) return {&CudaTarget::of(std::string(name))};
  return {&AscendTarget::of(ascend::chip_named(name))};
}

namespace {

const Target& target_of(DeviceId device) {
  if (device.is_host_memory()) return CpuTarget::of_host();
  if (device.kind == DeviceId::Kind::Cuda) return CudaTarget::of_gpu(device.index);
  return NpuTarget::of_npu(device.index);
}

}  // namespace

const Target& DevicePlacement::target() const {
  const std::atomic_ref<const Target*> known(target_);
  if (const Target* target = known.load(std::memory_order_acquire)) return *target;
  const Target& found = target_of(device_);
  known.store(&found, std::memory_order_release);
  return found;
}

}  // namespace tw
