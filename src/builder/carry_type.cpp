#include "builder/carry_type.h"

#include <tuple>

#include "builder/control.h"
#include "builder/state.h"
#include "builder/transfer.h"

namespace tw {
namespace {

using Kind = Leaf::Kind;

const Scope& outside_of_body(const Builder& builder) { return *builder.state().scopes.current().parent; }

CarryType widened_integer(Builder& builder, CarryType type, const Leaf& current, const Leaf& next) {
  type.is_flag = type.is_flag && is_flag(next.integer);
  type.from_data = type.from_data || builder.from_data(next.integer);
  std::optional<Sym> stride = next.integer - current.integer;
  if (type.is_optional || !builder.state().visible(*stride, outside_of_body(builder))) stride.reset();
  if (stride == type.stride) return type;
  if (type.stride && type.stride_tries > 0) --type.stride_tries;
  type.stride = type.stride_tries > 0 ? stride : std::nullopt;
  return type;
}

}  // namespace

bool CarryType::is_alike(const CarryType& other) const {
  return std::tie(kind, is_optional, is_flag, from_data, like, stride) ==
         std::tie(other.kind, other.is_optional, other.is_flag, other.from_data, other.like, other.stride);
}

std::optional<CarryType> carry_type(Builder& builder, const Leaf& initial, const Leaf& later) {
  const Leaf& model = initial.kind == Kind::Missing ? later : initial;
  if (model.kind == Kind::Missing) return std::nullopt;
  CarryType type{.kind = model.kind, .is_optional = initial.presence != kPresent, .like = model.tensor()};
  if (type.like && !initial.tensor() &&
      !builder.state().visible(builder.describe(*type.like).shape, outside_of_body(builder))) {
    return std::nullopt;
  }
  if (type.kind == Kind::Integer) {
    type.from_data = builder.from_data(initial.integer);
    type.is_flag = is_flag(initial.integer) && (model.is_bool || later.is_bool);
    if (type.is_flag) type.stride_tries = 0;
  }
  return type;
}

std::optional<CarryType> promoted_carry_type(Builder& builder, const Leaf& initial, const Leaf& later) {
  if (!initial.is_number() || initial.kind == later.kind) return carry_type(builder, initial, later);
  const bool fills = later.tensor() && can_fill(builder, *later.handle, initial) &&
                     builder.describe(*later.handle).nibble == Nibble::None;
  if (initial.presence != kPresent || (!fills && later.kind != Kind::Float)) return std::nullopt;
  return carry_type(builder, Leaf(), later);
}

std::optional<CarryType> widened(Builder& builder, CarryType type, const Leaf& current, const Leaf& next,
                                 bool exactly) {
  type.is_optional = type.is_optional || next.presence != kPresent;
  if (next.kind == Kind::Missing) {
    type.stride.reset();
    return type;
  }
  if (type.kind == Kind::Float && next.is_number()) return type;
  if (type.kind == Kind::Integer && next.kind == Kind::Float && !exactly) {
    return CarryType{.kind = Kind::Float, .is_optional = type.is_optional};
  }
  if (type.kind != next.kind) return std::nullopt;
  if (type.kind == Kind::Integer) return widened_integer(builder, std::move(type), current, next);

  const std::optional<std::int64_t> fits = same_type(builder, *type.like, *next.handle).constant();
  if (fits == 0 || (!fits && exactly)) return std::nullopt;
  type.is_optional = type.is_optional || !fits;
  return type;
}

std::optional<CarryType> recalled(Builder& builder, const Leaf& initial, CarryType earlier) {
  BuilderState& state = builder.state();
  earlier.is_optional = earlier.is_optional || initial.presence != kPresent;
  if (initial.tensor()) earlier.like = initial.handle;
  if (earlier.like && !state.visible(builder.describe(*earlier.like).shape, state.scopes.current()))
    return std::nullopt;
  earlier.is_flag = earlier.is_flag && is_flag(initial.integer);
  earlier.from_data = earlier.from_data || builder.from_data(initial.integer);
  const bool may_retry = earlier.stride || earlier.stride_tries > 0;
  return with_stride(builder, earlier, earlier.stride, may_retry);
}

CarryType with_stride(Builder& builder, CarryType type, const std::optional<Sym>& stride, bool may_retry) {
  BuilderState& state = builder.state();
  const bool may_have_one = type.kind == Kind::Integer && !type.is_optional && !type.is_flag;
  type.stride = may_have_one && stride && state.visible(*stride, state.scopes.current()) ? stride : std::nullopt;
  type.stride_tries = may_retry && !type.is_flag ? CarryType().stride_tries : 0;
  return type;
}

}  // namespace tw
