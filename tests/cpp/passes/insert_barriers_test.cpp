// Each program is shown as the pass must leave it. Its input is the same text without the barriers.
#include "passes/execute/insert_barriers.h"

#include <gtest/gtest.h>

#include "ir/parser.h"
#include "ir/printer.h"
#include "ir/verifier.h"
#include "ir/walk.h"
#include "passes/common/editing.h"
#include "targets/ascend/graph/passes.h"
#include "targets/cuda/graph/passes.h"

namespace tw {
namespace {

Program parse_without_lines(const std::string& body) {
  Program program = parse_program(R"(kernel test  # execute graph
  integer n
  argument x: f32[64]
  argument y: f32[64]
  argument z: f32[64]
  argument flags: i32[64])" + body);
  walk_mutable(program.body, [](Op& op) { op.where = nullptr; });
  return program;
}

void expect_barriers(const BarrierModel& model, const std::string& body) {
  const Program expected = parse_without_lines(body);
  Program program = expected;
  for_each_region(program.body, [](Region& region) {
    std::erase_if(region, [](const Op& op) { return op.code == OpCode::Barrier; });
  });
  insert_barriers(program, model);
  verify(program);
  EXPECT_EQ(to_string(program), to_string(expected));
}

TEST(InsertBarriers, OnlyWorkThatConflictsIsSeparated) {
  expect_barriers(cuda::barrier_model(), R"(
  block [32]
    a: f32 = load x at [a0]
    store y <- a at [a0]
  block [32]
    b: f32 = load x at [a0]
    store y <- b at [a0 + 32]
  barrier device
  block [64]
    c: f32 = load y at [63 - a0]
    store z <- c at [a0]
  barrier device
  block [64]
    d: f32 = load x at [a0]
    store y <- d at [a0]
)");
}

TEST(InsertBarriers, ABarrierInABranchDoesNotOrderWhatIsAroundIt) {
  expect_barriers(cuda::barrier_model(), R"(
  block [64]
    a: f32 = constant 1
    store x <- a at [a0]
  if n
    block [64]
      b: f32 = constant 2
      store y <- b at [a0]
    barrier device
    block [64]
      c: f32 = load y at [63 - a0]
      store z <- c at [a0]
  barrier device
  block [64]
    d: f32 = load x at [63 - a0]
    store y <- d at [a0]
)");
}

TEST(InsertBarriers, AllReadTheConditionOfAWhileBeforeAnyChangesIt) {
  expect_barriers(cuda::barrier_model(), R"(
  for i
    read_scalar flags [0] as [more]
    condition more
    if more
      block [64]
        a: f32 = load x at [a0]
        store y <- a at [a0]
    barrier device
    block [64]
      b: i32 = constant 0
      store flags <- b at [a0]
    barrier device
)");
}

TEST(InsertBarriers, RegistersNeedNone) {
  expect_barriers(cuda::barrier_model(), R"(
  count: i32 = declare register
  for i < n
    block []
      a: i32 = load flags at [0]
      store count <- a at []
    read_scalar count [] as [value]
    check value else Check "zero" []
)");
}

TEST(InsertBarriers, AMatmulAndItsEpilogueShareOne) {
  expect_barriers(cuda::barrier_model(), R"(
  block [64]
    a: f32 = load z at [a0]
    store y <- a at [a0]
  sums: f32[8, 8] = declare accumulator
  barrier device
  block [8, 8, 8] reducing a2
    b: f32 = load x at [8 * a0 + a2]
    c: f32 = load x at [8 * a2 + a1]
    matmul_into sums <- b, c at [a0, a1]
  block [8, 8]
    d: f32 = load sums at [a0, a1]
    store z <- d at [8 * a0 + a1]
)");
}

TEST(InsertBarriers, AnIterationEndsItsUseOfSharedMemory) {
  expect_barriers(cuda::barrier_model(), R"(
  for i < 8 parallel on cta
    first: f32[8] = declare shared bytes 32 at 128
    second: f32[8] = declare shared bytes 32 at 160
    block [8]
      a: f32 = load x at [8 * i + a0]
      store first <- a at [a0]
    barrier cta
    block [8]
      b: f32 = load first at [7 - a0]
      store second <- b at [a0]
    barrier cta
    block [8]
      c: f32 = load second at [7 - a0]
      store y <- c at [8 * i + a0]
    barrier cta
)");
}

TEST(InsertBarriers, CtaGroupsFinishBeforeTheNextAreFormed) {
  expect_barriers(cuda::barrier_model(), R"(
  for i < 8 parallel on cta_group
    row: f32[8] = declare workspace bytes 512
    block [8]
      a: f32 = load x at [8 * i + a0]
      store row <- a at [a0]
    barrier cta_group
    block [8]
      b: f32 = load row at [7 - a0]
      store y <- b at [8 * i + a0]
    barrier cta
  barrier device
  block [64]
    c: f32 = constant 1
    store z <- c at [a0]
)");
}

TEST(InsertBarriers, OnAGpuAFailureIsPropagatedAtOnce) {
  expect_barriers(cuda::barrier_model(), R"(
  if n
    for i < 64 parallel on cta
      read_scalar flags [i] as [flag]
      check flag else Check "zero" []
    barrier device propagating failure
  for j < 64 parallel on cta
    read_scalar flags [j] as [last]
    check last - 1 else Check "one" []
)");
}

TEST(InsertBarriers, OnAscendAFailureWaitsForTheEndOfABranch) {
  expect_barriers(ascend::barrier_model(), R"(
  if n
    for i < 64 parallel on vector_core
      read_scalar flags [i] as [flag]
      check flag else Check "zero" []
  barrier device propagating failure
  for j < 64 parallel on vector_core
    read_scalar flags [j] as [last]
    check last - 1 else Check "one" []
)");
}

TEST(InsertBarriers, CubeAndVectorCoresWaitForEachOtherButOneCoreNeedsNone) {
  expect_barriers(ascend::barrier_model(), R"(
  for i < 4 parallel on core_group
    sums: f32[4, 4] = declare workspace bytes 512
    for tile < 1 parallel on cube_core
      block [4, 4, 4] reducing a2
        a: f32 = load x at [16 * i + 4 * a0 + a2]
        b: f32 = load x at [4 * a2 + a1]
        matmul_into sums <- a, b at [a0, a1]
    barrier core_group
    for row < 4 parallel on vector_core
      block [4]
        c: f32 = load sums at [row, a0]
        store y <- c at [16 * i + 4 * row + a0]
      block [4]
        d: f32 = load y at [16 * i + 4 * row + 3 - a0]
        store z <- d at [16 * i + 4 * row + a0]
    barrier core_group
)");
}

void expect_refused(const std::string& body, const std::string& rule) {
  try {
    verify(parse_without_lines(body));
    ADD_FAILURE() << "accepted:" << body;
  } catch (const Error& error) {
    EXPECT_NE(error.message().find(rule), std::string::npos) << error.message();
  }
}

TEST(VerifySchedule, RefusesWhatNoDeviceCouldRun) {
  expect_refused("\n  for i < n parallel on cta\n    barrier device", "all that run it wait at it");
  expect_refused("\n  for i < n parallel on vector_core\n    barrier vector_core", "several members");
  expect_refused("\n  barrier device propagating failure", "it follows the block, loop or branch");
  expect_refused("\n  for i < n parallel on cta\n    for j < n parallel on cta_group\n      let [j] as [k]",
                 "parts of the scope");
  expect_refused("\n  a: f32[2] = declare register", "a register holds one element");
  expect_refused("\n  a: f32[8] = declare shared bytes 32 at 128", "only a single CTA");
  expect_refused("\n  for i < n parallel on cta\n    a: f32[9] = declare shared bytes 32 at 128", "it fits");
  expect_refused(R"(
  for i < n parallel on cta
    a: f32[8] = declare shared bytes 32 at 128
    b: f32[8] = declare workspace or shared bytes 32 at 144)",
                 "the same shared memory");
  expect_refused(R"(
  sums: f32[8] = declare accumulator
  block [8]
    a: f32 = constant 1
    store sums <- a at [a0])",
                 "from a matmul to the next block");
}

}  // namespace
}  // namespace tw
