#include "driver/cpu/peaks.h"

#include <algorithm>
#include <chrono>
#include <vector>

#include "driver/toolchain/toolchain.h"
#include "runtime/run.h"
#include "runtime/threads.h"
#include "support/error.h"
#include "support/text.h"

namespace tw {
namespace {

/// Builds a loop that takes `steps` times each of `sums` vectors through `update`, for each row of its argument.
Binary build_probe(int sums, std::int64_t steps, std::string_view update) {
  Binary binary = build_binary({cat("constexpr int kSums = ", sums, ";\nconstexpr long kSteps = ", steps, ";", R"(
#include "cpu/simd.h"
using namespace tl;
extern "C" __attribute__((visibility("default"))) bool tilewright_main(const Argument* rows, Context* context) {
  return parallel_for(context, {rows->shape[0], kSteps * kSums * kLanes, 1}, [&](Context*, i64 begin, i64 end) {
    for (i64 index = begin; index < end; ++index) {
      f32* row = static_cast<f32*>(rows->data) + index * rows->strides[0];
      const Vec<f32> first = load(row, All{});
      Vec<f32> sums[kSums];
      _Pragma("GCC unroll 16") for (int i = 0; i < kSums; ++i) sums[i] = load(row + i * kLanes, All{});
      for (i64 step = 0; step < kSteps; ++step) {
        _Pragma("GCC unroll 16") for (int i = 0; i < kSums; ++i) sums[i] = )",
                                    update, R"(;
      }
      _Pragma("GCC unroll 16") for (int i = 1; i < kSums; ++i) sums[0] += sums[i];
      for (int lane = 0; lane < kLanes; ++lane) row[lane] = sums[0][lane];
    }
    return true;
  });
})")});
  if (binary.entry == nullptr) throw Error(ErrorKind::Toolchain, binary.notice);
  return binary;
}

double best_seconds(const Binary& probe, std::int64_t rows, std::int64_t row_length) {
  constexpr int kTries = 9;
  std::vector<float> data(rows * row_length);
  const tl::Argument argument = {data.data(), {rows, row_length}, {row_length, 1}};
  auto best = std::chrono::duration<double>::max();
  for (int attempt = 0; attempt < kTries; ++attempt) {
    const auto start = std::chrono::steady_clock::now();
    if (runtime::run(probe.entry, &argument)) internal_error("a loop with no checks in it failed");
    best = std::min<std::chrono::duration<double>>(best, std::chrono::steady_clock::now() - start);
  }
  return best.count();
}

double read_bandwidth(int lanes) {
  constexpr int kStreams = 4;             // One core needs several to keep its prefetchers busy.
  constexpr std::int64_t kRow = 1 << 18;  // 1 MiB.
  constexpr std::int64_t kRowsPastCache = 512;
  const Binary probe =
      build_probe(kStreams, kRow / kStreams / lanes, "sums[i] + load(row + (i * kSteps + step) * kLanes, All{})");
  return static_cast<double>(kRowsPastCache * kRow * sizeof(float)) / best_seconds(probe, kRowsPastCache, kRow);
}

double peak_flops(int lanes) {
  constexpr int kChains = 12;  // Enough to hide the latency of two units, and few enough for 16 registers.
  constexpr std::int64_t kSteps = 1 << 18;
  const std::int64_t rows = 16 * runtime::thread_count();
  const Binary probe = build_probe(kChains, kSteps, "fma(first, first, sums[i])");
  return static_cast<double>(rows * kSteps * kChains * lanes * 2) / best_seconds(probe, rows, kChains * lanes);
}

}  // namespace

Peaks measure_peaks() {
  const int lanes = lanes_of(host_isa());
  return {read_bandwidth(lanes), peak_flops(lanes)};
}

}  // namespace tw
