#include "passes/common/cloning.h"

namespace tw {

void Cloner::append(const Op& original, Region& out) {
  Op op{original.code,  original.inputs, original.result,    original.target, original.attributes, {},
        original.where, original.hints,  original.arguments, original.results};
  if (op.result != TensorId::None) renew(op.result);
  for (TensorId& argument : op.arguments) renew(argument);
  for (TensorId& result : op.results) renew(result);
  if (auto* binding = std::get_if<Binding>(&op.attributes)) {
    for (Sym& symbol : binding->symbols) renew(symbol);
  }
  rebinder_.apply(op);
  if (op.code == OpCode::For) {
    Loop& loop = op.as<Loop>();
    loop.index = Loop::make_index(loop.index.name(), loop.trips);
    rebinder_.replace(original.as<Loop>().index, loop.index);
  }
  if (op.code == OpCode::If && op.as<Formula>().value.constant()) {
    append_side(original, original.regions[op.as<Formula>().value == 0 ? 1 : 0], out);
    return;
  }
  for (const Region& inner : original.regions) append(inner, op.regions.emplace_back());
  out.push_back(std::move(op));
}

void Cloner::append(std::span<const Op> originals, Region& out) {
  for (const Op& op : originals) append(op, out);
}

void Cloner::append_side(const Op& branch, const Region& side, Region& out) {
  append(std::span(side).first(side.size() - (branch.results.empty() ? 0 : 1)), out);
  for (std::size_t position = 0; position < branch.results.size(); ++position) {
    rebinder_.replace(branch.results[position], rebinder_.replacement(side.back().inputs[position]));
  }
}

void Cloner::renew(TensorId& tensor) {
  const TensorId renewed = program_.add(program_[tensor]);
  rebinder_.replace(tensor, renewed);
  tensor = renewed;
}

void Cloner::renew(Sym& symbol) {
  const Sym renewed = copy_of_symbol(symbol, rebinder_.symbols());
  rebinder_.replace(symbol, renewed);
  symbol = renewed;
}

}  // namespace tw
