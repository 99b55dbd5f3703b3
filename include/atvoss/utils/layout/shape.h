#pragma once

#include "tilewright/expression.h"

namespace Atvoss {

/// As a tile's width: the last dim of the first argument, whatever that is in each call.
inline constexpr int LAST_DIM = tilewright::expression::kLastDim;

/// A tile: its width, or its rows and its width.
template <int... dims>
class Shape {
  static_assert(sizeof...(dims) == 1 || sizeof...(dims) == 2, "a Shape has one or two extents");
  static constexpr int kDims[] = {1, 1, dims...};

 public:
  static constexpr int kRows = kDims[sizeof...(dims)];
  static constexpr int kWidth = kDims[sizeof...(dims) + 1];
  static_assert(kRows > 0 && (kWidth > 0 || kWidth == LAST_DIM),
                "a Shape's extents are positive, but its width may be Atvoss::LAST_DIM");
};

}  // namespace Atvoss
