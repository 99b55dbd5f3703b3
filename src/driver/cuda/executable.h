#pragma once

#include <map>
#include <mutex>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "driver/arguments/launch_value.h"
#include "driver/arguments/layouts.h"
#include "driver/cuda/device.h"
#include "driver/executable.h"

namespace tw::cuda {

/// A cubin, and the host's share of a launch. It is loaded onto each GPU at its first launch there.
class CudaExecutable final : public Executable {
 public:
  /// One of the checks that open a program and need no tensor's elements.
  struct HostCheck {
    LaunchValue condition;
    int message;
    std::vector<LaunchValue> values;
  };

  CudaExecutable(const Program& lowered, Source source, std::string cubin);

  [[nodiscard]] const std::string& cubin() const { return cubin_; }

  /// It throws a check that the arguments' dims alone fail, or one that an earlier launch has.
  void launch(std::span<const tl::Argument> arguments, const LaunchContext& context) const override;

 private:
  const Device::Function& function_on(Device& device) const;
  void check_on_host(std::span<const tl::Argument> arguments) const;
  std::int64_t lay_out_workspace(std::int64_t ctas, std::span<const tl::Argument> arguments,
                                 std::vector<std::int64_t>& words) const;

  std::string name_;
  std::vector<Message> messages_;
  Source source_;
  std::string cubin_;
  std::vector<HostCheck> checks_;
  /// The results to clear first, if the kernel may stop early. The caller has them before a failure is raised, and
  /// must not find there what the allocator left.
  std::vector<std::pair<std::size_t, ArgumentInfo>> cleared_;
  std::vector<std::pair<std::optional<LaunchValue>, std::optional<LaunchValue>>> slabs_;
  mutable std::mutex mutex_;
  mutable std::map<const Device*, Device::Function> functions_;
};

}  // namespace tw::cuda
