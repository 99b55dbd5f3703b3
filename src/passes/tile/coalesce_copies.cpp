#include "passes/tile/coalesce_copies.h"

#include <algorithm>

#include "ir/walk.h"
#include "passes/analysis/addressing.h"
#include "passes/analysis/dependence.h"
#include "passes/common/editing.h"
#include "passes/common/remove_dead_code.h"

namespace tw {
namespace {

struct Copy {
  TensorId from;
  TensorId to;
};

std::optional<Copy> as_copy(const Program& program, const Op& op) {
  if (!is_copy(program, op)) return std::nullopt;
  const std::vector<Footprint> touched = footprints(program, op);
  return touched[0].index == touched[1].index ? std::optional(Copy{touched[0].tensor, touched[1].tensor})
                                              : std::nullopt;
}

bool touches(const Program& program, const Op& op, TensorId tensor) {
  return std::ranges::count(footprints(program, op), tensor, &Footprint::tensor) > 0;
}

/// Whether a branch is done with the source by the time it writes the same element of the destination.
bool works_in_place(const Program& program, const Region& branch, Copy copy) {
  const auto first = std::ranges::find_if(branch, [&](const Op& op) { return touches(program, op, copy.to); });
  if (first == branch.end()) return true;
  if (std::any_of(first + 1, branch.end(), [&](const Op& op) { return touches(program, op, copy.from); })) return false;
  if (first->code != OpCode::Block) return !touches(program, *first, copy.from);
  const std::vector<Footprint> touched = footprints(program, *first);
  return std::ranges::all_of(touched, [&](Footprint access) {
    if (access.tensor != copy.from) return true;
    access.tensor = copy.to;
    return same_element_at_each_point(access, touched.back());
  });
}

/// Gives the source the memory of the destination, if that is new before the branch and the source is dead after it.
void coalesce(Program& program, Region& region, std::size_t choice, Copy copy) {
  const auto branch = region.begin() + static_cast<std::ptrdiff_t>(choice);
  const auto source = std::ranges::find(region.begin(), branch, copy.from, &Op::result);
  const auto destination = std::ranges::find(region.begin(), branch, copy.to, &Op::result);
  if (source == branch || destination == branch || source > destination) return;
  const Shape& small = program[copy.from].shape;
  const Shape& large = program[copy.to].shape;
  const auto holds = [](const Sym& inner, const Sym& outer) {
    return inner == outer || (outer.constant() && provably_le(inner, outer));
  };
  if (!std::ranges::equal(small, large, holds) ||
      std::any_of(destination, branch, [&](const Op& op) { return touches(program, op, copy.to); }) ||
      std::any_of(branch + 1, region.end(), [&](const Op& op) { return touches(program, op, copy.from); }) ||
      !std::ranges::all_of(branch->regions, [&](const Region& side) { return works_in_place(program, side, copy); })) {
    return;
  }
  std::iter_swap(source, destination);
  walk_mutable(region, [&](Op& op) {
    std::ranges::replace(op.inputs, copy.from, copy.to);
    if (op.target == copy.from) op.target = copy.to;
  });
  for (Region& side : branch->regions) {
    std::erase_if(side, [&](const Op& op) {
      const std::optional<Copy> left = as_copy(program, op);
      return left && left->from == left->to;
    });
  }
}

}  // namespace

void coalesce_copies(Program& program) {
  // Each try looks through the whole region, so a limit keeps compile time linear.
  constexpr int kMostTries = 32;
  for_each_region(program.body, [&](Region& region) {
    int tries = 0;
    for (std::size_t position = 0; position < region.size() && tries < kMostTries; ++position) {
      if (region[position].code != OpCode::If) continue;
      std::vector<Copy> copies;
      for (const Region& side : region[position].regions) {
        for (const Op& op : side) {
          if (const std::optional<Copy> copy = as_copy(program, op); copy && tries++ < kMostTries)
            copies.push_back(*copy);
        }
      }
      for (const Copy copy : copies) {
        if (copy.from != copy.to) coalesce(program, region, position, copy);
      }
    }
  });
  remove_dead_code(program);
}

}  // namespace tw
