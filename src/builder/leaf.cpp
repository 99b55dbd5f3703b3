#include "builder/leaf.h"

#include "builder/scalars.h"
#include "builder/state.h"

namespace tw {

Leaf Leaf::of_handle(Builder& builder, Kind kind, Value handle) {
  return {.kind = kind, .presence = builder.state().handle(handle).presence, .handle = handle};
}

Leaf with_presence(Builder& builder, Leaf leaf, const Sym& presence) {
  leaf.presence = builder.resolve(presence);
  if (leaf.handle) builder.state().handle(*leaf.handle).presence = leaf.presence;
  return leaf;
}

Value as_float(Builder& builder, const Leaf& leaf) {
  if (leaf.handle) return *leaf.handle;
  if (leaf.kind == Leaf::Kind::Float) return float_constant(builder, leaf.real);
  const std::optional<std::int64_t> constant = leaf.integer.constant();
  return constant ? float_constant(builder, static_cast<double>(*constant)) : float_from_integer(builder, leaf.integer);
}

ops::Operand as_operand(const Leaf& leaf) {
  if (leaf.handle) return *leaf.handle;
  if (leaf.kind == Leaf::Kind::Float) return leaf.real;
  return leaf.is_bool ? ops::Operand(leaf.integer != 0) : ops::Operand(leaf.integer);
}

bool can_fill(const Builder& builder, Value tensor, const Leaf& leaf) {
  return leaf.kind == Leaf::Kind::Integer || (leaf.is_number() && is_float(builder.describe(tensor).dtype));
}

}  // namespace tw
