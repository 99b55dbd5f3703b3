#include "builder/state.h"

#include <algorithm>
#include <atomic>

#include "builder/whole_dims.h"
#include "ir/walk.h"
#include "support/text.h"

namespace tw {
namespace {

/// A whole decoder layer, unrolled by hand, is a few thousand.
constexpr std::int64_t kMostOps = 100'000;

}  // namespace

Sym symbol_like(std::string name, const Interval& like) {
  const auto bound = [](const std::optional<std::int64_t>& value) {
    return value ? std::optional<Sym>(*value) : std::nullopt;
  };
  return Sym::symbol(std::move(name), bound(like.low), bound(like.high));
}

void BuilderState::fail(ErrorKind kind, const std::string& message) const { throw Error(kind, message, where); }

TensorId BuilderState::add_tensor(Tensor tensor) {
  tensors.emplace_back();
  return program.add(std::move(tensor));
}

Value BuilderState::add_handle(Variable variable, Scope& scope) {
  // Numbered across builders, so that a tensor kept from another recording is noticed.
  static std::atomic<std::uint32_t> count = 0;
  const auto value = static_cast<Value>(count++);
  if (variable.alias_of) {
    handle(*variable.alias_of).aliased = true;
  } else {
    facts(variable.tensor).owner = value;
  }
  handles.emplace(value, Handle{.variable = std::move(variable), .scope = &scope});
  return value;
}

void BuilderState::put(Place place, Op op) {
  if (++op_count > kMostOps) {
    fail(ErrorKind::Unsupported, cat("the kernel has grown past ", kMostOps,
                                     " operations. A Python loop is unrolled while recording; use pypto.loop for a "
                                     "long one"));
  }
  if (!op.where) op.where = where;
  for (const TensorId input : op.inputs) facts(input).is_read = true;
  if (op.target != TensorId::None) {
    if (const Scope* rule = place.scope->gradient_rule; rule != nullptr && facts(op.target).depth < rule->depth) {
      fail(ErrorKind::Value, "a backward cannot write a tensor from outside it. Return the gradient, or write a clone");
    }
    facts(op.target).is_written = true;
    ++writes_by_depth[facts(op.target).depth];
  }
  const bool may_be_tiled = op.code == OpCode::CheckEach || op.result != TensorId::None || op.target != TensorId::None;
  if (may_be_tiled && op.code != OpCode::Declare) op.hints = hints;
  if (op.hints && op.code != OpCode::Matmul && !hints->matrix.lengths.empty()) {
    op.hints =
        hints->vector.lengths.empty() ? nullptr : std::make_shared<const TileHints>(TileHints{.vector = hints->vector});
  }
  for (const Sym& symbol : defined_symbols(op)) {
    SymbolFacts defined{.scope = place.scope, .from_data = op.code == OpCode::ReadScalar};
    if (op.code == OpCode::Let) {
      const Sym& definition = op.as<Binding>().values.front();
      defined.definition = definition;
      defined.from_data = from_data(definition);
    }
    symbols[symbol.id()] = std::move(defined);
  }
  follow_whole_dims(*this, *place.scope, op);
  place.ops->push_back(std::move(op));
}

TensorId BuilderState::put(Place place, Op op, DType dtype, Shape shape) {
  const TensorId result = add_tensor({.dtype = dtype, .shape = std::move(shape)});
  op.result = result;
  facts(result).depth = place.scope->depth;
  put(place, std::move(op));
  return result;
}

Sym BuilderState::shortened(const Sym& value) {
  if (value.size() <= kLargestUnnamed || value.axes() != 0) return value;
  const auto [entry, added] = names.try_emplace(value);
  if (added) {
    entry->second = symbol_like("t", bounds(value));
    put(end_of(*innermost(value)),
        {.code = OpCode::Let, .attributes = Binding{.symbols = {entry->second}, .values = {value}}});
  }
  return entry->second;
}

Handle& BuilderState::handle(Value value) {
  const auto found = handles.find(value);
  if (found == handles.end()) {
    fail(ErrorKind::Value, "this tensor was made while another kernel was recorded. Pass it as an argument instead");
  }
  return found->second;
}

SymbolFacts& BuilderState::facts(const Sym& symbol) {
  const auto found = symbols.find(symbol.id());
  if (found == symbols.end()) {
    fail(ErrorKind::Value, cat("the symbolic scalar '", symbol.name(),
                               "' has no value in this kernel. Pass it as an argument annotated pypto.SymbolicScalar"));
  }
  return found->second;
}

Scope* BuilderState::innermost(const Sym& value) {
  Scope* deepest = nullptr;
  for_each_symbol(value, [&](const Sym& symbol) {
    if (symbol.is_axis()) return;
    Scope* scope = facts(symbol).scope;
    if (deepest == nullptr || scope->depth > deepest->depth) deepest = scope;
  });
  return deepest;
}

bool BuilderState::visible(const Sym& value, const Scope& from) {
  bool all = true;
  for_each_symbol(value, [&](const Sym& symbol) { all &= symbol.is_axis() || facts(symbol).scope->encloses(from); });
  return all;
}

bool BuilderState::visible(const Shape& shape, const Scope& from) {
  return std::ranges::all_of(shape, [&](const Sym& dim) { return visible(dim, from); });
}

bool BuilderState::from_data(const Sym& value) {
  bool any = false;
  for_each_symbol(value, [&](const Sym& symbol) { any |= !symbol.is_axis() && facts(symbol).from_data; });
  return any;
}

}  // namespace tw
