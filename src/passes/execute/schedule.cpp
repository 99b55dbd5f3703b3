#include "passes/execute/schedule.h"

#include "ir/walk.h"
#include "passes/analysis/work_estimate.h"

namespace tw {

void schedule(Program& program, const Machine& machine) {
  walk_mutable(program.body, [&](Op& op) {
    if (op.code != OpCode::For || !op.as<Loop>().may_be_shared()) return;
    const WorkEstimate estimate = estimate_work(op);
    Loop& loop = op.as<Loop>();
    // Each iteration of a phase takes one of the branches that were all counted.
    const Sym work = loop.is_phase() ? floor_div(estimate.work, loop.trips) : estimate.work;
    if (provably_le(loop.trips, 1) || provably_le(loop.trips * work, machine.parallel_work)) return;
    loop.parallel = ExecutionScope::Thread;
    loop.work = work;
    loop.inner_trips = estimate.ways;
  });
}

}  // namespace tw
