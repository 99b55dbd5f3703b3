#pragma once

#include <map>
#include <mutex>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "driver/arguments/host_checks.h"
#include "driver/arguments/launch_value.h"
#include "driver/cuda/device.h"
#include "driver/executable.h"

namespace tw::cuda {

/// A cubin, and the host's share of a launch. It is loaded onto each GPU at its first launch there.
class CudaExecutable final : public Executable {
 public:
  CudaExecutable(const Program& lowered, Source source, std::string cubin);

  [[nodiscard]] const std::string& cubin() const { return cubin_; }

  /// It throws a check that the arguments' dims alone fail, or one that an earlier launch has.
  void launch(std::span<const tl::Argument> arguments, const LaunchContext& context) const override;

 private:
  const Device::Function& function_on(Device& device) const;
  std::int64_t lay_out_workspace(std::int64_t ctas, std::span<const tl::Argument> arguments,
                                 std::vector<std::int64_t>& words) const;

  std::string name_;
  std::vector<Message> messages_;
  Source source_;
  std::string cubin_;
  HostChecks checks_;
  std::vector<std::pair<std::optional<LaunchValue>, std::optional<LaunchValue>>> slabs_;
  mutable std::mutex mutex_;
  mutable std::map<const Device*, Device::Function> functions_;
};

}  // namespace tw::cuda
