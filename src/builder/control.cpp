#include "builder/control.h"

#include "builder/escape.h"
#include "builder/may_alias.h"
#include "support/text.h"

namespace tw {
namespace {

/// Passes recurse over regions, and C++ compilers limit the nesting of braces to 256.
constexpr int kDeepestNesting = 100;

Construct& open_construct(BuilderState& state, Op op, const Sym& entered) {
  if (state.scopes.current().depth >= kDeepestNesting) {
    state.fail(ErrorKind::Unsupported, cat("run-time loops and branches are nested more than ", kDeepestNesting,
                                           " deep. Does a helper call itself under a symbolic condition?"));
  }
  op.where = state.where;
  Construct& construct = state.scopes.open(std::move(op), entered);
  construct.ops_before = state.op_count;
  return construct;
}

Construct& open_for(BuilderState& state, std::string name, const Sym& trips, const Sym& entered) {
  const Sym index = Loop::make_index(std::move(name), trips);
  Construct& loop =
      open_construct(state, {.code = OpCode::For, .attributes = Loop{.index = index, .trips = trips}}, entered);
  state.symbols[index.id()] = {.scope = loop.scopes.front()};
  return loop;
}

Scope& innermost_scope(BuilderState& state) {
  Scope& scope = state.scopes.current();
  if (scope.construct == nullptr) internal_error("no loop or branch is open");
  return scope;
}

}  // namespace

int open_depth(const Builder& builder) { return builder.state().scopes.current().depth; }

int depth_of(Builder& builder, const Sym& value) {
  const Scope* scope = builder.state().innermost(value);
  return scope == nullptr ? 0 : scope->depth;
}

std::int64_t writes_up_to(const Builder& builder, int depth) {
  std::int64_t total = 0;
  for (const auto& [made_at, count] : builder.state().writes_by_depth) total += made_at <= depth ? count : 0;
  return total;
}

Sym truth(Builder& builder, const Sym& condition) {
  Sym holds = ne(builder.resolve(condition), 0);
  const Scopes& scopes = builder.state().scopes;
  if (scopes.knows(holds)) return 1;
  return scopes.knows(logical_not(holds)) ? Sym(0) : holds;
}

Sym open_loop(Builder& builder, const Sym& trips, std::string name) {
  const Sym count = builder.resolve(trips);
  return open_for(builder.state(), std::move(name), count, truth(builder, lt(0, count))).op.as<Loop>().index;
}

Sym open_while(Builder& builder, const Sym& condition) {
  Construct& loop = open_for(builder.state(), "iteration", Loop::kUnbounded, truth(builder, condition));
  loop.is_while = true;
  return loop.op.as<Loop>().index;
}

void continue_if(Builder& builder, const Sym& condition) {
  Construct& construct = *innermost_scope(builder.state()).construct;
  const Sym holds = truth(builder, condition);
  if (holds == 1 && !construct.is_while) return;
  construct.op.as<Loop>().conditional = true;
  construct.continues = holds;
  builder.emit({.code = OpCode::Condition, .attributes = Formula{holds}});
}

void open_branch(Builder& builder, const Sym& condition) {
  const Sym holds = ne(builder.resolve(condition), 0);
  open_construct(builder.state(), {.code = OpCode::If, .attributes = Formula{holds}}, holds);
}

void open_else(Builder& builder) {
  builder.state().scopes.next_region(logical_not(innermost_scope(builder.state()).entered));
}

int close_construct(Builder& builder) {
  const Construct& construct = *innermost_scope(builder.state()).construct;
  if (construct.op.code == OpCode::If && construct.scopes.size() == 1) open_else(builder);
  return builder.state().scopes.close().id;
}

void abandon_constructs(Builder& builder, int depth) {
  BuilderState& state = builder.state();
  for (const Scope* scope = &state.scopes.current(); scope->depth > depth; scope = scope->parent) {
    state.op_count = scope->construct->ops_before;
  }
  state.scopes.abandon(depth);
}

Sym presence(Builder& builder, Value value) { return builder.state().handle(value).presence; }

void check_present(Builder& builder, const Sym& presence) {
  builder.check(lt(0, lift(builder.state(), presence, builder.state().scopes.current())), ErrorKind::Value,
                "a name used here has no value of the right type, because the run-time loop or branch that sets it did "
                "not run or gave it another shape. Set it before the loop or branch");
}

void release(Builder& builder, Value value) { drop_may_aliases(builder.state(), value); }

Sym identical(Builder& builder, Value a, Value b) {
  BuilderState& state = builder.state();
  const Sym shared = same_object(state, a, b);
  if (shared == Sym(0) || root_of(state, a) == root_of(state, b)) return a == b ? 1 : 0;
  if (state.handle(root_of(state, a)).aliased || state.handle(root_of(state, b)).aliased) {
    state.fail(ErrorKind::Unsupported, "`is` cannot tell a tensor picked at run time from an in-place reshape of it");
  }
  const Sym both_present = logical_and(lt(0, presence(builder, a)), lt(0, presence(builder, b)));
  return lift(state, logical_and(shared, both_present), state.scopes.current());
}

Sym same_type(Builder& builder, Value a, Value b) {
  const Variable& first = builder.describe(a);
  const Variable& second = builder.describe(b);
  if (first.dtype != second.dtype || first.nibble != second.nibble || first.weak != second.weak ||
      first.shape.size() != second.shape.size())
    return 0;
  Sym same = 1;
  for (std::size_t dim = 0; dim < first.shape.size(); ++dim) {
    same = logical_and(same, eq(first.shape[dim], second.shape[dim]));
  }
  return same;
}

}  // namespace tw
