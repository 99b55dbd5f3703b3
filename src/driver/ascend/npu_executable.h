#pragma once

#include <span>
#include <vector>

#include "driver/arguments/host_checks.h"
#include "driver/ascend/device.h"
#include "driver/executable.h"
#include "targets/ascend/target.h"

namespace tw::ascend {

/// A launcher that bisheng has built for one NPU.
class NpuExecutable final : public Executable {
 public:
  NpuExecutable(Device& device, const Program& lowered, const Sources& sources, bool debug, const Host& host);

  /// It throws a check that the arguments' dims alone fail, or one that an earlier launch has.
  void launch(std::span<const tl::Argument> arguments, const LaunchContext& context) const override;

 private:
  void check_numbers(const DevicePlacement& placement) const;

  Device& device_;
  Faults faults_;
  HostChecks checks_;
  std::vector<bool> is_by_value_;
  std::int64_t number_ = 0;
  // As in launch.h.
  tl::i64 (*workspace_bytes_)(const tl::Argument*) = nullptr;
  const char* (*enqueue_)(const tl::Argument*, void*, tl::i64*, tl::i64, Stream) = nullptr;
};

}  // namespace tw::ascend
