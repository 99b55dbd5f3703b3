#include "runtime/inspector_executor.h"

#include <algorithm>
#include <span>

#include "kernel.h"
#include "runtime/schedule.h"

namespace tw::runtime {
namespace {

using tl::Box;
using tl::i64;

constexpr i64 kLongestWindow = 256;
constexpr i64 kShortWindow = 16;
/// Inspection costs about as much as this many element operations for each iteration, and for each pair compared.
constexpr i64 kInspectionWork = 512;
constexpr i64 kComparingWork = 64;

bool touches_nothing(const Box& box) { return box.low[0] == box.high[0]; }

/// Dims beyond the tensor's rank run from 0 to 1.
Box empty_box() {
  Box box{};
  std::ranges::fill(std::span(box.high).subspan(1), 1);
  return box;
}

bool overlap(const Box& a, const Box& b) {
  for (int dim = 0; dim < tl::kMaxRank; ++dim) {
    if (std::max(a.low[dim], b.low[dim]) >= std::min(a.high[dim], b.high[dim])) return false;
  }
  return true;
}

bool run_steps(tl::Context* context, const tl::WatchedLoop& loop, i64 begin, i64 end) {
  for (i64 index = begin; index < end; ++index) {
    if (!loop.step(loop.step_closure, context, index, loop.state)) return false;
  }
  return true;
}

class Window {
 public:
  /// `states` and `boxes` have room for the longest window, and one more iteration.
  Window(const tl::WatchedLoop& loop, i64* states, Box* boxes) : loop_(loop), states_(states), boxes_(boxes) {}

  /// Returns how many iterations from `first` on are independent, and leaves the loop's state as it is after them.
  i64 inspector(i64 first) {
    const i64 most = std::min(kLongestWindow, loop_.work.trips - first);
    std::ranges::fill(hulls(), empty_box());
    comparisons_ = 0;
    i64 count = 0;
    for (; count < most && !is_costly(count); ++count) {
      std::copy_n(loop_.state, loop_.carried, state(count));
      std::ranges::fill(boxes(count), empty_box());
      if (!loop_.inspector(loop_.inspector_closure, first + count, loop_.state, boxes(count).data()) || !admit(count)) {
        std::copy_n(state(count), loop_.carried, loop_.state);
        break;
      }
    }
    return count;
  }

  bool run(tl::Context* context, i64 first, i64 count) const {
    const tl::Work work{count, loop_.work.per_trip, loop_.work.inner_trips};
    return tl::parallel_for(context, work, [&](tl::Context* worker, i64 begin, i64 end) {
      for (i64 position = begin; position < end; ++position) {
        if (!loop_.step(loop_.step_closure, worker, first + position, state(position))) return false;
      }
      return true;
    });
  }

 private:
  [[nodiscard]] i64* state(i64 position) const { return states_ + (position * loop_.carried); }
  [[nodiscard]] std::span<Box> boxes(i64 position) const {
    return {boxes_ + (position * loop_.watched), static_cast<std::size_t>(loop_.watched)};
  }
  /// Around all that the window touches so far.
  [[nodiscard]] std::span<Box> hulls() const { return boxes(kLongestWindow); }

  [[nodiscard]] bool is_costly(i64 count) const {
    return count >= kShortWindow && comparisons_ * kComparingWork / count > loop_.work.per_trip;
  }

  bool admit(i64 position) {
    for (i64 tensor = 0; tensor < loop_.watched; ++tensor) {
      const Box& box = boxes(position)[tensor];
      if (touches_nothing(box)) continue;
      // Offsets that only rise or fall, as prefix sums do, pass this first test.
      if (overlap(box, hulls()[tensor])) {
        comparisons_ += position;
        for (i64 earlier = 0; earlier < position; ++earlier) {
          if (overlap(box, boxes(earlier)[tensor])) return false;
        }
      }
      tl::touch(hulls()[tensor], box.low, box.high);
    }
    return true;
  }

  const tl::WatchedLoop& loop_;
  i64* states_;
  Box* boxes_;
  i64 comparisons_ = 0;
};

}  // namespace

bool run_step_by_step(tl::Context* context, const tl::WatchedLoop& loop) {
  return run_steps(context, loop, 0, loop.work.trips);
}

bool run_in_windows(tl::Context* context, const tl::WatchedLoop& loop) {
  if (loop.work.per_trip < kInspectionWork || !is_worth_sharing(loop.work)) return run_step_by_step(context, loop);
  tl::Scratch scratch(context);
  i64* const states = scratch.take<i64>(kLongestWindow + 1, loop.carried);
  Box* const boxes = scratch.take<Box>(kLongestWindow + 1, loop.watched);
  if (states == nullptr || boxes == nullptr) return false;
  Window window(loop, states, boxes);
  // A loop that really is a chain is inspected less and less often.
  i64 uninspected = 1;
  for (i64 next = 0; next < loop.work.trips;) {
    const i64 count = window.inspector(next);
    if (!window.run(context, next, count)) return false;
    next += count;
    if (count > 1) {
      uninspected = 1;
      continue;
    }
    const i64 end = next + std::min(uninspected, loop.work.trips - next);
    if (!run_steps(context, loop, next, end)) return false;
    next = end;
    uninspected = std::min(2 * uninspected, kLongestWindow);
  }
  return true;
}

}  // namespace tw::runtime
