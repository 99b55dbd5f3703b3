#include "targets/cpu/prefetching.h"

#include <algorithm>
#include <bit>

#include "ir/walk.h"
#include "passes/analysis/addressing.h"
#include "passes/analysis/matmuls.h"

namespace tw::cpu {
namespace {

constexpr std::size_t kMostStreams = 4;

/// Whether the blocks' points correspond, though they may end at different edges.
bool has_like_domain(const Op& a, const Op& b) {
  return std::ranges::equal(a.as<Domain>().extents, b.as<Domain>().extents, [](const Sym& first, const Sym& second) {
    return first == second || (bounds(first).high && bounds(first).high == bounds(second).high);
  });
}

/// Whether each iteration computes a panel of a matmul's operand, whose short rows are too many for the hardware.
bool stages_panels(const Op& loop) {
  const Region& body = loop.regions[0];
  return std::ranges::any_of(body, is_matmul) && std::ranges::any_of(body, [](const Op& op) {
           return op.code == OpCode::Block && op.as<Domain>().forced(0) == Domain::kWhole;
         });
}

void plan_for_loop(const Program& program, const Op& loop, Prefetches& planned) {
  const bool takes_tiles = loop.as<Loop>().independent || loop.as<Loop>().origin == Loop::Origin::Tiling;
  if (!takes_tiles && !stages_panels(loop)) return;
  std::vector<const Op*> blocks;
  for (const Op& op : loop.regions[0]) {
    if (op.code == OpCode::Block && !has_engine(op) && vector_axis(program, op) >= 0) blocks.push_back(&op);
  }
  if (blocks.size() < (stages_panels(loop) ? 1U : 2U)) return;
  const auto weight = [](const Op* block) { return std::pair(block->as<Domain>().extents.size(), point_cost(*block)); };
  const Op* host = *std::ranges::max_element(blocks, {}, weight);
  // A window's taps would each ask for the same lines again. Sums that take a loop's tiles in order have none.
  const auto& domain = host->as<Domain>();
  const bool sums_tiles =
      !loop.as<Loop>().independent && domain.forced(std::countr_zero(domain.reduction_axes)) == Domain::kWhole;
  if (std::popcount(domain.reduction_axes) > 1 && !domain.reduces(vector_axis(program, *host)) && !sums_tiles) return;
  const Sym& index = loop.as<Loop>().index;
  const Sym lane = Sym::axis(vector_axis(program, *host));
  std::vector<TensorId> seen;
  for (const Op* block : blocks) {
    for (const Op& op : block->regions[0]) {
      if ((op.code != OpCode::Load && op.code != OpCode::Store) || op.inputs.size() != 1) continue;
      const TensorId tensor = op.code == OpCode::Load ? op.inputs[0] : op.target;
      const Sym position = address(program, op);
      const bool streams =
          std::ranges::count(program.parameters, tensor, &Parameter::tensor) > 0 && mentions(position, index) &&
          (slope(position, lane) == Sym(1) ||
           (stages_panels(loop) && creeps(position, lane) && slope_in_vector(position, lane) != Sym(0)));
      if (!streams || std::ranges::count(seen, tensor) > 0 || !has_like_domain(*block, *host)) continue;
      seen.push_back(tensor);
      const auto defines = [&](const Op& scalar) {
        return std::ranges::any_of(defined_symbols(scalar),
                                   [&](const Sym& symbol) { return mentions(position, symbol); });
      };
      if (std::ranges::any_of(loop.regions[0], defines) || planned[host].size() == kMostStreams) continue;
      planned[host].push_back({tensor, block <= host ? substitute(position, {{index.id(), index + 1}}) : position});
    }
  }
}

}  // namespace

Prefetches plan_prefetches(const Program& program) {
  Prefetches planned;
  walk(program.body, [&](const Op& op) {
    if (op.code == OpCode::For) plan_for_loop(program, op, planned);
  });
  return planned;
}

}  // namespace tw::cpu
