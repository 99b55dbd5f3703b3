#include "passes/analysis/tile_lengths.h"

#include <algorithm>
#include <bit>

#include "passes/analysis/addressing.h"
#include "passes/analysis/matmuls.h"

namespace tw {
namespace {

Sym at_most(const Sym& value) {
  // An outer tile's length may be far below its bound, when its rows are long.
  for (const Sym& operand : value.kind() == Sym::Kind::Min ? value.operands() : std::span<const Sym>()) {
    if (operand.is_symbol() && operand.lower() == Sym(1) && operand.upper() &&
        operand.upper()->constant() == bounds(value).high)
      return operand;
  }
  const std::optional<std::int64_t> high = bounds(value).high;
  return high && *high < (1 << 20) ? Sym(*high) : value;
}

/// Whether the block reduces small windows that slide along its other axes. They share most of their elements, so a
/// tile touches little more than it makes.
bool reduces_windows(const Op& block) {
  constexpr std::int64_t kLargestWindow = 128;
  const auto& domain = block.as<Domain>();
  Sym window = 1;
  for (int axis = 0; axis < std::ssize(domain.extents); ++axis) {
    if (domain.reduces(axis)) window = window * domain.extents[axis];
  }
  const auto slides = [&](const Sym& index) { return (index.axes() & domain.reduction_axes) != 0 && !index.is_axis(); };
  return !has_engine(block) && std::popcount(domain.reduction_axes) > 1 && provably_le(window, kLargestWindow) &&
         std::ranges::any_of(block.regions[0], [&](const Op& op) {
           return op.code == OpCode::Load && std::ranges::any_of(op.as<Access>().index, slides);
         });
}

TileLength cached_length(const Program& program, const Machine& machine, std::span<const TileRow> rows,
                         const Sym& total, TileLevel level) {
  const std::int64_t budget = machine.tile_elements * (rows.size() == 1 ? machine.lone_tile_factor : 1);
  Sym row_size = 1;
  std::int64_t granule = 1;
  const TileRow* widest = rows.data();
  for (const TileRow& row : rows) {
    Sym size = 1;
    unsigned shared = reduces_windows(row.item.op) ? row.item.op.as<Domain>().reduction_axes : 0;
    // An outer tile is one position long, unless all that is in it fits the budget.
    if (level == TileLevel::Sums) shared |= row.item.tiled;
    for (int axis = 0; axis < std::ssize(row.extents()); ++axis) {
      if (axis != row.axis && (shared & Sym::axis(axis).axes()) == 0) size = size * at_most(row.extents()[axis]);
    }
    if (!provably_le(size, row_size)) widest = &row;
    row_size = max(row_size, size);
  }
  const Op& block = widest->item.op;
  const int along = has_engine(block) ? -1 : vector_axis(program, block);
  const int across = transposed_axis(program, block, along);
  if (widest->axis == across || (widest->axis == along && across >= 0)) {
    granule = 64;  // Whole cache lines on both sides of a transpose.
  } else if (widest->axis == along) {
    granule = 1024;  // Runs long enough for the prefetcher.
  }
  if (granule > 1 && provably_le(total * row_size, budget)) return {max(total, 1)};
  Sym most = max(floor_div(budget / granule, row_size), 1) * granule;
  if (granule == 1 && rows.size() > 1 && machine.most_tile_rows < budget) most = min(most, machine.most_tile_rows);
  return {most, granule == 1 && most.constant() && total.constant()};
}

/// The same, with a bound that the prover can see, so that the sums of a few rows are kept in registers.
TileLength summed_length(const Program& program, const Machine& machine, std::span<const TileRow> rows,
                         const Sym& total) {
  TileLength length = cached_length(program, machine, rows, total, TileLevel::Sums);
  for (const TileRow& row : rows) {
    if (!row.item.op.as<Domain>().reduces(row.axis) || length.most.constant()) continue;
    std::int64_t most = machine.tile_elements;
    for (int axis = 0; axis < std::ssize(row.extents()); ++axis) {
      if (axis != row.axis) most /= std::max<std::int64_t>(row.extents()[axis].constant().value_or(1), 1);
    }
    length.most = min(length.most, std::max<std::int64_t>(most, 1));
  }
  return length;
}

/// Each tile packs the right operand again. That is cheap while it is small enough to stay in the cache.
Sym rows_length(const Machine& machine, const TileRow& row, const MatmulOperands& matmul) {
  constexpr std::int64_t kElementsForEachRow = 2048;
  const Shape& extents = row.extents();
  const Sym right = at_most(extents[matmul.columns]) * at_most(extents[matmul.k]);
  Sym most = clamp(floor_div(right, kElementsForEachRow), machine.fewest_matmul_rows, machine.most_matmul_rows);
  return row.axis == matmul.more_rows ? max(floor_div(most, max(at_most(extents[matmul.rows]), 1)), 1) : most;
}

/// A few rows stream their operand, which wants long runs.
Sym columns_length(const Machine& machine, const TileRow& row, const MatmulOperands& matmul) {
  constexpr std::int64_t kPanelColumns = 256;
  Sym rows = 1;
  for (int axis = 0; axis <= matmul.rows; ++axis) rows = rows * row.extents()[axis];
  return max(floor_div(machine.matmul_tile_elements / kPanelColumns, max(rows, 1)), 1) * kPanelColumns;
}

}  // namespace

TileLength tile_length(const Program& program, const Machine& machine, std::span<const TileRow> rows, const Sym& total,
                       TileLevel level) {
  for (const TileRow& row : rows) {
    const std::int64_t forced = row.item.op.as<Domain>().forced(row.axis);
    if (forced > 0 && (level == TileLevel::Vectors || is_matmul(row.item.op))) return {forced};
  }
  if (level == TileLevel::Sums) return summed_length(program, machine, rows, total);
  if (level == TileLevel::Batches || level == TileLevel::Vectors)
    return cached_length(program, machine, rows, total, level);
  Sym length = 1;
  for (const TileRow& row : rows) {
    if (!is_matmul(row.item.op)) continue;
    const MatmulOperands matmul(program, row.item.op);
    length = max(length,
                 level == TileLevel::Rows ? rows_length(machine, row, matmul) : columns_length(machine, row, matmul));
  }
  // A last tile of a few rows would cost a whole pass over the right operand.
  return {length, level == TileLevel::Rows};
}

}  // namespace tw
