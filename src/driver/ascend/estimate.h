#pragma once

#include <memory>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "simulator/simulator.h"
#include "support/error.h"

namespace tw {

/// The simulator's timeline of one launch, tied to the user's lines.
struct Estimate {
  std::string kernel;
  const tl::npu::Chip* chip;
  tl::sim::Report report;
  std::vector<Location> origins;  ///< Of each line of the kernel's source.
  std::shared_ptr<void> library;  ///< Which holds the names of the events.
  std::int64_t workspace_bytes = 0;

  [[nodiscard]] Location origin(int line) const;

  /// For each pipe that did anything, such as "AIC.M": the share of the time that it is busy, over all such cores.
  [[nodiscard]] std::vector<std::pair<std::string, double>> utilisation() const;
  /// The pipe that is busy for longest on any one core.
  [[nodiscard]] std::string limiting_pipe() const;

  /// merged_swimlane.json: Chrome's trace format, with a process for each core and a thread for each pipe. The id is
  /// the kernel's in program.json, if there is one.
  [[nodiscard]] std::string swimlane(std::string_view kernel_id = "") const;
};

}  // namespace tw
