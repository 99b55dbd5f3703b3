// A dot-product unit is trusted only after one small matmul has come out right on the processor at hand.
#pragma once

#include "matmul_dot_panels.h"

namespace tl::gemm {

/// The C library's `write`, under a name that clashes with no header's.
long write_to_file(int file, const void* bytes, __SIZE_TYPE__ count) asm("write");

/// It has memory of its own, so that a kernel's first call needs no more workspace than later ones.
template <class Unit>
__attribute__((cold, noinline)) bool passes_trial() {
  using T = typename Unit::Operand;
  using Sum = typename Unit::Sum;
  constexpr i64 kSide = 19;
  constexpr i64 kBlockK = 70;
  // All values of a byte, whose sums are exact in bf16 too.
  const auto value = [](i64 index) { return static_cast<i32>(index * (index + 1) / 2 % 256 - 128); };
  T operands[2 * kSide * kBlockK];
  for (i64 i = 0; i < 2 * kSide * kBlockK; ++i) store_one(operands + i, splat<T>(value(i)));
  Sum c[kSide * kSide];
  const Problem<T, T, Sum> problem{
      kSide, kSide, kBlockK, {operands, kBlockK, 1}, {operands + kSide * kBlockK, 1, kSide}, {c, kSide, 1}};

  alignas(kScratchAlignment) char memory[48 << 10];
  Context context{};
  context.top = memory;
  context.end = memory + sizeof(memory);
  context.grow = [](Context* /*context*/, i64 /*bytes*/) { return false; };
  context.parallel_for = [](Context* own, Work work, Task task, const void* closure) {
    return task(closure, own, 0, work.trips);
  };
  const bool finished = DotPanels<Unit, T, T, Sum>(problem).run(&context);
#ifdef __SANITIZE_ADDRESS__
  __asan_unpoison_memory_region(memory, sizeof(memory));  // Scratch leaves its padding poisoned.
#endif
  if (!finished) return false;

  for (i64 i = 0; i < kSide * kSide; ++i) {
    i32 sum = 0;
    for (i64 l = 0; l < kBlockK; ++l) sum += value(i / kSide * kBlockK + l) * value((kBlockK + l) * kSide + i % kSide);
    if (c[i] != static_cast<Sum>(sum)) return false;
  }
  return true;
}

/// Threads that come at once each run the trial, and none waits.
template <class Unit>
bool is_trusted() {
  enum Verdict : int { kUntried, kPassed, kFailed };
  static int verdict = kUntried;
  if (const int known = __atomic_load_n(&verdict, __ATOMIC_RELAXED); known != kUntried) return known == kPassed;
  const bool passed = Unit::is_permitted() && passes_trial<Unit>();
  if (__atomic_exchange_n(&verdict, passed ? kPassed : kFailed, __ATOMIC_RELAXED) == kUntried && !passed) {
    constexpr char kNotice[] =
        "tilewright: this processor's dot-product instructions were refused or failed a trial, so matmul goes without "
        "them. Set TILEWRIGHT_ISA to a lower choice to silence this.\n";
    write_to_file(2, kNotice, sizeof(kNotice) - 1);
  }
  return passed;
}

}  // namespace tl::gemm
