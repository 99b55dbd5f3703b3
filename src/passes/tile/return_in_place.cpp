#include "passes/tile/return_in_place.h"

#include <algorithm>

#include "ir/walk.h"
#include "passes/analysis/addressing.h"
#include "passes/analysis/dependence.h"
#include "passes/common/editing.h"

namespace tw {
namespace {

/// The tensor of which the op makes the whole of a result a copy, or None.
TensorId returned_tensor(const Program& program, const Op& op) {
  if (!is_copy(program, op)) return TensorId::None;
  const std::vector<Footprint> copy = footprints(program, op);
  const auto parameter = std::ranges::find(program.parameters, copy[1].tensor, &Parameter::tensor);
  const Shape& shape = program[copy[1].tensor].shape;
  const std::optional<Box> box = box_of(copy[1]);
  // A single element is better off in a register.
  const bool is_whole = box && !shape.empty() && lengths_of(*box) == shape && program[copy[0].tensor].shape == shape &&
                        copy[0].index == copy[1].index;
  return is_whole && parameter != program.parameters.end() && parameter->kind == Parameter::Kind::Result
             ? copy[0].tensor
             : TensorId::None;
}

}  // namespace

void return_in_place(Program& program) {
  Region& body = program.body;
  const std::vector<int> uses = count_uses(program);
  for (auto copy = body.begin(); copy != body.end(); ++copy) {
    const TensorId local = returned_tensor(program, *copy);
    if (local == TensorId::None) continue;
    const TensorId result = sink_of(*copy).target;
    const auto writes = [&](const Op& op) {
      return std::ranges::any_of(footprints(program, op),
                                 [&](const Footprint& access) { return access.writes() && access.tensor == local; });
    };
    // What only blocks write, tiling can keep in the cache, unless one scatters.
    const auto needs_all = [&](const Op& op) {
      const auto* access = op.code == OpCode::Block ? std::get_if<Access>(&sink_of(op).attributes) : nullptr;
      return (op.code != OpCode::Block || (access != nullptr && !access->indirect_dims.empty())) && writes(op);
    };
    const auto declaration = std::ranges::find(body.begin(), copy, local, &Op::result);
    if (uses[number(result)] != 1 || declaration == copy || std::none_of(declaration, copy, needs_all) ||
        std::any_of(copy, body.end(), writes))
      continue;
    const auto position = copy - body.begin() - 1;
    body.erase(copy);
    body.erase(declaration);
    walk_mutable(body, [&](Op& op) {
      std::ranges::replace(op.inputs, local, result);
      if (op.target == local) op.target = result;
    });
    copy = body.begin() + position - 1;
  }
}

}  // namespace tw
