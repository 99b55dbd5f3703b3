#include "passes/tile/split_reductions.h"

#include <bit>

#include "passes/analysis/addressing.h"
#include "passes/common/editing.h"

namespace tw {
namespace {

/// Enough parts to keep any machine busy, and few enough that their results stay small.
constexpr std::int64_t kMostParts = 64;
constexpr std::int64_t kFewResults = 4;
constexpr std::int64_t kShortestPart = 128;

void split(Program& program, Op block, const Machine& machine, Region& out) {
  const Domain domain = block.as<Domain>();
  const Op sink = sink_of(block);
  const int cut = std::countr_zero(domain.reduction_axes);
  const Sym& length = domain.extents[cut];

  Shape slice = domain.extents;
  slice[cut] = 1;
  Sym shortest = ceil_div(machine.parallel_work / 2, max(product(slice), 1));
  if (std::popcount(domain.reduction_axes) == 1) shortest = max(shortest, kShortestPart);
  const Sym part_length =
      name_value(out, "part_length", max(ceil_div(length, kMostParts), max(shortest, 1)), block.where);

  // The partial results keep the block's axes, so that the second block can keep the first's index.
  Shape partial_shape = domain.extents;
  Index partial_index = identity_index(partial_shape.size());
  for (std::size_t axis = 0; axis < partial_shape.size(); ++axis) {
    if (domain.reduces(axis)) std::tie(partial_shape[axis], partial_index[axis]) = std::pair(1, 0);
  }
  partial_shape[cut] = name_value(out, "parts", max(ceil_div(length, part_length), 0), block.where);
  const DType value_type = program[sink.inputs[0]].dtype;
  const DType partial_type = is_float(value_type) ? compute_type(value_type) : value_type;
  const TensorId partial = declare(program, out, partial_type, partial_shape, block.where);

  Op loop = make_independent_loop("part", partial_shape[cut], block.where);
  const Sym part = loop.as<Loop>().index;
  narrow_block(block, cut, part * part_length, clamp(length - part * part_length, 0, part_length));
  partial_index[cut] = part;
  block.regions[0].back().target = partial;
  block.regions[0].back().as<Access>().index = partial_index;
  loop.regions[0].push_back(std::move(block));
  out.push_back(std::move(loop));

  Region body;
  partial_index[cut] = Sym::axis(cut);
  const Op load{
      .code = OpCode::Load, .inputs = {partial}, .attributes = Access{.index = partial_index}, .where = sink.where};
  const TensorId value = append(program, body, load, partial_type);
  body.emplace_back(sink).inputs = {value};
  out.push_back({.code = OpCode::Block,
                 .attributes = Domain{partial_shape, domain.reduction_axes},
                 .regions = {std::move(body)},
                 .where = sink.where});
}

void split_in(Program& program, Region& region, const Machine& machine) {
  Region out;
  for (Op& op : region) {
    // An independent loop already has work to share out.
    if (op.code == OpCode::If || (op.code == OpCode::For && !op.as<Loop>().independent)) {
      for (Region& inner : op.regions) split_in(program, inner, machine);
    }
    if (is_long_reduction(program, op, machine)) {
      split(program, std::move(op), machine, out);
    } else {
      out.push_back(std::move(op));
    }
  }
  region = std::move(out);
}

}  // namespace

bool is_long_reduction(const Program& program, const Op& block, const Machine& machine) {
  if (block.code != OpCode::Block || sink_of(block).code != OpCode::ReduceInto) return false;
  const auto& domain = block.as<Domain>();
  if (domain.forced(std::countr_zero(domain.reduction_axes)) == Domain::kWhole) return false;
  const int along = vector_axis(program, block);
  Sym results = 1;
  for (int axis = 0; axis < std::ssize(domain.extents); ++axis) {
    if (!domain.reduces(axis) && axis != along) results = results * domain.extents[axis];
  }
  return provably_le(results, kFewResults) && !provably_le(product(domain.extents), 2 * machine.parallel_work) &&
         (std::popcount(domain.reduction_axes) > 1 ||
          !provably_le(domain.extents[std::countr_zero(domain.reduction_axes)], kShortestPart));
}

void split_reductions(Program& program, const Machine& machine) { split_in(program, program.body, machine); }

}  // namespace tw
