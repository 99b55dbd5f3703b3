#include "passes/analysis/accumulators.h"

#include <algorithm>
#include <set>

#include "ir/walk.h"
#include "passes/analysis/addressing.h"
#include "passes/analysis/dependence.h"

namespace tw {
namespace {

using enum OpCode;

Combiner combiner_of(const Op& op, TensorId running) {
  switch (op.code) {
    case Add: return Combiner::Sum;
    case Sub: return op.inputs[0] == running ? Combiner::Sum : Combiner::None;
    case Mul: return Combiner::Prod;
    case Max: return Combiner::Max;
    case Min: return Combiner::Min;
    default: return Combiner::None;
  }
}

/// The one op that uses a value, if it does so once.
const Op* only_user(const Region& body, TensorId value) {
  const Op* user = nullptr;
  for (const Op& op : body) {
    const auto uses = std::ranges::count(op.inputs, value);
    if (uses > 1 || (uses == 1 && user != nullptr)) return nullptr;
    if (uses == 1) user = &op;
  }
  return user;
}

/// Of the ops that lead from a load to the block's store.
Combiner chain_from(const Program& program, const Region& body, const Op& load) {
  Combiner found = Combiner::None;
  for (const Op* step = &load;;) {
    const Op* next = only_user(body, step->result);
    if (next == &body.back()) return found;
    if (next == nullptr) return Combiner::None;
    const Combiner combiner = combiner_of(*next, step->result);
    if (combiner == Combiner::None || (found != Combiner::None && combiner != found) ||
        program[next->result].dtype != program[load.result].dtype) {
      return Combiner::None;
    }
    found = combiner;
    step = next;
  }
}

Combiner combiner_of(const Sym& next, const Sym& current) {
  if (slope(next, current) == Sym(1)) return current.lower() || current.upper() ? Combiner::None : Combiner::Sum;
  const auto is_plain = [&](const Sym& operand) { return operand == current || !mentions(operand, current); };
  if (!mentions(next, current) || !std::ranges::all_of(next.operands(), is_plain)) return Combiner::None;
  return next.kind() == Sym::Kind::Max ? Combiner::Max : next.kind() == Sym::Kind::Min ? Combiner::Min : Combiner::None;
}

/// For an integer variable that the body reads once and then stores once, and whose value it uses for nothing else.
Combiner integer_accumulation(const Program& program, const Region& body, TensorId variable) {
  const auto read =
      std::ranges::find_if(body, [&](const Op& op) { return op.code == ReadScalar && op.inputs[0] == variable; });
  const auto store = std::find_if(
      read, body.end(), [&](const Op& op) { return stored_integer(op) != nullptr && sink_of(op).target == variable; });
  if (store == body.end() || program[variable].dtype != DType::I64) return Combiner::None;
  const Sym& current = read->as<Binding>().symbols[0];
  int uses = 0;
  const auto count = [&](const Sym& value) { uses += mentions(value, current) ? 1 : 0; };
  walk(body, [&](const Op& op) {
    for_each_expression(op, count);
    if (op.result != TensorId::None) std::ranges::for_each(program[op.result].shape, count);
  });
  return uses == 1 ? combiner_of(*stored_integer(*store), current) : Combiner::None;
}

Combiner accumulation_in(const Program& program, const Op& loop, TensorId tensor) {
  std::set<Combiner> found;
  int scalar_accesses = 0;
  walk(loop.regions[0], [&](const Op& op) {
    if ((op.code != Block && op.code != ReadScalar) ||
        std::ranges::count(footprints(program, op), tensor, &Footprint::tensor) == 0)
      return;
    if (op.code == ReadScalar || stored_integer(op) != nullptr) {
      ++scalar_accesses;
    } else {
      found.insert(sink_of(op).target == tensor ? accumulation_of(program, op) : Combiner::None);
    }
  });
  if (scalar_accesses > 0)
    found.insert(scalar_accesses == 2 ? integer_accumulation(program, loop.regions[0], tensor) : Combiner::None);
  return found.size() == 1 ? *found.begin() : Combiner::None;
}

}  // namespace

const Sym* stored_integer(const Op& op) {
  if (op.code != Block || !op.as<Domain>().extents.empty()) return nullptr;
  const Region& body = op.regions[0];
  const bool stores =
      body.size() == 2 && body[0].code == IndexValue && is_plain_store(body[1]) && body[1].as<Access>().index.empty();
  return stores ? &body[0].as<Formula>().value : nullptr;
}

Combiner accumulation_of(const Program& program, const Op& block) {
  const Region& body = block.regions[0];
  const Op& sink = body.back();
  if (sink.code != Store && sink.code != MatmulInto) return Combiner::None;
  const Tensor& target = program[sink.target];
  if (target.dtype != compute_type(target.dtype) || target.alias_class != 0) return Combiner::None;
  const auto reads_target = [&](const Op& op) { return op.code == Load && op.inputs[0] == sink.target; };
  const auto reads = std::ranges::count_if(body, reads_target);
  const auto& access = sink.as<Access>();
  // The factors alone may overflow where the running product does not: a part of `x = x * 2` would reach infinity.
  const auto unless_unsafe = [&](Combiner combiner) {
    return combiner == Combiner::Prod && is_float(target.dtype) ? Combiner::None : combiner;
  };
  if (reads == 0) return sink.code == MatmulInto && access.adds == 1 ? Combiner::Sum : unless_unsafe(access.combiner);
  const Op& load = *std::ranges::find_if(body, reads_target);
  const bool is_in_place =
      reads == 1 && is_plain_store(sink) && load.inputs.size() == 1 && load.as<Access>().index == access.index;
  return is_in_place ? unless_unsafe(chain_from(program, body, load)) : Combiner::None;
}

std::map<TensorId, Combiner> find_accumulators(const Program& program, const Op& loop) {
  std::map<TensorId, Combiner> found;
  if (loop.as<Loop>().conditional || loop.as<Loop>().independent) return found;
  const bool is_reduction = iterations_are_independent(program, loop, [&](TensorId tensor) {
    return (found[tensor] = accumulation_in(program, loop, tensor)) != Combiner::None &&
           program[tensor].alias_class == 0;
  });
  if (!is_reduction) found.clear();
  return found;
}

}  // namespace tw
