#include "builder/merge.h"

#include <array>

#include "builder/control.h"
#include "builder/escape.h"
#include "builder/may_alias.h"
#include "builder/ops/window.h"
#include "builder/scalars.h"
#include "builder/transfer.h"

namespace tw {
namespace {

/// One for the first side, and one for the second.
template <class Each>
using Sides = std::array<Each, 2>;

class Merger {
 public:
  Merger(Builder& builder, int construct)
      : builder_(builder),
        state_(builder.state()),
        ended_(state_.scopes.construct(construct)),
        entered_(ended_.scopes.front()->entered) {}

  Leaf numbers(const Sides<Leaf>& leaves) {
    Leaf merged;
    if (leaves[0].kind == Leaf::Kind::Float || leaves[1].kind == Leaf::Kind::Float) {
      const Value first = as_float(builder_, escaped(leaves[0], 0));
      const Value second = as_float(builder_, escaped(leaves[1], 1));
      merged = Leaf::of_handle(builder_, Leaf::Kind::Float, select_float(builder_, entered_, first, second));
    } else {
      merged = Leaf::of_integer(integers({leaves[0].integer, leaves[1].integer}));
    }
    return with_presence(builder_, merged, integers({leaves[0].presence, leaves[1].presence}));
  }

  std::variant<Leaf, Mismatch> tensors(const Sides<Leaf>& leaves, bool first_wins) {
    Sides<std::optional<Value>> sources{leaves[0].tensor(), leaves[1].tensor()};
    Sides<Sym> presences{leaves[0].presence, leaves[1].presence};
    const std::size_t other = sources[0] ? 1 : 0;
    const Value model = *sources[1 - other];
    const bool fills = can_fill(builder_, model, leaves[other]);
    const Sym fits = sources[other] ? same_type(builder_, model, *sources[other])
                                    : Sym(fills || leaves[other].kind == Leaf::Kind::Missing ? 1 : 0);
    if (fits == 0) {
      if (!first_wins || other == 0) return Mismatch::Types;
      sources[1].reset();
      presences[1] = kUndefined;
    }
    const std::optional<Value> merged = handles(sources);
    if (!merged) return Mismatch::LocalShape;
    if (fills) fill(*merged, leaves[other], other);
    if (!fits.constant()) {
      // Dynamic dims that differ in form: the side whose dims were not taken must match them at run time.
      for (const std::size_t side : {0, 1}) {
        presences[side] = select(same_type(builder_, *merged, *sources[side]), presences[side], kUndefined);
      }
    }
    return with_presence(builder_, Leaf::of_handle(builder_, Leaf::Kind::Tensor, *merged), integers(presences));
  }

 private:
  Sym integers(const Sides<Sym>& values) {
    const Scope& here = state_.scopes.current();
    const Sym if_entered = lift(state_, values[0], here);
    const Sym otherwise = lift(state_, values[1], here);
    return builder_.resolve(choose_integer(entered_, if_entered, otherwise));
  }

  /// One side's number, usable after the construct whichever side ran.
  Leaf escaped(Leaf number, std::size_t side) {
    number.integer = integers({number.integer, number.integer});
    if (number.handle) {
      Sides<std::optional<Value>> sources;
      sources[side] = number.handle;
      number.handle = handles(sources);
      if (!number.handle) internal_error("a float cannot leave its loop or branch");
    }
    return number;
  }

  void fill(Value tensor, const Leaf& given, std::size_t side) {
    const Leaf number = escaped(given, side);
    open_branch(builder_, side == 0 ? entered_ : logical_not(entered_));
    ops::move(builder_, tensor, as_operand(number));
    close_construct(builder_);
  }

  /// The variable for both values, still without its tensor.
  std::optional<Variable> common_variable(const std::vector<Value>& sources) {
    Variable common = builder_.describe(sources.front());
    const Shape& other = builder_.describe(sources.back()).shape;
    common.alias_of.reset();
    common.alias_valid.reset();
    for (std::size_t dim = 0; dim < other.size(); ++dim) {
      if (other[dim].constant() || !state_.visible(common.shape[dim], *ended_.parent)) common.shape[dim] = other[dim];
    }
    return state_.visible(common.shape, *ended_.parent) ? std::optional(common) : std::nullopt;
  }

  /// Gives nothing if no shape that is known outside the construct fits both.
  std::optional<Value> handles(const Sides<std::optional<Value>>& given) {
    const Sides<Scope*> scopes{ended_.scopes.front(),
                               ended_.op.code == OpCode::For ? ended_.parent : ended_.scopes.back()};
    std::vector<Value> sources;
    std::vector<std::pair<TensorId, Scope*>> sides;
    for (const std::size_t side : {0, 1}) {
      if (!given[side]) continue;
      if (!can_lift(state_, *given[side], *scopes[side])) return std::nullopt;
      sources.push_back(*given[side]);
      sides.emplace_back(elements_at(builder_, *given[side], *scopes[side]), scopes[side]);
    }
    std::optional<Variable> merged = common_variable(sources);
    if (!merged) return std::nullopt;

    DType dtype = state_.program[sides.front().first].dtype;
    if (dtype != state_.program[sides.back().first].dtype) dtype = compute_type(dtype);
    merged->tensor = declare_slot(state_, ended_.before(), dtype, merged->shape, sides.size() == 1);
    for (const auto& [elements, scope] : sides) {
      Region ops;
      put_assign(state_, {scope, &ops}, merged->tensor, elements);
      if (scope == ended_.parent) {
        put_if(state_, state_.here(), logical_not(entered_), std::move(ops));
      } else {
        put_on_exit(state_, *scope, std::move(ops));
      }
    }
    const Value value = builder_.add(*merged);
    inherit_may_aliases(state_, value, entered_, given[0], given[1]);
    return value;
  }

  Builder& builder_;
  BuilderState& state_;
  Construct& ended_;
  Sym entered_;
};

}  // namespace

std::variant<Leaf, Mismatch> merge(Builder& builder, int construct, const Leaf& first, const Leaf& second,
                                   bool first_wins) {
  Merger merger(builder, construct);
  if (first.tensor() || second.tensor()) return merger.tensors({first, second}, first_wins);
  return merger.numbers({first, second});
}

}  // namespace tw
