// How a block walks memory. Tiling and the targets must agree on it.
#pragma once

#include "ir/program.h"
#include "passes/analysis/lane_offsets.h"

namespace tw {

/// The offset of an element from the tensor's first, in elements.
Sym address(const Tensor& tensor, std::span<const Sym> index);
/// Of a load, store or reduction, without its indirect part.
Sym address(const Program& program, const Op& access);

/// The dims of an index that mention the axis, a bit for each.
unsigned dims_along(std::span<const Sym> index, int axis);
/// The row-major position among just those dims of a shape.
Sym position_in(const Shape& shape, std::span<const Sym> index, unsigned dims);

/// The op that ends a block, and says what kind it is.
inline const Op& sink_of(const Op& block) { return block.regions[0].back(); }

/// A store that replaces the element at an index that comes from no tensor.
inline bool is_plain_store(const Op& op) {
  return op.code == OpCode::Store && op.inputs.size() == 1 && op.as<Access>().combiner == Combiner::None;
}

/// Whether the op is a block that only moves elements from one tensor to another of the same dtype.
bool is_copy(const Program& program, const Op& op);

/// Whether the index takes each point of a box to the same place in a tensor.
bool is_leading_corner(std::span<const Sym> index, const Shape& box);
/// Whether a Load or a Store outside a block reads or replaces all of its memory, in order.
bool covers_memory(const Program& program, const Op& access);

inline bool multiplies_matrices(const Op& block) {
  return sink_of(block).code == OpCode::MatmulInto || sink_of(block).code == OpCode::PackedMatmulInto;
}

/// Whether a library routine, and not a loop over lanes, runs the block's last axes.
inline bool has_engine(const Op& block) {
  return multiplies_matrices(block) || sink_of(block).code == OpCode::SortInto;
}

/// For each op of a block, the axes on which its value depends.
std::vector<unsigned> dependent_axes(const Region& body);

/// The axes on which the indirect indices of an access in that block depend.
unsigned indirect_axes(const Region& body, const Op& access);

/// A block's axes, from the outermost in memory, by its first load that moves evenly along them all. Or none.
std::vector<int> order_of_loads(const Program& program, const Region& body, const Shape& extents);

/// What an expression may come to, for choices that affect only speed.
std::int64_t typical_value(const Sym& value);

/// The cost of one point of a block.
int point_cost(const Op& block);

/// The axis along which a block is cheapest to run a vector at a time, or -1 if it has at most one point.
int vector_axis(const Program& program, const Op& block);

/// Another axis along which the block's loads are contiguous where they are not along `axis`, or -1.
int transposed_axis(const Program& program, const Op& block, int axis);

}  // namespace tw
