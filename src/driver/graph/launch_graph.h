#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "abi.h"
#include "driver/kernel.h"

namespace tw {

/// Launches over numbered operands. The caller gives the first operands at each run, and the rest are temporaries,
/// which share one buffer. Unlike a `Capture` it keeps nothing between runs, so any number of threads may use it.
class LaunchGraph {
 public:
  using Id = std::size_t;

  struct Launch {
    std::shared_ptr<Kernel> kernel;
    std::vector<Id> operands;  ///< One for each parameter. A result may be a given operand.
  };

  /// `is_number` has an entry for each given operand.
  LaunchGraph(std::vector<Launch> launches, const std::vector<bool>& is_number, DeviceId device);

  [[nodiscard]] DeviceId device() const { return device_; }
  /// What a given operand must be. None if no launch takes it.
  [[nodiscard]] const std::optional<ArgumentInfo>& info(Id given) const { return infos_[given]; }
  [[nodiscard]] bool is_result(Id given) const { return is_result_[given]; }

  /// Shapes are checked, and missing variants compiled, before anything runs. Gives the bytes of the temporaries.
  std::int64_t run(std::span<const tl::Argument> given, const Host& host, bool interprets) const;

 private:
  struct Step {
    Launch launch;
    DevicePlacement placement;
    std::size_t first_argument;
    std::vector<Id> last_uses;  ///< The temporaries that no later launch takes.
  };

  struct Bound {
    std::vector<tl::Argument> arguments;  ///< Those of each step in turn.
    std::vector<std::int64_t> offsets;    ///< For each temporary.
    std::int64_t bytes = 0;
  };

  [[nodiscard]] Bound bind(std::span<const tl::Argument> given) const;

  std::vector<Step> steps_;
  DeviceId device_;
  std::size_t given_count_;
  std::size_t argument_count_ = 0;
  std::vector<std::optional<ArgumentInfo>> infos_;  ///< For each operand.
  std::vector<bool> is_result_;
};

}  // namespace tw
