#include "targets/ascend/target.h"

#include <algorithm>

#include "ir/walk.h"
#include "passes/analysis/addressing.h"
#include "passes/analysis/explain_schedule.h"
#include "targets/ascend/code/passes.h"
#include "targets/ascend/fitting.h"
#include "targets/ascend/printing.h"

namespace tw::ascend {
namespace {

bool follows_results(const Program& program, const Work& work) {
  std::set<MemoryId> written;
  walk(program.body, [&](const Op& op) {
    if (op.target != TensorId::None && !work.is_in_register(op.target)) written.insert(memory_of(program, op.target));
  });
  bool follows = false;
  walk(program.body, [&](const Op& op) {
    if (op.code != OpCode::ReadScalar && (op.code != OpCode::Block || work.units(op) != kScalar)) return;
    for (const Footprint& access : footprints(program, op))
      follows |= written.contains(memory_of(program, access.tensor));
  });
  return follows;
}

}  // namespace

Sources emit(const Program& program, const Chip& chip, const std::vector<Layout>& layouts,
             const std::vector<Example>& examples) {
  const Work work(program);
  const Sizes sizes(program, examples);
  const Plan plan{program, chip, work, sizes};

  std::optional<Names> names;
  Lowered lowered = lower_to_fit(plan, names);
  share_slabs(plan, lowered.slabs);
  for (CoreCode& code : lowered.cores) synchronise(code, chip);

  Sources sources{.name = Names(program).fresh(program.name),
                  .remarks = program.remarks,
                  .follows_results = follows_results(program, work)};
  sources.name.erase(sources.name.rfind('_'));
  sources.remarks.insert(sources.remarks.end(), lowered.remarks.begin(), lowered.remarks.end());
  std::ranges::move(explain_schedule(program), std::back_inserter(sources.remarks));
  print_kernel(plan, lowered, *names, sources);
  print_launcher(plan, lowered, layouts, examples, *names, sources);
  return sources;
}

}  // namespace tw::ascend
