#pragma once

#include <cstdint>
#include <string>

namespace tw {

/// Where a tensor is. By default, on the CPU.
struct DeviceId {
  enum class Kind : std::uint8_t {
    Cpu,
    Cuda,
    Npu,
    EmulatedNpu,  ///< PyTorch calls it an NPU, but its memory is the host's, and the CPU runs its kernels.
  };

  Kind kind = Kind::Cpu;
  int index = 0;

  /// Whether the host may read and write its memory, with no stream to wait for.
  [[nodiscard]] bool is_host_memory() const { return kind == Kind::Cpu || kind == Kind::EmulatedNpu; }
  /// As PyTorch spells it.
  [[nodiscard]] std::string name() const {
    return kind == Kind::Cpu ? "cpu" : (kind == Kind::Cuda ? "cuda:" : "npu:") + std::to_string(index);
  }

  friend bool operator==(const DeviceId&, const DeviceId&) = default;
};

}  // namespace tw
