#include "passes/block/fuse.h"

#include <algorithm>
#include <map>
#include <utility>

#include "passes/analysis/addressing.h"
#include "passes/analysis/dependence.h"
#include "passes/analysis/op_key.h"
#include "passes/common/editing.h"
#include "passes/common/remove_dead_code.h"

namespace tw {
namespace {

/// A longer body runs out of registers, and slows the C++ compiler down.
constexpr std::size_t kLongestBody = 64;

bool is_fusible(const Op& block) {
  return block.code == OpCode::Block && std::ranges::all_of(block.regions[0], [](const Op& op) {
           if (op.code == OpCode::Store) return op.inputs.size() == 1;
           return op.code == OpCode::ReduceInto || (op.target == TensorId::None && op.code != OpCode::CheckEach);
         });
}

bool can_fuse(const Program& program, const Op& first, const Op& second) {
  if (!is_fusible(first) || !is_fusible(second)) return false;
  const auto& a = first.as<Domain>();
  const auto& b = second.as<Domain>();
  if (a.extents != b.extents ||
      (a.reduction_axes != 0 && b.reduction_axes != 0 && a.reduction_axes != b.reduction_axes))
    return false;
  if (first.regions[0].size() + second.regions[0].size() > kLongestBody) return false;
  bool related = false;
  for (const Footprint& earlier : footprints(program, first)) {
    for (const Footprint& later : footprints(program, second)) {
      const bool same = same_element_at_each_point(earlier, later);
      if (!same && conflict(program, std::span(&earlier, 1), std::span(&later, 1))) return false;
      related |= same;
    }
  }
  // Unrelated blocks save nothing together, and may prefer different vector axes.
  return related;
}

/// Appends the second block's body to the first's, without the loads and arithmetic that it would repeat.
void merge(Program& program, Op& first, Op second) {
  Domain& domain = first.as<Domain>();
  domain.reduction_axes |= second.as<Domain>().reduction_axes;
  if (domain.forced_tile.empty()) domain.forced_tile = second.as<Domain>().forced_tile;
  Region ops = std::exchange(first.regions[0], {});
  std::ranges::move(second.regions[0], std::back_inserter(ops));
  Rebinder rebinder(program);
  std::map<OpKey, TensorId> computed;
  std::map<MemoryId, std::map<std::pair<TensorId, Index>, TensorId>> contents;
  for (Op& op : ops) {
    rebinder.apply(op);
    TensorId known = op.result;
    if (op.target != TensorId::None) {
      auto& memory = contents[memory_of(program, op.target)];
      const Footprint written{op.target, op.code, op.as<Access>().index, domain.extents};
      std::erase_if(memory, [&](const auto& entry) {
        return may_overlap(program, written, {entry.first.first, OpCode::Load, entry.first.second, domain.extents});
      });
      const bool plain = op.code == OpCode::Store && op.as<Access>().combiner == Combiner::None;
      if (plain && program[op.target].dtype == program[op.inputs[0]].dtype)
        memory[{op.target, op.as<Access>().index}] = op.inputs[0];
    } else if (op.code != OpCode::Load) {
      known = computed.try_emplace(key_of(program, op), op.result).first->second;
    } else if (op.inputs.size() == 1) {
      known = contents[memory_of(program, op.inputs[0])]
                  .try_emplace({op.inputs[0], op.as<Access>().index}, op.result)
                  .first->second;
    }
    if (known == op.result) {
      first.regions[0].push_back(std::move(op));
    } else {
      rebinder.replace(op.result, known);
    }
  }
}

/// The latest open block that `block` can join, passing those after it.
Op* find_partner(const Program& program, Region& open, const Op& block) {
  for (auto earlier = open.rbegin(); earlier != open.rend(); ++earlier) {
    if (can_fuse(program, *earlier, block)) return &*earlier;
    if (!is_fusible(*earlier) || conflict(program, footprints(program, *earlier), footprints(program, block))) break;
  }
  return nullptr;
}

void fuse_in(Program& program, Region& region) {
  constexpr std::size_t kMostOpen = 3;
  Region out;
  Region open;  // Scalar ops that read no memory move ahead of these blocks.
  const auto close_all_but = [&](std::size_t kept) {
    for (; open.size() > kept; open.erase(open.begin())) out.push_back(std::move(open[0]));
  };
  for (Op& op : region) {
    if (op.code != OpCode::Block) {
      const bool can_fail =
          std::ranges::any_of(open, [](const Op& block) { return sink_of(block).code == OpCode::CheckEach; });
      const bool moves_ahead =
          op.code == OpCode::Declare || op.code == OpCode::Let || (op.code == OpCode::Check && !can_fail);
      if (!moves_ahead) close_all_but(0);
      out.push_back(std::move(op));
    } else if (Op* partner = is_fusible(op) ? find_partner(program, open, op) : nullptr) {
      merge(program, *partner, std::move(op));
    } else {
      close_all_but(kMostOpen - 1);
      open.push_back(std::move(op));
    }
  }
  close_all_but(0);
  region = std::move(out);
}

}  // namespace

void fuse(Program& program) {
  for_each_region(program.body, [&](Region& region) { fuse_in(program, region); });
  remove_dead_code(program);
}

}  // namespace tw
