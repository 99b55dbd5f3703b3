#include "targets/cuda/graph/epilogues.h"

#include <algorithm>

#include "passes/analysis/addressing.h"
#include "passes/analysis/dependence.h"
#include "passes/analysis/matmuls.h"

namespace tw::cuda {
namespace {

/// A block has no axis for a dim of size 1.
std::optional<std::vector<int>> matching_axes(const Op& matmul, const Op& block, const Op& load) {
  const Shape& sides = matmul.as<Domain>().extents;
  const std::vector<Sym>& written = sink_of(matmul).as<Access>().index;
  const std::vector<Sym>& read = load.as<Access>().index;
  std::vector<int> axes;
  Shape extents;
  unsigned covered = 0;
  for (std::size_t dim = 0; dim < read.size(); ++dim) {
    if (written[dim] == 0 && read[dim] == 0) continue;
    if (!written[dim].is_axis()) return std::nullopt;
    const auto axis = static_cast<int>(written[dim].id());
    covered |= written[dim].axes();
    if (sides[axis] == 1 && read[dim] == 0) continue;
    if (read[dim] != Sym::axis(static_cast<int>(axes.size()))) return std::nullopt;
    axes.push_back(axis);
    extents.push_back(sides[axis]);
  }
  const bool is_whole = covered + 1 == 1U << (sides.size() - 1);
  return is_whole && extents == block.as<Domain>().extents ? std::optional(axes) : std::nullopt;
}

}  // namespace

std::optional<Epilogue> match_epilogue(const Op& matmul, const Op& block) {
  const Region& body = block.regions[0];
  const auto load = std::ranges::find_if(
      body, [&](const Op& op) { return op.code == OpCode::Load && op.inputs[0] == sink_of(matmul).target; });
  if (load == body.end() || load->inputs.size() != 1) return std::nullopt;
  const std::optional<std::vector<int>> axes = matching_axes(matmul, block, *load);
  return axes ? std::optional(Epilogue{&*load, *axes}) : std::nullopt;
}

std::optional<std::ptrdiff_t> find_epilogue(const Program& program, std::span<const int> uses, const Region& region,
                                            std::ptrdiff_t position) {
  const Op& matmul = region[position];
  if (!is_matmul(matmul)) return std::nullopt;
  const Op& sink = sink_of(matmul);
  if (sink.as<Access>().adds != 0 || uses[number(sink.target)] != 2 ||
      std::ranges::count(region, sink.target, &Op::result) == 0)
    return std::nullopt;
  const auto block = std::find_if(region.begin() + position + 1, region.end(), [](const Op& op) {
    return op.code != OpCode::Declare && op.code != OpCode::Let && op.code != OpCode::Check;
  });
  if (block == region.end() || block->code != OpCode::Block) return std::nullopt;

  const Region& body = block->regions[0];
  const unsigned every_axis = (1U << block->as<Domain>().extents.size()) - 1;
  const auto is_pointwise = [&](const Op& op) {
    if (op.result != TensorId::None) return true;
    return op.code == OpCode::Store && op.inputs.size() == 1 && !program[op.target].shape.empty() &&
           address(program, op).axes() == every_axis;
  };
  if (!match_epilogue(matmul, *block) || !std::ranges::all_of(body, is_pointwise)) return std::nullopt;
  std::vector<Footprint> operands = footprints(program, matmul);
  std::erase_if(operands, [](const Footprint& access) { return access.writes(); });
  if (conflict(program, operands, footprints(program, *block))) return std::nullopt;
  return block - region.begin();
}

}  // namespace tw::cuda
