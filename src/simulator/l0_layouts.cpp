#include "simulator/l0_layouts.h"

#include "simulator/violation.h"

namespace tl::sim {
namespace {

using enum TileType;

bool is_in_l0(const TileView* tile) {
  return tile != nullptr && (tile->space == Left || tile->space == Right || tile->space == Acc);
}

/// The valid region in whole boxes. The depth of an FP32 left operand may be padded to 16, which is two boxes.
std::pair<std::int64_t, std::int64_t> packed(const TileView& tile, bool pads_depth = false) {
  const std::int64_t depth = kBlockBytes / info(tile.type).bytes;
  const std::int64_t left_depth = tile.type == Type::F32 && (pads_depth || tile.is_k_aligned) ? 16 : depth;
  return {round_up(tile.valid_rows, tile.space == Right ? depth : 16),
          round_up(tile.valid_columns, tile.space == Left ? left_depth : 16)};
}

std::pair<std::int64_t, std::int64_t> as_moved(const TileView& tile, bool is_transposed) {
  if (tile.compact == CompactMode::Null) return {tile.rows, tile.columns};
  return packed(tile, is_transposed);
}

}  // namespace

void L0Layouts::admit(const Instruction& instruction) {
  const TileView* const result = instruction.destination;
  const TileView* const source = instruction.sources[0];
  if (instruction.form != Form::Matmul) {
    if (is_in_l0(source)) require_layout(instruction, *source, as_moved(*source, false));
    if (is_in_l0(result)) written_[{result->space, result->address}] = as_moved(*result, lies_by_columns(*source));
    return;
  }
  const TileView right = corner(*instruction.sources[1], source->valid_columns, instruction.sources[1]->valid_columns);
  const Size sums = packed(corner(*result, source->valid_rows, right.valid_columns));
  require_layout(instruction, *source, packed(*source));
  require_layout(instruction, right, packed(right));
  if (is_in_l0(instruction.sources[2])) require_layout(instruction, *instruction.sources[2], sums);
  written_[{Acc, result->address}] = sums;
}

void L0Layouts::require_layout(const Instruction& instruction, const TileView& tile, Size taken) const {
  const auto found = written_.find({tile.space, tile.address});
  require(found != written_.end(), instruction.name, " reads a tile at byte ", tile.address, " of ", memory_name(tile),
          ", where none starts");
  const Size written = found->second;
  if (written == taken) return;
  const bool lacks_alignment = tile.space == Left && tile.compact != CompactMode::Null && written == packed(tile, true);
  violate(instruction.name, " takes a tile in ", memory_name(tile), " to be laid out as ", taken.first, " x ",
          taken.second, ", but it was written as ", written.first, " x ", written.second, ": ",
          lacks_alignment ? "an FP32 left operand from a transposed tile needs SetKAligned(true)"
                          : "a partly filled tile in L0 must be compact");
}

}  // namespace tl::sim
