#include "targets/ascend/fitting.h"

#include <algorithm>

#include "ir/walk.h"
#include "targets/ascend/code/passes.h"

namespace tw::ascend {
namespace {

class Fitting {
 public:
  explicit Fitting(const Plan& plan) : plan_(plan) {
    walk(plan.program.body, [&](const Op& op) {
      for (const Region& region : op.regions) {
        if (std::ranges::count(region, OpCode::Block, &Op::code) != 1) continue;
        lone_blocks_.insert(&*std::ranges::find(region, OpCode::Block, &Op::code));
      }
    });
  }

  [[nodiscard]] bool has_unfused() const {
    return std::ranges::any_of(oversize_, [&](const Oversize& each) { return !lone_blocks_.contains(each.block); });
  }

  /// Nothing if it did not fit, and the tiles have been made smaller.
  std::optional<Lowered> attempt(std::optional<Names>& names) {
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
    return std::nullopt;
  }

 private:
  struct Oversize {
    const Op* block;
    std::int64_t rows, columns, bytes;
  };

  void shrink(const Overflow& overflow) {
    // A block on its own loses little by smaller tiles, as long as they stay long.
    constexpr std::int64_t kLongTile = 4096;
    std::vector<const Op*> blocks = overflow.blocks;
    std::erase_if(blocks, [&](const Op* block) {
      return !lone_blocks_.contains(block) || budgets_[block].rows * budgets_[block].columns <= kLongTile;
    });
    bool has_shrunk = false;
    for (const Op* block : blocks.empty() ? overflow.blocks : blocks) {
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
  std::set<const Op*> lone_blocks_;
};

}  // namespace

Lowered lower_to_fit(const Plan& plan, std::optional<Names>& names) {
  for (Fitting fitting(plan);;) {
    if (std::optional<Lowered> lowered = fitting.attempt(names)) return std::move(*lowered);
  }
}

bool keeps_blocks_fused(const Plan& plan) {
  std::optional<Names> names;
  for (Fitting fitting(plan); !fitting.has_unfused();) {
    if (fitting.attempt(names)) return true;
  }
  return false;
}

}  // namespace tw::ascend
