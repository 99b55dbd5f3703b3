// Makes one value out of the two that a name can have after a loop or branch.
#pragma once

#include <cstdint>
#include <variant>

#include "builder/leaf.h"

namespace tw {

/// Why no run-time value can be either of two leaves.
enum class Mismatch : std::uint8_t {
  Types,
  LocalShape,  ///< A tensor's shape depends on a value from inside the construct.
};

/// Call it after the construct has closed. `first` is the value at the end of the `if` side or of the loop's body, and
/// `second` that at the end of the `else` side or before the loop. At most one is missing.
///
/// An integer and a float give a float. Beside a tensor, a number stands for a tensor full of it, as in `total = 0`
/// before a loop. With `first_wins`, a second that does not fit a first tensor is undefined rather than a mismatch.
std::variant<Leaf, Mismatch> merge(Builder& builder, int construct, const Leaf& first, const Leaf& second,
                                   bool first_wins);

}  // namespace tw
