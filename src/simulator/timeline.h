#pragma once

#include "simulator/simulator.h"

namespace tl::sim {

/// What each pipe of each core did, and when. It stays small enough to view by merging events ever more coarsely.
class Timeline {
 public:
  explicit Timeline(const npu::Chip& chip) : chip_(chip) {}

  void add_core(bool is_cube, int number) { cores_.push_back({.is_cube = is_cube, .number = number}); }
  /// The event is in cycles.
  void add(int core, npu::Pipe pipe, Event event);
  [[nodiscard]] double microseconds(double cycles) const;
  std::vector<CoreReport> take() { return std::move(cores_); }

 private:
  void append(std::vector<Event>& lane, const Event& event);

  const npu::Chip& chip_;
  std::vector<CoreReport> cores_;
  std::size_t count_ = 0;
  double resolution_ = 0;
};

}  // namespace tl::sim
