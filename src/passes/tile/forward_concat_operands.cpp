#include "passes/tile/forward_concat_operands.h"

#include <algorithm>

#include "passes/analysis/addressing.h"
#include "passes/analysis/dependence.h"
#include "passes/common/editing.h"
#include "passes/common/remove_dead_code.h"

namespace tw {
namespace {

/// Whether the block stores each element of one tensor once, and does nothing else but cast it.
bool copies_whole(const Program& program, const Op& block) {
  if (block.code != OpCode::Block || !is_plain_store(sink_of(block))) return false;
  const Region& body = block.regions[0];
  if (body[0].code != OpCode::Load || body.size() > 3 || (body.size() == 3 && body[1].code != OpCode::Cast))
    return false;
  const Shape& shape = program[body[0].inputs[0]].shape;
  const Shape& extents = block.as<Domain>().extents;
  const Index& read = body[0].as<Access>().index;
  std::size_t axis = 0;
  for (std::size_t dim = 0; dim < shape.size(); ++dim) {
    if (shape[dim] == 1 && read[dim] == 0) continue;
    if (axis == extents.size() || read[dim] != Sym::axis(static_cast<int>(axis)) || shape[dim] != extents[axis])
      return false;
    ++axis;
  }
  return axis == extents.size();
}

/// The blocks that fill the copy's source, if nothing else uses it and they can all wait until the copy.
std::vector<Op*> find_operands(const Program& program, std::span<Op> before, const Op& copy, int uses) {
  constexpr int kMostBlocksPassed = 32;  // Keeps compile time linear.
  const TensorId source = copy.regions[0][0].inputs[0];
  std::vector<Footprint> passed{footprints(program, copy).back()};
  std::vector<Op*> operands;
  int blocks = 0;
  for (auto op = before.rbegin(); op != before.rend() && blocks < kMostBlocksPassed; ++op) {
    if (op->result == source) {
      const bool complete = !op->as<Storage>().zeroed && std::ssize(operands) == uses - 1;
      return complete ? std::vector(operands.rbegin(), operands.rend()) : std::vector<Op*>();
    }
    const std::vector<Footprint> touched = footprints(program, *op);
    blocks += op->regions.empty() ? 0 : 1;
    if (op->code != OpCode::Block || sink_of(*op).target != source) {
      passed.insert(passed.end(), touched.begin(), touched.end());
      continue;
    }
    const Op& store = sink_of(*op);
    if (!is_plain_store(store) || program[store.inputs[0]].dtype != program[source].dtype ||
        conflict(program, touched, passed))
      break;
    operands.push_back(&*op);
  }
  return {};
}

Op redirected(Program& program, Op operand, const Op& copy) {
  Region& body = operand.regions[0];
  const Op own = std::move(body.back());
  body.pop_back();
  const Region& steps = copy.regions[0];
  Index point;
  for (std::size_t dim = 0; dim < own.as<Access>().index.size(); ++dim) {
    if (steps[0].as<Access>().index[dim].is_axis()) point.push_back(own.as<Access>().index[dim]);
  }
  TensorId value = own.inputs[0];
  if (steps.size() == 3) {
    Op cast = steps[1];
    cast.inputs = {value};
    value = append(program, body, std::move(cast), program[steps[1].result].dtype);
  }
  body.push_back(make_store(steps.back().target, value, compose(steps.back().as<Access>().index, point), copy.where));
  return operand;
}

}  // namespace

void forward_concat_operands(Program& program) {
  std::vector<int> uses = count_uses(program);
  for_each_region(program.body, [&](Region& region) {
    Region out;
    for (Op& op : region) {
      std::vector<Op*> operands;
      if (copies_whole(program, op))
        operands = find_operands(program, out, op, uses[number(op.regions[0][0].inputs[0])]);
      if (operands.size() < 2) {
        out.push_back(std::move(op));
        continue;
      }
      uses[number(sink_of(op).target)] += static_cast<int>(operands.size()) - 1;
      Region moved;
      for (Op* operand : operands) {
        moved.push_back(redirected(program, *operand, op));
        operand->regions.clear();
      }
      std::erase_if(out, [](const Op& left) { return left.code == OpCode::Block && left.regions.empty(); });
      std::ranges::move(moved, std::back_inserter(out));
    }
    region = std::move(out);
  });
  remove_dead_code(program);
}

}  // namespace tw
