#include "builder/scopes.h"

#include <algorithm>
#include <iterator>

namespace tw {
namespace {

Op guarded(Op op, const Sym& condition) {
  Op branch{.code = OpCode::If, .attributes = Formula{condition}, .where = op.where};
  branch.regions.emplace_back().push_back(std::move(op));
  return branch;
}

Region assemble_scope(Scope& scope) {
  Region region;
  auto next = scope.ops.begin();
  const auto take_until = [&](auto end) {
    std::move(next, end, std::back_inserter(region));
    next = end;
  };
  for (const auto& [position, construct] : scope.nested) {
    take_until(scope.ops.begin() + static_cast<std::ptrdiff_t>(position));
    std::ranges::move(construct->preceding, std::back_inserter(region));
    Op& op = construct->op;
    for (Scope* inner : construct->scopes) op.regions.push_back(assemble_scope(*inner));
    if (construct->is_while) op = guarded(std::move(op), construct->scopes.front()->entered);
    if (op.code == OpCode::If) op.regions.resize(2);
    if (!std::ranges::all_of(op.regions, &Region::empty)) region.push_back(std::move(op));
    std::ranges::move(construct->following, std::back_inserter(region));
  }
  take_until(scope.ops.end());
  return region;
}

}  // namespace

bool Scope::encloses(const Scope& other) const {
  const Scope* scope = &other;
  while (scope->depth > depth) scope = scope->parent;
  return scope == this;
}

Scopes::Scopes() : current_(&scopes_.emplace_back()) {}

Construct& Scopes::open(Op op, const Sym& entered) {
  Construct& construct = constructs_.emplace_back(
      Construct{.id = static_cast<int>(constructs_.size()), .op = std::move(op), .parent = current_});
  enter(construct, entered);
  return construct;
}

void Scopes::next_region(const Sym& entered) {
  Construct& construct = *current_->construct;
  leave();
  enter(construct, entered);
}

Construct& Scopes::close() {
  Construct& construct = *current_->construct;
  leave();
  construct.closed = true;
  current_->nested.emplace_back(current_->ops.size(), &construct);
  return construct;
}

void Scopes::abandon(int depth) {
  while (current_->depth > depth) leave();
}

void Scopes::learn(const Sym& condition) {
  if (!condition.constant() && facts_.insert(condition).second) current_->facts.push_back(condition);
}

Region Scopes::assemble() { return assemble_scope(scopes_.front()); }

void Scopes::enter(Construct& construct, const Sym& entered) {
  current_ = &scopes_.emplace_back(Scope{.construct = &construct,
                                         .parent = current_,
                                         .depth = current_->depth + 1,
                                         .entered = entered,
                                         .gradient_rule = current_->gradient_rule});
  construct.scopes.push_back(current_);
  learn(entered);
}

void Scopes::leave() {
  for (const Sym& fact : current_->facts) facts_.erase(fact);
  current_ = current_->parent;
}

}  // namespace tw
