// The calling convention between the runtime and generated code. It includes nothing.
#pragma once

namespace tl {

using i64 = __INT64_TYPE__;

constexpr int kMaxRank = 8;
constexpr int kFaultValues = 6;
constexpr i64 kScratchAlignment = 64;

struct Argument {
  void* data;
  i64 shape[kMaxRank];
  i64 strides[kMaxRank];  ///< In elements.
};

/// Why a kernel stopped.
struct Fault {
  static constexpr i64 kOutOfMemory = -1;  ///< values[0] is the number of bytes wanted.
  static constexpr i64 kInterrupted = -2;
  i64 message;  ///< The number of the failed check's message, or one of those.
  i64 values[kFaultValues];
};

struct Context;

/// Runs the iterations from `begin` up to `end`. Like every function here, it returns false after setting `fault`.
using Task = bool (*)(const void* closure, Context* context, i64 begin, i64 end);

struct Work {
  i64 trips;
  i64 per_trip;     ///< An estimate, in element operations: a vector add of 8 lanes counts 8.
  i64 inner_trips;  ///< An estimate of how many ways one iteration could be split, were the loop run in order.
};

constexpr int kMostCarried = 8;
constexpr int kMostWatched = 8;

/// The part of a tensor from `low` up to `high`. It is empty if they are equal in dim 0.
struct Box {
  i64 low[kMaxRank];
  i64 high[kMaxRank];
};

/// A loop whose iterations may be independent, which only its offsets at run time can show.
struct WatchedLoop {
  Work work;
  i64 watched;  ///< How many tensors it writes, besides an iteration's own.
  i64 carried;  ///< How many integers pass from one iteration to the next.
  i64* state;   ///< Those integers.
  /// Does only an iteration's scalar work: it updates `state`, and widens each watched tensor's box to all that the
  /// iteration touches. It returns false if the iteration is going to fail.
  bool (*inspector)(const void* closure, i64 index, i64* state, Box* boxes);
  const void* inspector_closure;
  bool (*step)(const void* closure, Context* context, i64 index, i64* state);
  const void* step_closure;
};

constexpr int kNoAlert = 0;

/// One worker's state.
struct Context {
  /// Scratch memory is a stack, and this is what is free of its current chunk. Code takes from `top`, in multiples of
  /// kScratchAlignment, and gives back by restoring both pointers.
  char* top;
  char* end;
  /// Moves `top` and `end` to a chunk with at least `bytes` free. Earlier chunks stay where they are.
  bool (*grow)(Context* context, i64 bytes);
  /// Runs independent iterations, on the workers if that is worth while. It may be called from a task. If several
  /// iterations fail, the caller's context gets the fault of the first.
  bool (*parallel_for)(Context* context, Work work, Task task, const void* closure);
  /// Has the effect of running the steps in order.
  bool (*inspect_and_execute)(Context* context, const WatchedLoop& loop);
  Fault fault;
  const volatile int* alert = &kNoAlert;  ///< While this is not zero, loops ask `must_stop` whether to end early.
  bool (*must_stop)() = nullptr;
};

/// The one function that a kernel exports, as `tilewright_main`.
using Entry = bool (*)(const Argument* arguments, Context* context);

}  // namespace tl
