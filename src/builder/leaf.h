// What a front end's name holds at the edge of a loop or branch: a leaf of its tree of tuples, lists and objects.
//
// A value may be missing on some paths. Its presence is then a run-time integer, and using it where that is not
// positive is a run-time error.
#pragma once

#include <cstdint>
#include <optional>

#include "builder/builder.h"
#include "builder/ops/operand.h"

namespace tw {

constexpr std::int64_t kPresent = 1;
constexpr std::int64_t kNone = 0;        ///< The front end's null, which it can test for.
constexpr std::int64_t kUndefined = -1;  ///< Even a test for null is an error.

struct Leaf {
  enum class Kind : std::uint8_t { Missing, Integer, Float, Tensor };

  Kind kind = Kind::Missing;
  Sym presence = kPresent;
  Sym integer;                  ///< 0 for any other kind.
  std::optional<Value> handle;  ///< Of a tensor, or of a float that is known only at run time.
  double real = 0;              ///< Of any other float.
  bool is_bool = false;         ///< The integer is a literal true or false.

  static Leaf of_integer(const Sym& value) { return {.kind = Kind::Integer, .integer = value}; }
  static Leaf of_handle(Builder& builder, Kind kind, Value handle);

  [[nodiscard]] bool is_number() const { return kind == Kind::Integer || kind == Kind::Float; }
  [[nodiscard]] std::optional<Value> tensor() const { return kind == Kind::Tensor ? handle : std::nullopt; }
};

/// Sets the presence of a leaf that nothing else holds yet.
Leaf with_presence(Builder& builder, Leaf leaf, const Sym& presence);

/// A number as a run-time float, whether or not it is present. A missing one is 0.
Value as_float(Builder& builder, const Leaf& leaf);

/// Of a number.
ops::Operand as_operand(const Leaf& leaf);

/// Whether the leaf is a number that a tensor like this can be filled with.
bool can_fill(const Builder& builder, Value tensor, const Leaf& leaf);

}  // namespace tw
