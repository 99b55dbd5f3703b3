#include "builder/escape.h"

#include <algorithm>
#include <iterator>
#include <utility>

#include "builder/ops/alias.h"
#include "builder/transfer.h"
#include "support/text.h"

namespace tw {
namespace {

Construct& ended_construct(BuilderState& state, const Scope& scope) {
  if (!scope.construct->closed) {
    state.fail(ErrorKind::Unsupported,
               "this value was made on another path through a run-time loop or branch, and reached this line through "
               "a Python object. Keep it in a local variable instead");
  }
  return *scope.construct;
}

/// What stands for the symbol one scope further out.
Sym symbol_outside(BuilderState& state, const Sym& symbol) {
  SymbolFacts& facts = state.facts(symbol);
  if (facts.outside) return *facts.outside;
  Construct& construct = ended_construct(state, *facts.scope);
  const auto* loop = std::get_if<Loop>(&construct.op.attributes);
  if (loop != nullptr && loop->index == symbol && !loop->conditional) return loop->trips - 1;

  Interval range = bounds(symbol);
  if (range.low) range.low = std::min<std::int64_t>(*range.low, 0);
  if (range.high) range.high = std::max<std::int64_t>(*range.high, 0);
  const TensorId variable = declare_slot(state, construct.before(), DType::I64, {}, true);
  put_assign_integer(state, end_of(*facts.scope), variable, symbol);
  return facts.outside.emplace(
      put_read_integer(state, construct.after(), variable, symbol_like(symbol.name(), range), facts.from_data));
}

}  // namespace

Sym lift(BuilderState& state, const Sym& value, const Scope& to) {
  Substitution outside;
  for_each_symbol(value, [&](const Sym& symbol) {
    if (symbol.is_axis() || state.facts(symbol).scope->encloses(to) || outside.contains(symbol.id())) return;
    outside.emplace(symbol.id(), lift(state, symbol_outside(state, symbol), to));
  });
  return outside.empty() ? value : substitute(value, outside);
}

Sym was_computed(BuilderState& state, const Sym& value, const Scope& to) {
  Sym all = 1;
  for_each_symbol(value, [&](const Sym& symbol) {
    if (symbol.is_axis()) return;
    for (const Scope* scope = state.facts(symbol).scope; !scope->encloses(to); scope = scope->parent) {
      all = logical_and(all, lift(state, scope->entered, to));
    }
  });
  return all;
}

bool can_lift(BuilderState& state, Value value, const Scope& to) {
  const Handle& handle = state.handle(value);
  for (const Scope* scope = handle.scope; !scope->encloses(to); scope = scope->parent) {
    if (!scope->construct->closed) return false;
  }
  const std::optional<Value>& root = handle.variable.alias_of;
  return state.visible(handle.variable.shape, to) && (!root || can_lift(state, *root, to));
}

void lift(BuilderState& state, Value value, const Scope& to) {
  Handle& handle = state.handle(value);
  Variable& variable = handle.variable;
  if (variable.alias_of) lift(state, *variable.alias_of, to);
  while (!handle.scope->encloses(to)) {
    Scope& scope = *handle.scope;
    Construct& construct = ended_construct(state, scope);
    if (!state.visible(variable.shape, *scope.parent)) {
      state.fail(ErrorKind::Unsupported,
                 cat("this tensor's shape ", variable.shape,
                     " depends on a value from inside a run-time loop or branch that has ended. Give it a fixed shape, "
                     "and its real size as valid_shape"));
    }
    if (!variable.alias_of) {
      const DType dtype = state.program[variable.tensor].dtype;
      const TensorId outer = declare_slot(state, construct.before(), dtype, variable.shape, true);
      Region ops;
      put_assign(state, {&scope, &ops}, outer, variable.tensor);
      put_on_exit(state, scope, std::move(ops));
      state.program[outer].name = state.program[variable.tensor].name;
      variable.tensor = outer;
      state.facts(outer).owner = value;
    }
    handle.presence = choose_integer(scope.entered, lift(state, handle.presence, *scope.parent), 0);
    handle.scope = scope.parent;
  }
}

TensorId elements_at(Builder& builder, Value value, Scope& scope) {
  BuilderState& state = builder.state();
  lift(state, value, scope);
  const Variable& variable = state.handle(value).variable;
  if (!variable.alias_of) return variable.tensor;
  const Scopes::Visit visit(state.scopes, scope);
  const bool stopped = std::exchange(builder.state().stops_gradients, false);
  const TensorId elements = ops::read_alias(builder, variable).tensor;
  builder.state().stops_gradients = stopped;
  if (elements != state.handle(*variable.alias_of).variable.tensor) state.facts(elements).role = Role::Slot;
  return elements;
}

void put_on_exit(BuilderState& state, Scope& scope, Region ops) {
  if (const auto* loop = std::get_if<Loop>(&scope.construct->op.attributes)) {
    const Sym is_done = scope.construct->is_while ? Sym(0) : eq(loop->index, loop->trips - 1);
    const Sym is_last = loop->conditional ? logical_or(is_done, logical_not(scope.construct->continues)) : is_done;
    put_if(state, end_of(scope), is_last, std::move(ops));
  } else {
    std::ranges::move(ops, std::back_inserter(scope.ops));
  }
}

}  // namespace tw
