// Which dims of a shape merge or split into which dims of its reshape.
#pragma once

#include <vector>

#include "ir/sym.h"

namespace tw::ops {

/// Neighbouring dims of the source that hold the same elements as neighbouring dims of the result.
struct Group {
  std::vector<int> from, to;
};

/// Dims of size 1 are left out, except for pairs that lead both shapes.
std::vector<Group> groups_of(const Shape& source, const Shape& shape);

Shape pick(const Shape& values, const std::vector<int>& dims);
Sym product_of(const Shape& values, const std::vector<int>& dims);

/// The row-major position, in the result's `dims`, of the group's part of `index`.
Sym position_in(const Group& group, const Shape& dims, const std::vector<Sym>& index);

/// The position in `source` of the element at `index` in `shape`, where each group is in row-major order on both sides.
std::vector<Sym> index_by_groups(const std::vector<Group>& groups, const Shape& source, const Shape& shape,
                                 const std::vector<Sym>& index);

}  // namespace tw::ops
