// What the scalar part of any generated kernel needs: integer helpers, checks, scratch memory and parallel loops.
#pragma once

#include "abi.h"

#define TL_INLINE inline __attribute__((always_inline))
#define TL_LAMBDA __attribute__((always_inline))

#ifdef __SANITIZE_ADDRESS__
// NOLINTBEGIN(bugprone-reserved-identifier)
extern "C" void __asan_poison_memory_region(const volatile void* start, __SIZE_TYPE__ bytes);
extern "C" void __asan_unpoison_memory_region(const volatile void* start, __SIZE_TYPE__ bytes);
// NOLINTEND(bugprone-reserved-identifier)
#endif

namespace tl {

TL_INLINE i64 min(i64 a, i64 b) { return a < b ? a : b; }
TL_INLINE i64 max(i64 a, i64 b) { return a > b ? a : b; }

/// Out of line, since the call costs little beside the division, and its branches would multiply in nested indices.
__attribute__((noinline, const)) inline i64 floor_div_by_variable(i64 a, i64 b) {
  if (b == 0) return 0;
  if (b == -1) return static_cast<i64>(0 - static_cast<__UINT64_TYPE__>(a));
  return a / b - static_cast<i64>(a % b != 0 && (a < 0) != (b < 0));
}

TL_INLINE i64 floor_div(i64 a, i64 b) {
  if (!__builtin_constant_p(b) || b <= 0) return floor_div_by_variable(a, b);
  return (b & (b - 1)) == 0 ? a >> __builtin_ctzll(b) : a / b - static_cast<i64>(a % b < 0);
}

template <class... Values>
__attribute__((cold, noinline)) bool fail(Context* context, i64 message, Values... values) {
  context->fault = {message, {static_cast<i64>(values)...}};
  return false;
}

__attribute__((cold, noinline)) inline bool answer_alert(Context* context) {
  return context->must_stop() && !fail(context, Fault::kInterrupted);
}

/// If so, the fault is set.
TL_INLINE bool is_interrupted(Context* context) {
  return __builtin_expect(*context->alert != 0, 0) && answer_alert(context);
}

/// Scratch memory, given back when the scope ends.
class Scratch {
 public:
  TL_INLINE explicit Scratch(Context* context) : context_(context), top_(context->top), end_(context->end) {}
  Scratch(const Scratch&) = delete;
  Scratch& operator=(const Scratch&) = delete;
  TL_INLINE ~Scratch() {
    context_->top = top_;
    context_->end = end_;
  }

  /// Room for a tensor with these dims, or null with the fault set.
  template <class T, class... Dims>
  TL_INLINE T* take(Dims... dims) {
    constexpr i64 kMostBytes = i64{1} << 62;
    i64 bytes = sizeof(T);
    bool overflows = false;
    ((overflows |= __builtin_mul_overflow(bytes, static_cast<i64>(dims), &bytes)), ...);
    if (overflows || bytes > kMostBytes) bytes = kMostBytes;
    const i64 padded = (bytes + kScratchAlignment) & -kScratchAlignment;
    if (context_->end - context_->top < padded && !context_->grow(context_, padded)) return nullptr;
    char* const start = context_->top;
    context_->top += padded;
#ifdef __SANITIZE_ADDRESS__
    __asan_unpoison_memory_region(start, bytes);
    __asan_poison_memory_region(start + bytes, padded - bytes);
#endif
    return static_cast<T*>(__builtin_assume_aligned(start, kScratchAlignment));
  }

 private:
  Context* context_;
  char* top_;
  char* end_;
};

/// `body(context, begin, end)` runs a range of independent iterations, with the context of whichever worker has it.
template <class Body>
TL_INLINE bool parallel_for(Context* context, Work work, const Body& body) {
  const Task task = [](const void* closure, Context* worker, i64 begin, i64 end) {
    // A copy, since the compiler would have to reload the captured values after every store.
    const Body own = *static_cast<const Body*>(closure);
    return own(worker, begin, end);
  };
  return work.trips <= 0 || context->parallel_for(context, work, task, &body);
}

/// Runs `body()` as a function of its own, on a copy for the same reason.
template <class Body>
__attribute__((noinline)) bool outlined(const Body& body) {
  const Body own = body;
  return own();
}

/// Widens a box to hold another.
template <int kRank>
TL_INLINE void touch(Box& box, const i64 (&low)[kRank], const i64 (&high)[kRank]) {
  const bool first = box.low[0] == box.high[0];
  for (int dim = 0; dim < kRank; ++dim) {
    box.low[dim] = first ? low[dim] : min(box.low[dim], low[dim]);
    box.high[dim] = first ? high[dim] : max(box.high[dim], high[dim]);
  }
}

/// `inspector(index, state, boxes)` and `step(context, index, state)` are those of a WatchedLoop.
template <class Inspector, class Step>
TL_INLINE bool inspect_and_execute(Context* context, Work work, i64 watched, i64 carried, i64* state,
                                   const Inspector& inspector, const Step& step) {
  const auto call_inspector = [](const void* closure, i64 index, i64* integers, Box* boxes) {
    return (*static_cast<const Inspector*>(closure))(index, integers, boxes);
  };
  const auto call_step = [](const void* closure, Context* worker, i64 index, i64* integers) {
    const Step own = *static_cast<const Step*>(closure);
    return own(worker, index, integers);
  };
  return context->inspect_and_execute(context,
                                      {work, watched, carried, state, call_inspector, &inspector, call_step, &step});
}

}  // namespace tl
