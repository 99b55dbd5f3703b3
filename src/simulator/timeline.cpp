#include "simulator/timeline.h"

#include <algorithm>
#include <utility>

namespace tl::sim {

double Timeline::microseconds(double cycles) const {
  return npu::Assumed::kLaunchMicroseconds + cycles / chip_.megahertz;
}

void Timeline::append(std::vector<Event>& lane, const Event& event) {
  constexpr double kInstant = 0.01;
  Event* const last = lane.empty() ? nullptr : &lane.back();
  const bool continues = last != nullptr && last->line == event.line && event.start - last->end < kInstant;
  if (last == nullptr || (!continues && event.end - last->start > resolution_)) {
    lane.push_back(event);
    ++count_;
    return;
  }
  last->end = event.end;
  if (last->name != event.name) last->name = nullptr;
}

void Timeline::add(int core, npu::Pipe pipe, Event event) {
  constexpr std::size_t kMostEvents = 100'000;
  event.start = microseconds(event.start);
  event.end = microseconds(event.end);
  cores_[core].busy[static_cast<std::size_t>(pipe)] += event.end - event.start;
  append(cores_[core].events[static_cast<std::size_t>(pipe)], event);
  while (count_ > kMostEvents) {
    resolution_ = std::max(2 * resolution_, 0.125);
    count_ = 0;
    for (CoreReport& report : cores_) {
      for (std::vector<Event>& lane : report.events) {
        for (const Event& old : std::exchange(lane, {})) append(lane, old);
      }
    }
  }
}

}  // namespace tl::sim
