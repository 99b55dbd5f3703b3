#include "passes/execute/promote_to_registers.h"

#include <map>

#include "ir/walk.h"

namespace tw {
namespace {

using Candidates = std::map<TensorId, Storage*>;

/// Returns whether it was in a register.
bool demote(Candidates& candidates, TensorId tensor) {
  const auto candidate = candidates.extract(tensor);
  if (candidate) candidate.mapped()->space = MemorySpace::Scratch;
  return !candidate.empty();
}

/// What one iteration of an independent loop writes, those that have the other iterations would never learn.
void promote(const Program& program, Region& region, std::set<TensorId> writable, Candidates& candidates) {
  for (Op& op : region) {
    if (op.code == OpCode::Declare && program[op.result].shape.empty()) {
      (candidates[op.result] = &op.as<Storage>())->space = MemorySpace::Register;
      writable.insert(op.result);
    }
    if (!writable.contains(op.target)) demote(candidates, op.target);
    const bool is_independent = op.code == OpCode::For && op.as<Loop>().independent;
    for (Region& inner : op.regions)
      promote(program, inner, is_independent ? std::set<TensorId>() : writable, candidates);
  }
}

}  // namespace

void promote_to_registers(Program& program, ScalarOps scalar_ops) {
  Candidates candidates;
  promote(program, program.body, {}, candidates);
  // A block that writes memory is not scalar, so all else that it writes must be in memory too.
  for (bool has_changed = true; has_changed;) {
    has_changed = false;
    const Placements placements(program, scalar_ops);
    walk(program.body, [&](const Op& op) {
      if (op.code != OpCode::Block || placements.is_scalar(op)) return;
      for (const Op& inner : op.regions[0]) has_changed |= demote(candidates, inner.target);
    });
  }
  program.stage = Stage::Execute;
}

}  // namespace tw
