// How a loop carries a leaf from one iteration to the next. Recording the body may show that it needs a wider type.
#pragma once

#include <optional>

#include "builder/leaf.h"

namespace tw {

struct CarryType {
  Leaf::Kind kind = Leaf::Kind::Missing;
  bool is_optional = false;   ///< It may be missing at the start of an iteration.
  bool is_flag = false;       ///< The integer is always 0 or 1.
  bool from_data = false;     ///< See `Builder::from_data`.
  std::optional<Value> like;  ///< A tensor of its dtype and shape.
  /// The integer always grows by this. It is then an induction variable, which is computed from the loop's index and
  /// leaves the iterations independent.
  std::optional<Sym> stride;
  int stride_tries = 2;  ///< How many more times a stride may be taken from what the body did.

  /// Whether a body that was recorded for one suits the other.
  [[nodiscard]] bool is_alike(const CarryType& other) const;
};

/// The narrowest type for a leaf that starts as `initial` and may become `later`. Call it in the loop's body, or before
/// the loop if the two are the same.
std::optional<CarryType> carry_type(Builder& builder, const Leaf& initial, const Leaf& later);

/// The same, but a number may also become a float, or a tensor that starts full of it.
std::optional<CarryType> promoted_carry_type(Builder& builder, const Leaf& initial, const Leaf& later);

/// The type that also holds `next`, which the body made of `current`. With `exactly`, there is none where only peeling
/// the first iteration would keep its meaning.
std::optional<CarryType> widened(Builder& builder, CarryType type, const Leaf& current, const Leaf& next, bool exactly);

/// The type to start from, before a loop whose earlier recording ended with `earlier`.
std::optional<CarryType> recalled(Builder& builder, const Leaf& initial, CarryType earlier);

/// The type with a guess at its stride, which `widened` tests. Unless `may_retry`, no other stride is then tried.
CarryType with_stride(Builder& builder, CarryType type, const std::optional<Sym>& stride, bool may_retry);

}  // namespace tw
