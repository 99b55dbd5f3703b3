#include "builder/may_alias.h"

#include "builder/escape.h"
#include "builder/transfer.h"

namespace tw {

Sym same_object(BuilderState& state, Value a, Value b) {
  a = root_of(state, a);
  b = root_of(state, b);
  if (a == b) return 1;
  const auto& may_aliases = state.handle(a).may_aliases;
  const auto found = may_aliases.find(b);
  return found == may_aliases.end() ? Sym(0) : found->second;
}

std::set<Value> may_aliases_of(BuilderState& state, Value value) {
  const Value root = root_of(state, value);
  if (state.handle(root).variable.weak) return {};  // Floats cannot be written.
  std::set<Value> found{root};
  for (const auto& [alias, condition] : state.handle(root).may_aliases) found.insert(alias);
  return found;
}

void add_may_alias(BuilderState& state, Value a, Value b, const Sym& condition) {
  if (condition == Sym(0)) return;
  state.handle(a).may_aliases[b] = condition;
  state.handle(b).may_aliases[a] = condition;
}

void inherit_may_aliases(BuilderState& state, Value chosen, const Sym& condition, std::optional<Value> first,
                         std::optional<Value> second) {
  const Scope& scope = state.scopes.current();
  std::set<Value> candidates;
  if (first) candidates.merge(may_aliases_of(state, *first));
  if (second) candidates.merge(may_aliases_of(state, *second));
  for (const Value other : candidates) {
    if (!can_lift(state, other, scope)) continue;
    const auto same = [&](std::optional<Value> source) { return source ? same_object(state, *source, other) : Sym(0); };
    Sym together = choose_integer(condition, same(first), same(second));
    if (together.size() > kLargestUnnamed) together = state.shortened(lift(state, together, scope));
    add_may_alias(state, chosen, other, together);
  }
}

void propagate_write(BuilderState& state, TensorId written) {
  const std::optional<Value> owner = state.facts(written).owner;
  if (!owner) return;
  Scope& scope = state.scopes.current();
  for (const auto& [alias, condition] : state.handle(*owner).may_aliases) {
    if (!can_lift(state, alias, scope)) continue;
    lift(state, alias, scope);
    const Handle& other = state.handle(alias);
    const TensorId target = other.variable.tensor;
    if (other.variable.nibble != state.handle(*owner).variable.nibble) {
      state.fail(ErrorKind::Unsupported,
                 "a four-bit argument cannot be written while a name that is chosen at run time may stand for it. "
                 "Choose a clone of it");
    }
    Region ops;
    if (state.facts(target).is_parameter || other.variable.shape != state.program[written].shape) {
      put_store_flat(state, {&scope, &ops}, target, written);
    } else {
      put_assign(state, {&scope, &ops}, target, written);
    }
    put_if(state, state.here(), logical_and(lift(state, condition, scope), lt(0, other.presence)), std::move(ops));
    state.facts(target).has_propagated_write = true;
    state.facts(written).has_propagated_write = true;
  }
}

void drop_may_aliases(BuilderState& state, Value value) {
  Handle& handle = state.handle(value);
  if (handle.aliased || handle.variable.alias_of || state.facts(handle.variable.tensor).is_parameter) return;
  for (const auto& [alias, condition] : handle.may_aliases) state.handle(alias).may_aliases.erase(value);
  handle.may_aliases.clear();
  handle.released = true;
}

}  // namespace tw
