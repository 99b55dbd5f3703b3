#include "builder/ops/move.h"

#include <algorithm>
#include <functional>

#include "builder/control.h"
#include "builder/ops/alias.h"
#include "builder/ops/reshape.h"
#include "builder/ops/window.h"
#include "builder/state.h"

namespace tw::ops {
namespace {

/// Whether one shape broadcasts to another, once it has lost any extra leading dims of size 1.
Sym broadcasts_to(const Shape& shape, const Shape& target) {
  Sym fits = 1;
  for (std::size_t back = 1; back <= shape.size(); ++back) {
    const Sym& dim = shape[shape.size() - back];
    fits = logical_and(fits, back > target.size() ? Sym(dim == 1 ? 1 : 0)
                                                  : logical_or(eq(dim, 1), eq(dim, target[target.size() - back])));
  }
  return fits;
}

/// Whether a shape of lower rank has a dynamic dim that may stand for several of the target's.
bool may_merge_dims(const Shape& shape, const Shape& target) {
  if (shape.size() >= target.size()) return false;
  return !std::ranges::equal(shape, std::span(target).last(shape.size()), [](const Sym& dim, const Sym& wanted) {
    return dim == wanted || dim.constant() || (dim.is_symbol() && !wanted.constant());
  });
}

/// Whether it may be a tile of the target's rank that is padded to a constant size.
bool may_be_padded(const Shape& shape, const Shape& target) {
  const auto is_padded = [](const Sym& dim, const Sym& wanted) {
    return dim.constant() > 1 && !provably_le(dim, wanted);
  };
  return shape.size() == target.size() && !std::ranges::equal(shape, target, std::not_fn(is_padded));
}

class Move {
 public:
  Move(Builder& builder, Value target, Value value)
      : builder_(builder),
        state_(builder.state()),
        target_(target),
        value_(value),
        to_(builder.resolve(target)),
        from_(builder.resolve(value)),
        same_count_(eq(product(from_.shape), product(to_.shape))) {}

  Value run(bool broadcasts) {
    const Sym fits = broadcasts_to(from_.shape, to_.shape);
    const bool keeps_shape = from_.shape == to_.shape || (broadcasts && fits == 1);
    const bool is_local = !to_.alias_of && !builder_.is_parameter(to_.tensor);
    if (root_of(state_, target_) == root_of(state_, value_) && to_.nibble == from_.nibble) {
      if (!keeps_shape) return renamed(value_, from_.alias_valid);
      if (!is_local && !from_.alias_valid && has_been_written()) return target_;
    }
    if (keeps_shape) return copy();
    const bool differs = fits.constant() || same_count_ == 1;
    if (is_local) return differs ? replace_local() : copy();
    if (same_count_ == 1 || (differs && from_.shape.size() != to_.shape.size())) {
      store_in_order();
      return renamed(target_, std::nullopt);
    }
    if (may_be_padded(from_.shape, to_.shape)) return store_valid_part();
    if (same_count_ == 0 || !may_merge_dims(from_.shape, to_.shape)) return copy();
    open_branch(builder_, same_count_);
    store_in_order();
    open_else(builder_);
    copy();
    close_construct(builder_);
    return target_;
  }

 private:
  bool has_been_written() { return state_.facts(state_.handle(root_of(state_, target_)).variable.tensor).is_written; }

  /// A run-time loop or branch that was opened after the target was made cannot give it another shape.
  bool may_change_shape() {
    const Scope& scope = state_.scopes.current();
    const bool is_carried = !to_.alias_of && state_.facts(to_.tensor).role == Role::Slot && scope.depth > 0;
    return state_.handle(target_).scope == &scope && !is_carried;
  }

  /// The storage of `owner` under the value's shape, if the name may stand for that.
  Value renamed(Value owner, const std::optional<Shape>& valid) {
    return may_change_shape() ? alias(builder_, owner, from_.shape, valid) : target_;
  }

  Value copy() {
    move(builder_, target_, value_);
    return target_;
  }

  void require_same_count() {
    require_of_shapes(builder_, same_count_,
                      "the shape {} does not broadcast to {}, and has another number of elements. Only a local tensor "
                      "can take any shape, and not in a run-time loop or branch once it has a value from outside that",
                      from_.shape, to_.shape);
  }

  void store_in_order() {
    require_same_count();
    move(builder_, alias(builder_, target_, from_.shape, std::nullopt), value_);
  }

  Value replace_local() {
    const Handle& handle = state_.handle(target_);
    const TensorFacts facts = state_.facts(to_.tensor);
    const bool is_unused = facts.role == Role::Declared && !facts.is_written && !facts.is_read && !handle.aliased;
    if (may_change_shape()) {
      const Variable elements = read(builder_, value_);
      const Value local = publish(builder_, elements, elements);
      if (facts.role == Role::View) builder_.expect_read(local);
      return local;
    }
    if (is_unused) {
      target_ = declare_like(builder_, value_, handle.scope->depth);
    } else {
      require_same_count();
      value_ = reshape(builder_, value_, to_.shape, std::nullopt);
    }
    return copy();
  }

  /// A padded dim fits if its valid extent does.
  Value store_valid_part() {
    const Variable elements = read(builder_, value_);
    Shape valid = extents(builder_, elements);
    Shape shape = from_.shape;
    for (std::size_t dim = 0; dim < shape.size(); ++dim) {
      const Sym& wanted = to_.shape[dim];
      if (shape[dim].constant().value_or(0) <= 1) continue;
      require_of_shapes(builder_, logical_or(eq(shape[dim], wanted), eq(valid[dim], wanted)),
                        "the shape {} does not broadcast to {}: from the last dim back, each size must be the "
                        "target's or 1",
                        from_.shape, to_.shape);
      builder_.assume_no_broadcast(shape[dim], wanted);
      shape[dim] = wanted;
      valid[dim] = min(valid[dim], wanted);
    }
    value_ = builder_.add(crop(builder_, elements, shape, valid));
    return copy();
  }

  Builder& builder_;
  BuilderState& state_;
  Value target_, value_;
  Variable to_, from_;
  Sym same_count_;
};

}  // namespace

Value move_tensor(Builder& builder, Value target, Value value, bool broadcasts) {
  return Move(builder, target, value).run(broadcasts);
}

Value declare_like(Builder& builder, Value model, int depth) {
  BuilderState& state = builder.state();
  const Variable elements = read(builder, model);
  Scope* scope = &state.scopes.current();
  while (scope->depth > depth && state.visible(elements.shape, *scope->parent)) scope = scope->parent;
  const Scopes::Visit visit(state.scopes, *scope);
  const Value local =
      builder.add(declare(builder, type_of(elements), stored_dtype(builder, elements), elements.shape, true));
  builder.expect_write(local);
  return local;
}

}  // namespace tw::ops
