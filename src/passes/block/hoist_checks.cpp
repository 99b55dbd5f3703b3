#include <algorithm>
#include <set>

#include "ir/walk.h"
#include "passes/analysis/inspection.h"
#include "passes/common/editing.h"
#include "passes/passes.h"

namespace tw {
namespace {

/// A copy of what a loop does before it first writes memory that is not its own.
class Prologue {
 public:
  explicit Prologue(Program& program) : program_(program), rebinder_(program) {}

  void add_first_iteration(const Op& op, Region& out) {
    const Sym runs = substitute(lt(0, op.as<Loop>().trips), rebinder_.symbols());
    Op guard{.code = OpCode::If, .attributes = Formula{runs}, .regions = {Region(), Region()}, .where = op.where};
    rebinder_.replace(op.as<Loop>().index, 0);
    if (op.as<Loop>().inspected) copy_carried(op, guard.regions[0]);
    add_opening(op.regions[0], guard.regions[0]);
    out.push_back(std::move(guard));
  }

  [[nodiscard]] bool has_checks() const { return has_checks_; }

 private:
  void copy_carried(const Op& loop, Region& out) {
    const Inspection inspection(program_, loop);
    for (const TensorId carried : inspection.carried()) {
      if (!own_.insert(carried).second) continue;
      const TensorId copy = declare(program_, out, DType::I64, {}, loop.where);
      Region body;
      const Op load{.code = OpCode::Load, .inputs = {carried}, .attributes = Access{}, .where = loop.where};
      const TensorId value = append(program_, body, load, DType::I64);
      body.push_back(make_store(copy, value, {}, loop.where));
      out.push_back({.code = OpCode::Block, .attributes = Domain{}, .regions = {std::move(body)}, .where = loop.where});
      rebinder_.replace(carried, copy);
    }
  }

  void add_opening(const Region& region, Region& out) {
    for (const Op& op : region) {
      if (op.code == OpCode::Condition) continue;
      if (!writes_shared_memory(op)) {
        out.push_back(copy(op));
        continue;
      }
      if (op.code == OpCode::For) add_first_iteration(op, out);
      if (op.code == OpCode::If) {
        Op branch{.code = op.code, .attributes = op.attributes, .regions = {Region(), Region()}, .where = op.where};
        rebinder_.apply(branch);
        for (const std::size_t side : {0U, 1U}) add_opening(op.regions[side], branch.regions[side]);
        out.push_back(std::move(branch));
      }
      return;
    }
  }

  bool writes_shared_memory(const Op& op) {
    if (op.code == OpCode::Declare) own_.insert(op.result);
    if (op.target != TensorId::None) return !own_.contains(op.target);
    return std::ranges::any_of(op.regions, [&](const Region& region) {
      return std::ranges::any_of(region, [&](const Op& inner) { return writes_shared_memory(inner); });
    });
  }

  Op copy(const Op& original) {
    Op op = original;
    has_checks_ |= info(op.code).group == OpGroup::Effect;
    if (op.result != TensorId::None) {
      op.result = program_.add(program_[op.result]);
      rebinder_.replace(original.result, op.result);
    }
    if (auto* binding = std::get_if<Binding>(&op.attributes))
      std::ranges::for_each(binding->symbols, [&](Sym& symbol) { renew(symbol); });
    if (op.code == OpCode::For) renew(op.as<Loop>().index);
    rebinder_.apply(op);
    for (std::size_t side = 0; side < op.regions.size(); ++side) {
      std::ranges::transform(original.regions[side], op.regions[side].begin(),
                             [&](const Op& inner) { return copy(inner); });
    }
    return op;
  }

  void renew(Sym& symbol) {
    const Sym renewed = copy_of_symbol(symbol, rebinder_.symbols());
    rebinder_.replace(symbol, renewed);
    symbol = renewed;
  }

  Program& program_;
  Rebinder rebinder_;
  std::set<TensorId> own_;
  bool has_checks_ = false;
};

void hoist_in(Program& program, Region& region) {
  Region out;
  for (Op& op : region) {
    if (op.code == OpCode::For && op.as<Loop>().may_be_shared()) {
      Prologue prologue(program);
      prologue.add_first_iteration(op, out);
      if (!prologue.has_checks()) out.pop_back();
    } else if (op.code != OpCode::Block) {
      for (Region& inner : op.regions) hoist_in(program, inner);
    }
    out.push_back(std::move(op));
  }
  region = std::move(out);
}

}  // namespace

void hoist_checks(Program& program) {
  hoist_in(program, program.body);
  remove_dead_code(program);
}

}  // namespace tw
