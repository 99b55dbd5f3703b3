#include "passes/common/editing.h"

#include <algorithm>

#include "ir/walk.h"

namespace tw {

TensorId Rebinder::replacement(TensorId tensor) const {
  const auto found = tensors_.find(tensor);
  return found == tensors_.end() ? tensor : found->second;
}

void Rebinder::apply(Op& op) {
  for (TensorId& input : op.inputs) input = replacement(input);
  op.target = replacement(op.target);
  rewrite_expressions(op, [&](const Sym& value) { return substitute(value, symbols_); });
  for (const TensorId defined : defined_tensors(op)) {
    for (Sym& dim : program_[defined].shape) dim = substitute(dim, symbols_);
  }
  if (op.code != OpCode::For) return;
  Loop& loop = op.as<Loop>();
  const Sym index = Loop::make_index(loop.index.name(), loop.trips);
  if (loop.index.upper() == index.upper()) return;
  replace(loop.index, index);
  loop.index = index;
}

Sym copy_of_symbol(const Sym& symbol, const Substitution& replacements) {
  const auto replaced = [&](const std::optional<Sym>& bound) {
    return bound ? std::optional(substitute(*bound, replacements)) : bound;
  };
  return Sym::symbol(symbol.name(), replaced(symbol.lower()), replaced(symbol.upper()));
}

void remark(Program& program, const Location& where, std::string text) {
  program.remarks.push_back({where, std::move(text)});
}

TensorId append(Program& program, Region& region, Op op, DType dtype, Shape shape) {
  op.result = program.add({.dtype = dtype, .shape = std::move(shape)});
  return region.emplace_back(std::move(op)).result;
}

TensorId declare(Program& program, Region& region, DType dtype, Shape shape, const Location& where) {
  return append(program, region, {.code = OpCode::Declare, .attributes = Storage{}, .where = where}, dtype,
                std::move(shape));
}

Op make_store(TensorId target, TensorId value, std::vector<Sym> index, const Location& where) {
  return {.code = OpCode::Store,
          .inputs = {value},
          .target = target,
          .attributes = Access{.index = std::move(index)},
          .where = where};
}

Op make_independent_loop(std::string name, const Sym& trips, const Location& where) {
  return {.code = OpCode::For,
          .attributes = Loop{.index = Sym::symbol(std::move(name), 0, trips - 1),
                             .trips = trips,
                             .independent = true,
                             .origin = Loop::Origin::Tiling},
          .regions = {Region()},
          .where = where};
}

void append_if(Region& region, const Sym& condition, Region ops, const Location& where) {
  if (condition == 1) {
    std::ranges::move(ops, std::back_inserter(region));
  } else {
    region.push_back(
        {.code = OpCode::If, .attributes = Formula{condition}, .regions = {std::move(ops), Region()}, .where = where});
  }
}

Sym name_value(Region& region, std::string name, const Sym& value, const Location& where) {
  if (value.constant() || value.is_symbol()) return value;
  const Interval range = bounds(value);
  const Sym symbol = Sym::symbol(std::move(name), range.low, range.high);
  region.push_back({.code = OpCode::Let, .attributes = Binding{{symbol}, {value}}, .where = where});
  return symbol;
}

Sym even_length(Region& region, const Sym& total, const Sym& most, const Location& where) {
  Sym length = max(ceil_div(total, max(ceil_div(total, most), 1)), 1);
  if (length.constant()) return length;
  Sym symbol = Sym::symbol("length", 1, bounds(most).high);
  region.push_back({.code = OpCode::Let, .attributes = Binding{{symbol}, {length}}, .where = where});
  return symbol;
}

void narrow_block(Op& block, int axis, const Sym& start, const Sym& extent) {
  Shape& extents = block.as<Domain>().extents;
  extents[axis] = extent;
  std::vector<Sym> moved = identity_index(extents.size());
  moved[axis] = moved[axis] + start;
  for (Op& op : block.regions[0]) {
    rewrite_expressions(op, [&](const Sym& value) { return substitute_axes(value, moved); });
  }
}

void drop_carried(Op& construct, std::size_t position) {
  const auto drop = [&](std::vector<TensorId>& values) {
    if (!values.empty()) values.erase(values.begin() + static_cast<std::ptrdiff_t>(position));
  };
  for (std::vector<TensorId>* values : {&construct.inputs, &construct.arguments, &construct.results}) drop(*values);
  for (Region& region : construct.regions) {
    drop(region.back().inputs);
    if (construct.results.empty()) region.pop_back();
  }
}

Index compose(const Index& map, const Index& at) {
  Index index;
  for (const Sym& value : map) index.push_back(substitute_axes(value, at));
  return index;
}

std::vector<const Op*> definitions(const Program& program) {
  std::vector<const Op*> found(program.tensors.size());
  walk(program.body, [&](const Op& op) {
    if (op.result != TensorId::None && op.code != OpCode::Declare) found[number(op.result)] = &op;
  });
  return found;
}

std::vector<int> count_uses(const Program& program) {
  std::vector<int> uses(program.tensors.size());
  walk(program.body, [&](const Op& op) {
    for (const TensorId input : op.inputs) ++uses[number(input)];
    if (op.target != TensorId::None) ++uses[number(op.target)];
  });
  return uses;
}

std::vector<int> count_private_uses(const Program& program) {
  std::vector<int> uses = count_uses(program);
  for (const Parameter& parameter : program.parameters) {
    if (parameter.kind != Parameter::Kind::Integer) uses[number(parameter.tensor)] = -1;
  }
  return uses;
}

void for_each_region(Region& region, const std::function<void(Region&)>& visit) {
  for (Op& op : region) {
    if (op.code == OpCode::Block) continue;
    for (Region& inner : op.regions) for_each_region(inner, visit);
  }
  visit(region);
}

}  // namespace tw
