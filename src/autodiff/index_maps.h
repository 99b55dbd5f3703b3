// What the transpose of an index map is, and which elements one can reach.
#pragma once

#include <functional>
#include <optional>

#include "passes/analysis/dependence.h"
#include "passes/common/editing.h"

namespace tw::autodiff {

/// How a view's gradient goes back to its source. It is first summed over the `repeated` axes.
struct Transpose {
  std::vector<int> repeated;
  /// If each element of the source is then read exactly once: where, over the source's axes.
  std::optional<Index> inverse;
  /// If an element may still be read several times: the shortest axis along which that happens.
  std::optional<int> overlapping;
};

/// For a view of that shape.
Transpose transpose_of(const Index& index, const Shape& shape, const Shape& source);

/// With 0 for each axis whose extent is 1.
Index without_unit_axes(const Index& index, const Shape& shape);

using SymbolFilter = std::function<bool(const Sym& symbol)>;

/// Bounds on a value that mention none of the symbols that `varies` accepts.
std::optional<Sym> least_value(const Sym& value, const SymbolFilter& varies);
std::optional<Sym> greatest_value(const Sym& value, const SymbolFilter& varies);

/// Inclusive.
struct Reach {
  Sym first;
  Sym last;
};

/// The positions that an access can have in one dim, if they are bounded.
std::optional<Reach> reach_of(const Footprint& access, int dim, const SymbolFilter& varies);

/// Whether a view of that shape provably reads only the leading `corner` of its source.
bool stays_within(const Index& index, const Shape& shape, const Shape& corner);

/// Accepts the symbols that some ops define.
SymbolFilter defined_in(std::span<const Op> ops);

/// The stores to one tensor among some ops, nested ones included.
std::vector<Footprint> stores_to(const Program& program, TensorId memory, std::span<const Op> ops);

/// Where the points of a box lie.
Index index_in(const Box& box);

}  // namespace tw::autodiff
