#include <dlfcn.h>
#include <gtest/gtest.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <cfenv>
#include <climits>
#include <cstring>
#include <functional>
#include <mutex>
#include <set>
#include <thread>

#include "driver/toolchain/files.h"
#include "kernel.h"
#include "runtime/cpu_quota.h"
#include "runtime/run.h"
#include "runtime/schedule.h"
#include "runtime/scratch.h"
#include "runtime/threads.h"

namespace tw::runtime {
namespace {

using tl::Context;
using tl::i64;

constexpr i64 kHeavy = 1 << 20;

/// Runs `body(context)` as a kernel.
template <class Body>
std::optional<tl::Fault> run_body(Body body, i64 limit = 0) {
  const tl::Argument argument{.data = &body};
  return run(
      [](const tl::Argument* own, Context* context) -> bool { return (*static_cast<Body*>(own->data))(context); },
      &argument, limit);
}

/// Makes every iteration of a loop of two wait for the other, so that each runs on a thread of its own.
template <class Body>
bool on_two_threads(Context* context, const Body& body) {
  std::atomic<int> arrived = 0;
  return tl::parallel_for(context, {2, kHeavy, 1}, [&](Context* worker, i64 begin, i64 end) {
    if (end - begin != 1) return tl::fail(worker, 0);
    ++arrived;
    while (arrived < 2) std::this_thread::yield();
    return body(worker, begin);
  });
}

class Threads : public testing::TestWithParam<int> {
 protected:
  void SetUp() override {
    if (openmp_library().empty()) GTEST_SKIP() << "no OpenMP library";
    void* library = dlopen(openmp_library().c_str(), RTLD_NOW);
    reinterpret_cast<void (*)(int)>(dlsym(library, "omp_set_num_threads"))(GetParam());
  }
};
INSTANTIATE_TEST_SUITE_P(Runtime, Threads, testing::Values(1, 2, 7));

TEST_P(Threads, EveryIterationRunsOnce) {
  for (const i64 trips : {1, 2, 3, 6, 7, 8, 97, 5000}) {
    for (const i64 per_trip : {i64{0}, i64{1}, i64{100}, kHeavy, i64{INT64_MAX}}) {
      std::vector<std::atomic<int>> runs(trips);
      EXPECT_FALSE(run_body([&](Context* context) {
        return tl::parallel_for(context, {trips, per_trip, 1}, [&](Context*, i64 begin, i64 end) {
          for (i64 i = begin; i < end; ++i) ++runs[i];
          return true;
        });
      }));
      EXPECT_EQ(std::count(runs.begin(), runs.end(), 1), trips) << trips << " trips of " << per_trip;
    }
  }
}

TEST_P(Threads, TheLowestFailingIterationWins) {
  for (const i64 first : {0, 1, 499, 500, 998}) {
    std::atomic<i64> before = 0;
    const auto fault = run_body([&](Context* context) {
      return tl::parallel_for(context, {1000, kHeavy, 1}, [&](Context* worker, i64 begin, i64 end) {
        for (i64 i = begin; i < end; ++i, ++before) {
          if (i >= first) return tl::fail(worker, 3, i);
        }
        return true;
      });
    });
    ASSERT_TRUE(fault);
    EXPECT_EQ(fault->message, 3);
    EXPECT_EQ(fault->values[0], first);
    EXPECT_EQ(before, first);
  }
}

TEST_P(Threads, SmallAndUnannouncedLoopsAreOneCallOnTheSameContext) {
  const auto runs_inline = [](Context* context, tl::Work work) {
    return tl::parallel_for(context, work, [&](Context* worker, i64 begin, i64 end) {
      return worker == context && begin == 0 && end == work.trips;
    });
  };
  EXPECT_FALSE(run_body([&](Context* context) { return runs_inline(context, {100, 100, 1}); }));
  EXPECT_FALSE(run_body([&](Context* context) {
    return tl::parallel_for(context, {70, kHeavy, 1},
                            [&](Context* worker, i64, i64) { return runs_inline(worker, {100, kHeavy, 1}); });
  }));
}

TEST_P(Threads, ALoopOfOneTripLeavesTheThreadsToItsInnerLoops) {
  if (thread_count() == 1) return;
  EXPECT_FALSE(run_body([](Context* context) {
    return tl::parallel_for(context, {1, kHeavy, 64}, [](Context* outer, i64, i64) {
      return on_two_threads(outer, [](Context*, i64) { return true; });
    });
  }));
}

TEST_P(Threads, AThreadWithNothingLeftHelpsInsideAnothersIteration) {
  if (thread_count() == 1) return;
  const auto fault = run_body([](Context* context) {
    return tl::parallel_for(context, {2, kParallelWork, 2}, [](Context* outer, i64 begin, i64 /*end*/) {
      if (begin == 0) return true;
      // A loop this long is offered even if the other outer iteration has not been claimed yet.
      std::atomic<int> arrived = 0;
      return tl::parallel_for(outer, {2, 64 * kHeavy, 2}, [&](Context* worker, i64 inner, i64 /*end*/) {
        ++arrived;
        while (arrived < 2) std::this_thread::yield();
        return tl::fail(worker, 5, inner);
      });
    });
  });
  ASSERT_TRUE(fault);
  EXPECT_EQ(fault->values[0], 0);
}

TEST_P(Threads, NestedLoopsThatAreOfferedRunEachIterationOnce) {
  constexpr i64 kSide = 13;
  for (int repeat = 0; repeat < 50; ++repeat) {
    std::vector<std::atomic<int>> runs(kSide * kSide * kSide);
    const std::function<bool(Context*, i64, int)> nest = [&](Context* context, i64 position, int depth) {
      if (depth == 3) return ++runs[position] > 0;
      return tl::parallel_for(context, {kSide, depth == 0 ? kParallelWork : kHeavy, 2},
                              [&](Context* worker, i64 begin, i64 end) {
                                for (i64 i = begin; i < end; ++i) nest(worker, position * kSide + i, depth + 1);
                                return true;
                              });
    };
    EXPECT_FALSE(run_body([&](Context* context) { return nest(context, 0, 0); }));
    EXPECT_EQ(std::count(runs.begin(), runs.end(), 1), std::ssize(runs));
  }
}

TEST_P(Threads, InspectedIterationsRunTogetherUntilTheyOverlap) {
  if (thread_count() == 1) return;
  const std::array<i64, 4> lengths = {3, 0, -3, 2};  // The last iteration is back where the first was.
  const auto inspector = [&](i64 index, i64* offset, tl::Box* boxes) {
    if (index != 2) tl::touch<1>(boxes[0], {*offset}, {*offset + 1});
    *offset += lengths.at(index);
    return true;
  };
  std::atomic<int> arrived = 0;
  std::atomic<int> finished = 0;
  const auto step = [&](Context* /*worker*/, i64 index, i64* offset) {
    const bool in_order = *offset == (index == 1 || index == 2 ? 3 : 0) && (index < 3 || finished == 3);
    *offset += lengths.at(index);
    arrived += index < 2 ? 1 : 0;
    while (index < 2 && arrived < 2) std::this_thread::yield();
    ++finished;
    return in_order;
  };
  i64 offset = 0;
  EXPECT_FALSE(run_body([&](Context* context) {
    return tl::inspect_and_execute(context, {4, kHeavy, 1}, 1, 1, &offset, inspector, step);
  }));
  EXPECT_EQ(offset, 2);
}

TEST_P(Threads, WorkersRoundAsTheCallerDoes) {
  if (thread_count() == 1) return;
  for (const int mode : {FE_TONEAREST, FE_UPWARD, FE_TONEAREST}) {
    std::fesetround(mode);
    EXPECT_FALSE(run_body([&](Context* context) {
      return on_two_threads(context, [&](Context*, i64) { return std::fegetround() == mode; });
    }));
  }
}

/// Takes ever different sizes, and checks on the way back that nothing overwrote them.
bool nest_scratch(Context* context, int depth) {
  if (depth == 0) return true;
  tl::Scratch scratch(context);
  const i64 bytes = (i64{7919} * depth * depth * depth) % (3 << 20) + 1;
  char* data = scratch.take<char>(bytes);
  if (data == nullptr || reinterpret_cast<std::uintptr_t>(data) % tl::kScratchAlignment != 0) return false;
  std::memset(data, depth, bytes);
  return nest_scratch(context, depth - 1) && nest_scratch(context, depth / 3) &&
         std::count(data, data + bytes, static_cast<char>(depth)) == bytes;
}

TEST_P(Threads, ScratchOutlivesWhatIsTakenAfterIt) {
  for (const i64 limit : {0, 1 << 30}) {
    EXPECT_FALSE(run_body(
        [](Context* context) {
          return tl::parallel_for(context, {4, kHeavy, 1},
                                  [](Context* worker, i64 begin, i64) { return nest_scratch(worker, 7 + begin); });
        },
        limit));
  }
}

TEST_P(Threads, TheLimitCountsWhatARunInOrderHolds) {
  const auto kernel = [](Context* context) {
    tl::Scratch outer(context);
    return outer.take<char>(1023) != nullptr &&
           tl::parallel_for(context, {50, kHeavy, 1}, [](Context* worker, i64, i64) {
             tl::Scratch inner(worker);
             return inner.take<char>(2047) != nullptr && inner.take<char>(1023) != nullptr;
           });
  };
  EXPECT_FALSE(run_body(kernel));  // Leaves large chunks behind, which must not count.
  EXPECT_FALSE(run_body(kernel, 4096));
  const auto fault = run_body(kernel, 4095);
  ASSERT_TRUE(fault);
  EXPECT_EQ(fault->message, tl::Fault::kOutOfMemory);
  EXPECT_EQ(fault->values[0], 1024);
}

TEST(Scratch, RunningOutIsAFault) {
  for (const i64 side : {i64{1} << 25, i64{1} << 40}) {
    const auto fault =
        run_body([&](Context* context) { return tl::Scratch(context).take<float>(side, side) != nullptr; });
    ASSERT_TRUE(fault);
    EXPECT_EQ(fault->message, tl::Fault::kOutOfMemory);
  }
  EXPECT_FALSE(run_body([](Context* context) { return nest_scratch(context, 3); }));
}

TEST(Scratch, AWarmLaunchGetsTheSameMemory) {
  ScratchStack stack;
  Context context{};
  std::set<char*> seen;
  for (int launch = 0; launch < 5; ++launch) {
    stack.start(context, ScratchStack::kUnlimited);
    for (const i64 bytes : {1 << 19, 5 << 20, 9 << 20}) {
      if (context.end - context.top < bytes) {
        ASSERT_TRUE(stack.grow(context, bytes));
      }
      seen.insert(context.top);
      context.top += bytes;
    }
  }
  EXPECT_EQ(seen.size(), 3U);
  stack.trim(8 << 20);
  EXPECT_GE(stack.kept_bytes(), 1 << 19);
  EXPECT_LE(stack.kept_bytes(), 8 << 20);
}

TEST(Scratch, AGrowingLengthLeavesNoChunksBehind) {
  ScratchStack stack;
  Context context{};
  for (i64 bytes = 1 << 20; bytes <= 40 << 20; bytes += 1 << 20) {
    stack.start(context, ScratchStack::kUnlimited);
    if (context.end - context.top < bytes) {
      ASSERT_TRUE(stack.grow(context, bytes));
    }
    EXPECT_LE(stack.kept_bytes(), 2 * bytes + (4 << 20));
  }
}

TEST(Schedule, FewTripsGoInsideOnlyIfThatIsBetter) {
  EXPECT_TRUE(splits_better_inside({3, kHeavy, 64}, 2));
  EXPECT_TRUE(splits_better_inside({4, kHeavy, 64}, 16));
  EXPECT_FALSE(splits_better_inside({4, kHeavy, 64}, 2));
  EXPECT_FALSE(splits_better_inside({101, kHeavy, 64}, 2));
  EXPECT_FALSE(splits_better_inside({4, kHeavy, 2}, 16));
  EXPECT_FALSE(splits_better_inside({3, kParallelWork, 64}, 2));
}

TEST(CpuQuota, TakesTheTightestGroupOfEitherVersion) {
  const TemporaryFolder root(std::filesystem::temp_directory_path());
  const auto write = [&](const std::string& name, std::string_view text) {
    make_private_folders((root.path() / name).parent_path());
    write_private_file(root.path() / name, text);
  };
  EXPECT_EQ(cpu_quota(root.path()), INT_MAX);
  write("proc/self/cgroup", "0::/pod/app\n");
  write("sys/fs/cgroup/pod/app/cpu.max", "max 100000\n");
  EXPECT_EQ(cpu_quota(root.path()), INT_MAX);
  write("sys/fs/cgroup/pod/cpu.max", "250000 100000\n");
  EXPECT_EQ(cpu_quota(root.path()), 3);

  write("proc/self/cgroup", "5:cpuset:/pod\n4:cpu,cpuacct:/docker/id\n");
  write("sys/fs/cgroup/cpu/cpu.cfs_period_us", "100000\n");
  write("sys/fs/cgroup/cpu/cpu.cfs_quota_us", "-1\n");
  EXPECT_EQ(cpu_quota(root.path()), INT_MAX);
  write("sys/fs/cgroup/cpu/cpu.cfs_quota_us", "50000\n");
  EXPECT_EQ(cpu_quota(root.path()), 1);
}

}  // namespace
}  // namespace tw::runtime
