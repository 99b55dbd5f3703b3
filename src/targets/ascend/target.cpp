#include "targets/ascend/target.h"

#include <algorithm>

#include "ir/walk.h"
#include "passes/analysis/addressing.h"
#include "passes/analysis/explain_schedule.h"
#include "targets/ascend/code/passes.h"
#include "targets/ascend/printing.h"

namespace tw::ascend {
namespace {

/// Lowers with ever smaller tiles, until they fit UB.
class Fitting {
 public:
  explicit Fitting(const Plan& plan) : plan_(plan) {}

  Lowered run(std::optional<Names>& names) {
    while (true) {
      Lowered lowered = lower_program(plan_, names.emplace(plan_.program), budgets_);
      std::set<std::string> locals;
      for (const Slab& slab : lowered.slabs) locals.insert(slab.name);
      locals = prune(lowered.cores, locals);
      std::erase_if(lowered.slabs, [&](const Slab& slab) { return !locals.contains(slab.name); });
      Overflow overflow;
      for (CoreCode& code : lowered.cores) {
        double_buffer(code, plan_.chip);
        if (Overflow found = place_buffers(code, plan_.chip); found.bytes > 0) overflow = std::move(found);
      }
      if (overflow.bytes == 0) {
        report(lowered.remarks);
        return lowered;
      }
      shrink(overflow);
    }
  }

 private:
  struct Oversize {
    const Op* block;
    std::int64_t rows, columns, bytes;
  };

  void shrink(const Overflow& overflow) {
    bool has_shrunk = false;
    for (const Op* block : overflow.blocks) {
      TileBudget& budget = budgets_[block];
      if (budget.limit == TileBudget::kLeast) continue;
      if (!budget.limit) oversize_.push_back({block, budget.rows, budget.columns, overflow.bytes});
      budget.limit = std::max(round_up(budget.rows * round_up(budget.columns, 8) / 2, 8), TileBudget::kLeast);
      has_shrunk = true;
    }
    if (has_shrunk) return;
    throw Error(ErrorKind::Memory,
                cat("even with the smallest tiles this expression needs ", overflow.bytes, " bytes of UB, and ",
                    plan_.chip.name, " has ", plan_.chip.family->usable_vec_bytes, ". Store a part of it first"),
                overflow.blocks[0]->where);
  }

  /// Of the tiles that the user gave and that had to shrink.
  void report(std::vector<Remark>& remarks) {
    for (const auto& [block, rows, columns, bytes] : oversize_) {
      const TileBudget& budget = budgets_[block];
      if (block->as<Domain>().forced_tile.empty() || !block->hints ||
          (rows == budget.rows && columns == budget.columns))
        continue;
      const std::string text =
          cat("with tiles of ", rows, " x ", columns, " for ", subject(*block), ", the kernel needs ", bytes,
              " bytes of UB, and ", plan_.chip.name, " has ", plan_.chip.family->usable_vec_bytes, ". Tiles of ",
              budget.rows, " x ", budget.columns);
      if (block->hints->vector.strength == TileHint::Strength::Forced)
        throw Error(ErrorKind::Memory, cat(text, " fit"), block->where);
      remarks.push_back({block->where, cat(text, " are used")});
    }
  }

  /// The tensor that a block writes or, if that has no name, one that it reads.
  [[nodiscard]] std::string subject(const Op& block) const {
    for (auto op = block.regions[0].rbegin(); op != block.regions[0].rend(); ++op) {
      const TensorId tensor = op->code == OpCode::Load ? op->inputs[0] : op->target;
      if (tensor == TensorId::None || plan_.program[tensor].name.empty()) continue;
      return cat('\'', plan_.program[tensor].name, '\'');
    }
    return "this value";
  }

  const Plan& plan_;
  TileBudgets budgets_;
  std::vector<Oversize> oversize_;
};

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
  const Units units = work.units(program.body);
  const Plan plan{program, chip, work, sizes, units == kScalar ? kVector : units};

  std::optional<Names> names;
  Lowered lowered = Fitting(plan).run(names);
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
