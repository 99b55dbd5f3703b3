#include "builder/carry.h"

#include <algorithm>
#include <span>

#include "builder/control.h"
#include "builder/escape.h"
#include "builder/may_alias.h"
#include "builder/ops/creation.h"
#include "builder/transfer.h"

namespace tw {
namespace {

Construct& innermost_loop(BuilderState& state) {
  Construct* construct = state.scopes.current().construct;
  if (construct == nullptr || construct->op.code != OpCode::For) internal_error("a carry outside a loop's body");
  return *construct;
}

/// Narrow floats stay wide, so that carrying does not round.
DType carried_dtype(DType dtype) { return is_float(dtype) ? compute_type(dtype) : dtype; }

/// The integer's value in this iteration.
Sym carry_integer(BuilderState& state, const Sym& initial, bool from_data, bool is_flag) {
  Construct& loop = innermost_loop(state);
  const TensorId slot = declare_slot(state, loop.before(), DType::I64, {}, false);
  put_assign_integer(state, loop.before(), slot, lift(state, initial, *loop.parent));
  const Interval range = is_flag ? Interval{.low = 0, .high = 1} : Interval{};
  Sym current = put_read_integer(state, state.here(), slot, symbol_like("carried", range), from_data);
  state.counters.emplace(current.id(), slot);
  return current;
}

void advance_integer(BuilderState& state, const Sym& current, const Sym& next) {
  put_assign_integer(state, state.here(), state.counters.at(current.id()), lift(state, next, state.scopes.current()));
}

Sym final_integer(BuilderState& state, Construct& loop, const Sym& initial, const Sym& current, const Sym& next) {
  if (next.constant()) return choose_integer(loop.scopes.front()->entered, next, lift(state, initial, *loop.parent));
  return put_read_integer(state, loop.after(), state.counters.at(current.id()), symbol_like("carried", bounds(current)),
                          state.from_data(current));
}

Sym iterations_run(BuilderState& state, const Construct& ended) {
  const auto& loop = ended.op.as<Loop>();
  if (!loop.conditional) return max(loop.trips, 0);
  return ended.scopes.front()->entered * (lift(state, loop.index, *ended.parent) + 1);
}

}  // namespace

const Carries::Carry* Carries::find_tensor(Key key) const {
  const auto found = std::ranges::find(carries_, key, &Carry::key);
  return found == carries_.end() || !found->type.like ? nullptr : &*found;
}

void Carries::add_pairing(const Pairing& pairing) {
  if (std::ranges::find(pairings_, pairing) == pairings_.end()) pairings_.push_back(pairing);
}

void Carries::pair_with_outer(BuilderState& state, Key key, Value value) {
  for (const Value alias : may_aliases_of(state, value)) {
    if (can_lift(state, alias, *innermost_loop(state).parent)) add_pairing({.key = key, .outer = alias});
  }
}

void Carries::add_pairings(BuilderState& state, bool at_end) {
  for (const Carry& carry : carries_) {
    const std::optional<Value> value = carry.tensor(at_end);
    if (!value) continue;
    pair_with_outer(state, carry.key, *value);
    const std::set<Value> aliases = may_aliases_of(state, *value);
    for (const Carry& other : carries_) {
      const std::optional<Value> other_value = other.tensor(at_end);
      if (other.key < carry.key && other_value && aliases.contains(root_of(state, *other_value))) {
        add_pairing({.key = carry.key, .other_key = other.key});
      }
    }
  }
}

void Carries::begin_pairings(Builder& builder) {
  BuilderState& state = builder.state();
  add_pairings(state, false);
  for (const auto& [key, other] : std::exchange(expected_, {})) {
    if (const auto outer = outer_.find(other); outer != outer_.end()) pair_with_outer(state, key, outer->second);
    if (find_tensor(other) != nullptr) add_pairing({.key = key, .other_key = other});
  }
  flags_.clear();
  for (const Pairing& pairing : pairings_) {
    const Carry* carry = find_tensor(pairing.key);
    const Carry* other = find_tensor(pairing.other_key);
    if (carry == nullptr || (other == nullptr && !pairing.outer)) continue;
    const std::optional<Value> first = carry->initial.tensor();
    const std::optional<Value> second = other != nullptr ? other->initial.tensor() : pairing.outer;
    const Sym at_first = first && second ? same_object(state, *first, *second) : Sym(0);
    flags_.emplace_back(pairing, carry_integer(state, at_first, false, true));
    add_may_alias(state, *carry->current.handle, other != nullptr ? *other->current.handle : *pairing.outer,
                  flags_.back().second);
  }
}

void Carries::note_aliases(BuilderState& state, std::size_t from) {
  for (const Pairing& pairing : std::span(pairings_).subspan(from)) {
    if (!pairing.outer) aliases_.emplace_back(pairing.key, pairing.other_key);
    for (const auto& [key, value] : outer_) {
      if (root_of(state, value) == pairing.outer) aliases_.emplace_back(pairing.key, key);
    }
  }
}

void Carries::prepare(Builder& builder, const std::vector<Request>& requests) {
  carries_.clear();
  for (const auto& [key, type, initial] : requests) {
    Carry carry{.key = key, .type = type, .initial = initial, .first = initial.tensor()};
    if (type.kind == Leaf::Kind::Float) {
      carry.first = as_float(builder, initial);
    } else if (type.like && initial.is_number()) {
      const Variable like = builder.describe(*type.like);
      carry.first = ops::full(builder, like.shape, as_operand(initial), {carried_dtype(like.dtype)}, std::nullopt);
    }
    carries_.push_back(std::move(carry));
  }
}

std::vector<Leaf> Carries::begin(Builder& builder) {
  BuilderState& state = builder.state();
  Construct& loop = innermost_loop(state);
  for (Carry& carry : carries_) {
    if (carry.type.kind == Leaf::Kind::Integer) continue;
    Variable variable = builder.describe(carry.type.like ? *carry.type.like : *carry.first);
    const DType dtype = carried_dtype(variable.dtype);
    carry.slot = declare_slot(state, loop.before(), dtype, variable.shape, !carry.first);
    if (carry.first) put_assign(state, loop.before(), carry.slot, elements_at(builder, *carry.first, *loop.parent));
    // The body works on a snapshot, so the assignments at its end cannot disturb one another.
    variable.tensor = builder.emit({.code = OpCode::Copy, .inputs = {carry.slot}}, dtype, variable.shape);
    variable.alias_of.reset();
    variable.alias_valid.reset();
    carry.current = Leaf::of_handle(builder, carry.type.kind, builder.add(variable));
  }
  begin_pairings(builder);

  std::vector<Leaf> currents;
  for (Carry& carry : carries_) {
    const CarryType& type = carry.type;
    if (type.kind == Leaf::Kind::Integer) {
      const Sym& start = carry.initial.integer;
      carry.current = Leaf::of_integer(type.stride ? start + loop.op.as<Loop>().index * *type.stride
                                                   : carry_integer(state, start, type.from_data, type.is_flag));
    }
    if (type.is_optional) {
      carry.current = with_presence(builder, carry.current, carry_integer(state, carry.initial.presence, false, false));
    }
    currents.push_back(carry.current);
  }
  return currents;
}

bool Carries::advance(Builder& builder, const std::vector<Leaf>& next) {
  BuilderState& state = builder.state();
  for (std::size_t position = 0; position < carries_.size(); ++position) {
    Carry& carry = carries_[position];
    const Leaf& given = next.at(position);
    carry.next = given;
    if (carry.type.kind == Leaf::Kind::Float) {
      carry.next.handle = as_float(builder, given);
    } else if (carry.type.like) {
      carry.next = given.tensor() ? given : carry.current;
      carry.next.presence =
          select(same_type(builder, *carry.next.handle, *carry.current.handle), given.presence, kUndefined);
    } else if (!carry.type.stride) {
      advance_integer(state, carry.current.integer, given.integer);
    }
    if (carry.type.is_optional) advance_integer(state, carry.current.presence, carry.next.presence);
  }

  const std::size_t known = pairings_.size();
  add_pairings(state, true);
  note_aliases(state, known);
  if (pairings_.size() != known) return false;
  for (const auto& [pairing, flag] : flags_) {
    const Value other = pairing.outer ? *pairing.outer : *find_tensor(pairing.other_key)->next.handle;
    advance_integer(state, flag, same_object(state, *find_tensor(pairing.key)->next.handle, other));
  }
  for (const Carry& carry : carries_) {
    if (carry.slot == TensorId::None) continue;
    put_assign(state, state.here(), carry.slot, elements_at(builder, *carry.next.handle, state.scopes.current()));
  }
  return true;
}

std::vector<Leaf> Carries::finish(Builder& builder, int loop) {
  BuilderState& state = builder.state();
  Construct& ended = state.scopes.construct(loop);
  std::vector<Leaf> finals;
  for (const auto& [key, type, initial, current, next, first, slot] : carries_) {
    Leaf last;
    if (slot != TensorId::None) {
      Variable variable = builder.describe(*current.handle);
      variable.tensor = slot;
      last = Leaf::of_handle(builder, type.kind, builder.add(variable));
      inherit_may_aliases(state, *last.handle, ended.scopes.front()->entered, next.tensor(), initial.tensor());
    } else {
      last =
          Leaf::of_integer(type.stride ? initial.integer + iterations_run(state, ended) * *type.stride
                                       : final_integer(state, ended, initial.integer, current.integer, next.integer));
    }
    if (type.is_optional) {
      last =
          with_presence(builder, last, final_integer(state, ended, initial.presence, current.presence, next.presence));
    }
    finals.push_back(std::move(last));
  }
  return finals;
}

}  // namespace tw
