#include "passes/analysis/op_key.h"

#include <bit>

#include "ir/walk.h"

namespace tw {

OpKey key_of(const Program& program, const Op& op) {
  OpKey key;
  const auto add = [&](auto... values) { (key.numbers.push_back(static_cast<std::int64_t>(values)), ...); };
  add(op.code, op.inputs.size());
  for (const TensorId input : op.inputs) add(input);
  if (op.result != TensorId::None) {
    add(program[op.result].dtype);
    key.expressions = program[op.result].shape;
    add(key.expressions.size());
  }
  for_each_expression(op, [&](const Sym& value) { key.expressions.push_back(value); });
  if (const auto* literal = std::get_if<Literal>(&op.attributes)) {
    add(std::bit_cast<std::int64_t>(literal->real), literal->integer);
  } else if (const auto* conversion = std::get_if<Conversion>(&op.attributes)) {
    add(conversion->rounding, conversion->saturate);
  } else if (const auto* along = std::get_if<Along>(&op.attributes)) {
    add(along->axis, along->descending);
  } else if (const auto* access = std::get_if<Access>(&op.attributes)) {
    add(access->combiner);
    for (const int dim : access->indirect_dims) add(dim);
  } else if (const auto* reduction = std::get_if<Reduction>(&op.attributes)) {
    add(reduction->combiner);
    for (const int axis : reduction->axes) add(axis);
  } else if (const auto* packing = std::get_if<Packing>(&op.attributes)) {
    add(packing->bits, packing->zero_point, packing->table.size(), packing->scale.size());
    for (const int entry : packing->table) add(entry);
    for (const auto* factors : {&packing->scale, &packing->offset}) {
      for (const auto& [dtype, group] : *factors) add(dtype, group);
    }
  }
  return key;
}

}  // namespace tw
