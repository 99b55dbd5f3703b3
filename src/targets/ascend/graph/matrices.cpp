#include "targets/ascend/graph/matrices.h"

#include <algorithm>

#include "passes/analysis/addressing.h"
#include "passes/analysis/matmuls.h"
#include "support/text.h"

namespace tw::ascend {
namespace {

using Lengths = std::array<std::int64_t, 2>;

/// Makes tiles smaller until each buffer holds them.
class Fitter {
 public:
  Fitter(CubeTiles& tiles, std::int64_t unit, const Chip& chip) : tiles_(tiles), unit_(unit), chip_(chip) {}

  /// Whether they had to shrink.
  bool shrink(Memory memory, std::string_view what, std::int64_t bytes, Lengths& one, Lengths& other, int level) {
    const std::int64_t capacity = chip_.family->usable(memory);
    if (bytes <= capacity) return false;
    if (tiles_.obstacle.empty()) {
      tiles_.obstacle = cat(what, " would take ", bytes, " bytes of ", tl::npu::kMemoryNames[static_cast<int>(memory)],
                            ", which has ", capacity);
    }
    Lengths& longer = one[level] >= other[level] ? one : other;
    longer[level] = round_up(longer[level] / 2, unit_);
    longer[0] = std::min(longer[0], longer[1]);
    longer[1] -= longer[1] % longer[0];
    return true;
  }

 private:
  CubeTiles& tiles_;
  std::int64_t unit_;
  const Chip& chip_;
};

}  // namespace

std::optional<Sym> stride_along(const Sym& address, int axis) {
  std::optional<Sym> step = slope(address, Sym::axis(axis));
  return step && step->axes() == 0 ? step : std::nullopt;
}

bool runs_lie_apart(const Tensor& tensor, std::span<const Sym> index, int along, int down) {
  if (!std::ranges::all_of(tensor.strides, [](const Sym& stride) { return provably_le(1, stride); })) return false;
  bool advances = false;
  for (const Sym& position : index) {
    const std::optional<Sym> step = stride_along(position, down);
    if (!step || !provably_le(0, *step)) return false;
    advances |= provably_le(1, *step) && !mentions(position, Sym::axis(along));
  }
  return advances;
}

bool moves_in_runs(const Program& program, const Op& access, const Shape& extents, int along, int down) {
  const Sym offset = address(program, access);
  const std::optional<Sym> step = stride_along(offset, along);
  const std::optional<Sym> pitch = stride_along(offset, down);
  if (!step || !pitch || (*step != 1 && !provably_le(extents[along], 1))) return false;
  const Tensor& tensor = program[access.code == OpCode::Load ? access.inputs[0] : access.target];
  return provably_le(extents[down], 1) || provably_le(extents[along], *pitch) ||
         runs_lie_apart(tensor, access.as<Access>().index, along, down);
}

CubeTiles cube_tiles(const Program& program, const Op& block, const Chip& chip) {
  constexpr std::int64_t kLongest = 2048;
  const MatmulOperands matmul(program, block);
  const Tensor& left = program[matmul.left->inputs[0]];
  const std::int64_t size = info(left.dtype).bytes;
  // A whole number of boxes, whichever way an operand lies.
  const std::int64_t unit = size == 1 ? 32 : 16;
  // By default two of each operand's tiles fit, and a row in L1 is a granule of global memory.
  CubeTiles tiles{{128, 128}, {128 / size, 512 / size}, {256, 256}};
  if (block.hints && !block.hints->matrix.lengths.empty()) {
    const std::vector<std::int64_t>& hint = block.hints->matrix.lengths;
    tiles = {{hint[0], hint[1]}, {hint[2], hint[3]}, {hint[4], hint[5]}};
  } else if (provably_le(block.as<Domain>().extents[matmul.columns], 128)) {
    tiles.k[1] *= 2;  // Narrow tiles leave room to load further ahead.
  }
  for (const auto& [lengths, axis] : {std::pair(&tiles.rows, matmul.rows), std::pair(&tiles.k, matmul.k),
                                      std::pair(&tiles.columns, matmul.columns)}) {
    auto& [inner, outer] = *lengths;
    if (inner % unit != 0 || outer % inner != 0) {
      tiles.obstacle = cat("inner sizes must be multiples of ", unit, ", and outer sizes multiples of those");
    }
    const std::int64_t most =
        std::clamp<std::int64_t>(bounds(block.as<Domain>().extents[axis]).high.value_or(kLongest), 1, kLongest);
    inner = round_up(std::min(inner, most), unit);
    outer = round_up(std::min(outer, most), inner);
  }
  auto& [rows, k, columns, obstacle] = tiles;
  const auto tile_of = [&](const Op* operand) {
    const std::string& name = program[operand == nullptr ? sink_of(block).target : operand->inputs[0]].name;
    return name.empty() ? std::string("a tile") : cat("a tile of '", name, '\'');
  };
  Fitter fitter(tiles, unit, chip);
  while (fitter.shrink(Memory::Acc, tile_of(nullptr), rows[1] * columns[1] * 4, rows, columns, 1) ||
         fitter.shrink(Memory::Left, tile_of(matmul.left), rows[0] * k[0] * size, k, rows, 0) ||
         fitter.shrink(Memory::Right, tile_of(matmul.right), k[0] * columns[0] * size, k, columns, 0) ||
         fitter.shrink(Memory::Mat, "the tiles of both operands", (rows[1] + columns[1]) * k[1] * size, k,
                       rows[1] > columns[1] ? rows : columns, 1)) {
  }
  return tiles;
}

}  // namespace tw::ascend
