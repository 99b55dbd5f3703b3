#include "interpreter/tensor_ops.h"

#include <algorithm>
#include <numeric>

#include "interpreter/arithmetic.h"
#include "interpreter/index_map.h"
#include "interpreter/packed.h"
#include "support/text.h"

namespace tw::interpreter {
namespace {

Extents copy_of(Point point) { return {point.begin(), point.end()}; }
std::size_t axis_number(int axis) { return static_cast<std::size_t>(axis); }

/// The corner that is valid in all of them.
Extents common_corner(std::span<const TensorId> inputs, State& state) {
  Extents valid = state.tensor(inputs.front()).valid();
  for (const TensorId input : inputs) valid = least(valid, state.tensor(input).valid());
  return valid;
}

Array wholly_valid_result(const Op& op, const State& state, Axes varying) {
  return state.new_result(op, state.values(state.program()[op.result].shape), varying);
}

Array elementwise(const Op& op, State& state) {
  std::vector<const Array*> inputs;
  Axes varying = 0;
  for (const TensorId input : op.inputs) varying |= inputs.emplace_back(&state.tensor(input))->varying();
  Array result = state.new_result(op, common_corner(op.inputs, state), varying);
  Operands operands;
  result.fill([&](Point point) {
    for (std::size_t input = 0; input < inputs.size(); ++input) operands[input] = inputs[input]->read(point);
    return apply(op, result.dtype(), operands);
  });
  return result;
}

Array constant(const Op& op, const State& state) {
  Array result = wholly_valid_result(op, state, 0);
  result.fill([&](Point) { return literal_element(result.dtype(), op.as<Literal>()); });
  return result;
}

Array index_value(const Op& op, const State& state) {
  const Sym& expression = op.as<Formula>().value;
  Array result = wholly_valid_result(op, state, expression.axes());
  const PointFormula formula(expression, state, result.shape().size());
  result.fill([&](Point point) { return wrapped(result.dtype(), static_cast<std::uint64_t>(formula(point))); });
  return result;
}

Array declare(const Op& op, const State& state) {
  Array result = wholly_valid_result(op, state, kAllAxes);
  if (op.code == OpCode::Empty || !op.as<Storage>().zeroed) result.forget_contents();
  return result;
}

Array remap(const Op& op, State& state) {
  const auto& mapping = op.as<Mapping>();
  const Array& input = state.tensor(op.inputs[0]);
  Array result = state.new_result(op, state.values(mapping.valid), mentioned_axes(mapping.index));
  IndexMap index(mapping.index, state, result.shape().size());
  result.fill([&](Point point) { return input.read(index(point)); });
  return result;
}

/// Of memory or, for a Gather, of a value.
Array load(const Op& op, State& state) {
  const auto& access = op.as<Access>();
  const Array& source = state.tensor(op.inputs[0]);
  IndexMap index(access.index, state, state.program()[op.result].shape.size());
  std::vector<const Array*> indices;
  for (const TensorId input : op.indirect_inputs()) indices.push_back(&state.tensor(input));
  Array result = indices.empty() ? wholly_valid_result(op, state, mentioned_axes(access.index))
                                 : state.new_result(op, common_corner(op.indirect_inputs(), state));
  result.fill([&](Point point) {
    return source.read(
        index(point, access.indirect_dims, [&](std::size_t each) { return indices[each]->read(point); }));
  });
  return result;
}

/// Does what a Store or an Insert does to `target`.
void write_into(Array& target, const Op& op, State& state) {
  const auto& access = op.as<Access>();
  const auto operands = std::span(op.inputs).first(1 + access.indirect_dims.size());
  std::vector<Array> snapshots;
  snapshots.reserve(operands.size());
  std::vector<const Array*> inputs;
  for (const TensorId id : operands) {
    const Array& input = state.tensor(id);
    const bool may_overlap = &input == &target || (input.is_argument() && target.is_argument());
    inputs.push_back(may_overlap ? &snapshots.emplace_back(input.dense_copy(input.dtype())) : &input);
  }
  const Extents valid = common_corner(operands, state);
  IndexMap index(access.index, state, valid.size());
  for_each_point(valid, [&](Point point) {
    const Point position =
        index(point, access.indirect_dims, [&](std::size_t each) { return inputs[1 + each]->read(point); });
    store_element(target, position, inputs[0]->read(point), access.combiner);
    state.tick();
  });
}

Array insert(const Op& op, State& state) {
  Array result = state.tensor(op.inputs.back()).clone();
  write_into(result, op, state);
  return result;
}

Axes reduced_axes(const Op& op) {
  Axes axes = 0;
  for (const int axis : op.as<Reduction>().axes) axes |= 1U << axis_number(axis);
  return axes;
}

/// Calls `visit` for each valid point that differs from `start` only on `axes`, in row-major order.
template <class Visit>
void for_each_along(const Array& input, Point start, Axes axes, const Visit& visit) {
  Extents point = copy_of(start);
  for_each_point(collapsed(input.valid(), ~axes), [&](Point offset) {
    for (std::size_t axis = 0; axis < point.size(); ++axis) point[axis] = start[axis] + offset[axis];
    visit(Point(point));
  });
}

/// The valid elements along `axis` from `start`, in their compute type.
std::vector<Element> line(const Array& input, Point start, std::size_t axis) {
  const DType dtype = compute_type(input.dtype());
  std::vector<Element> elements;
  for_each_along(input, start, 1U << axis, [&](Point point) { elements.push_back(convert(input.read(point), dtype)); });
  return elements;
}

Array reduce(const Op& op, State& state) {
  const Array& input = state.tensor(op.inputs[0]);
  const Axes axes = reduced_axes(op);
  Array result = state.new_result(op, collapsed(input.valid(), axes));
  result.fill([&](Point start) {
    Accumulator total(op.as<Reduction>().combiner, result.dtype());
    for_each_along(input, start, axes, [&](Point point) {
      total.add(input.read(point));
      state.tick();
    });
    return total.result();
  });
  return result;
}

Array scan(const Op& op, State& state) {
  const Array& input = state.tensor(op.inputs[0]);
  const Axes axes = reduced_axes(op);
  Array result = state.new_result(op, input.valid());
  for_each_point(collapsed(input.valid(), axes), [&](Point start) {
    Accumulator total(op.as<Reduction>().combiner, result.dtype());
    for_each_along(input, start, axes, [&](Point point) {
      total.add(input.read(point));
      result.write(point, total.result());
    });
  });
  return result;
}

Array sort(const Op& op, State& state) {
  const Array& input = state.tensor(op.inputs[0]);
  const std::size_t axis = axis_number(op.as<Along>().axis);
  Array result = state.new_result(op, least(input.valid(), state.values(state.program()[op.result].shape)));
  for_each_point(collapsed(result.valid(), 1U << axis), [&](Point start) {
    const std::vector<std::int64_t> order = sorted_positions(input, start, axis, op.as<Along>().descending);
    for_each_along(result, start, 1U << axis, [&](Point point) {
      result.write(point, wrapped(result.dtype(), static_cast<std::uint64_t>(order[point[axis]])));
    });
    state.tick(std::ssize(order));
  });
  return result;
}

Array matmul(const Op& op, State& state) {
  const Array& a = state.tensor(op.inputs[0]);
  const Array& b = state.tensor(op.inputs[1]);
  Extents valid = common_corner(op.inputs, state);
  const std::size_t rows = valid.size() - 2;
  const std::size_t columns = valid.size() - 1;
  valid.at(rows) = a.valid()[rows];
  valid[columns] = b.valid()[columns];
  const std::int64_t k_extent = std::min(a.valid()[columns], b.valid()[rows]);
  Array result = state.new_result(op, valid);
  if (volume(valid) == 0) return result;
  for_each_point(collapsed(valid, (1U << rows) | (1U << columns)), [&](Point batch) {
    Extents point = copy_of(batch);
    std::vector<std::vector<Element>> columns_of_b;
    for (; point[columns] < valid[columns]; ++point[columns]) columns_of_b.push_back(line(b, point, rows));
    for (; point[rows] < valid[rows]; ++point[rows]) {
      point[columns] = 0;
      const std::vector<Element> row = line(a, point, columns);
      for (const std::vector<Element>& column : columns_of_b) {
        Accumulator total(Combiner::Sum, result.dtype());
        for (std::int64_t k = 0; k < k_extent; ++k) total.add_product(row[k], column[k]);
        result.write(point, total.result());
        state.tick(k_extent);
        ++point[columns];
      }
    }
  });
  return result;
}

Array packed_matmul(const Op& op, State& state) {
  if (has_decomposition(state.program(), op)) return state.tensor(op.inputs.back()).dense_copy(DType::F32);
  const Array& a = state.tensor(op.inputs[0]);
  const Array& words = state.tensor(op.inputs[1]);
  Array result = state.new_result(op, {a.valid()[0], Packing::kPanel * words.valid()[0]});
  for_each_point({a.valid()[0], words.valid()[0]}, [&](Point at) {
    PackedBlock block(op.as<Packing>());
    std::vector totals(Packing::kPanel, Accumulator(Combiner::Sum, DType::F32));
    for (std::int64_t number = 0; number < words.valid()[1]; ++number) {
      for (int word = 0; word < words.valid()[2]; ++word)
        block.set_word(word, words.read(Extents{at[1], number, word}));
      for (int within = 0; within < block.length(); ++within) {
        const std::int64_t k = number * block.length() + within;
        const Extents run{at[0], k / Packing::kRun};
        block.set_left(within, a.read(Extents{at[0], k}),
                       op.inputs.size() > 2 ? std::optional(state.tensor(op.inputs[2]).read(run)) : std::nullopt);
      }
      for (int row = 0; row < Packing::kPanel; ++row) block.add_products(row, totals[row]);
      state.tick(block.length());
    }
    for (int row = 0; row < Packing::kPanel; ++row) {
      result.write(Extents{at[0], at[1] * Packing::kPanel + row}, totals[row].result());
    }
  });
  return result;
}

}  // namespace

Array compute(const Op& op, State& state) {
  if (info(op.code).group == OpGroup::Elementwise) return elementwise(op, state);
  switch (op.code) {
    case OpCode::Constant: return constant(op, state);
    case OpCode::IndexValue: return index_value(op, state);
    case OpCode::Empty:
    case OpCode::Declare: return declare(op, state);
    case OpCode::Detach: return elementwise(op, state);
    case OpCode::Remap: return remap(op, state);
    case OpCode::Load:
    case OpCode::Gather: return load(op, state);
    case OpCode::Insert: return insert(op, state);
    case OpCode::Reduce: return reduce(op, state);
    case OpCode::Scan: return scan(op, state);
    case OpCode::Sort: return sort(op, state);
    case OpCode::Matmul: return matmul(op, state);
    case OpCode::PackedMatmul: return packed_matmul(op, state);
    default: throw Violation("is outside a block");
  }
}

void store_element(Array& target, Point position, Element value, Combiner combiner) {
  if (target.is_padding(position)) return;
  target.write(position, combiner == Combiner::None ? value : combine(combiner, target.read(position), value));
}

void store(const Op& op, State& state) { write_into(state.writable(op.target), op, state); }

void assign(const Op& op, State& state) {
  const Array& value = state.tensor(op.inputs[0]);
  Array& target = state.tensor(op.target);
  if (target.is_argument()) throw Violation("targets a parameter");
  Array replacement(target.dtype(), target.shape(), value.valid(), value.varying());
  replacement.fill([&](Point point) { return value.read(point); });
  target = std::move(replacement);
}

void check_each(const Op& op, State& state) {
  const Array& condition = state.tensor(op.inputs[0]);
  for_each_point(common_corner(op.inputs, state), [&](Point point) {
    if (condition.read(point).bits != 0) return;
    fail_check(op, state,
               op.inputs.size() > 1 ? Extents{integer_value(state.tensor(op.inputs[1]).read(point))} : Extents{});
  });
}

void fail_check(const Op& op, const State& state, Extents witness) {
  const auto& assertion = op.as<Assertion>();
  for (const Sym& value : assertion.values) witness.push_back(state.value(value));
  throw failure(state.program().messages.at(static_cast<std::size_t>(assertion.message)), witness);
}

std::vector<std::int64_t> sorted_positions(const Array& values, Point start, std::size_t axis, bool descending) {
  const std::vector<Element> keys = line(values, start, axis);
  std::vector<std::int64_t> order(keys.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::sort(order, [&](std::int64_t first, std::int64_t second) {
    const std::weak_ordering relation = sort_order(keys[first], keys[second]);
    if (std::is_eq(relation)) return first < second;
    return descending ? std::is_gt(relation) : std::is_lt(relation);
  });
  return order;
}

}  // namespace tw::interpreter
