#include "passes/tile/update_in_place.h"

#include <algorithm>
#include <ranges>

#include "ir/walk.h"
#include "passes/analysis/addressing.h"
#include "passes/analysis/dependence.h"
#include "passes/common/editing.h"
#include "passes/common/remove_dead_code.h"

namespace tw {
namespace {

/// The block that filled what `copy_back` reads from where it writes, if nothing has written there since.
Op* find_copy_out(const Program& program, std::span<Op> before, const Op& copy_back) {
  constexpr int kMostOpsPassed = 64;  // Keeps compile time linear.
  const std::vector<Footprint> back = footprints(program, copy_back);
  Shape whole = program[back[0].tensor].shape;
  std::erase(whole, Sym(1));
  for (Op& op : before | std::views::reverse | std::views::take(kMostOpsPassed)) {
    const std::vector<Footprint> touched = footprints(program, op);
    if (is_copy(program, op) && same_element_at_each_point(touched[0], back[1]) &&
        same_element_at_each_point(touched[1], back[0])) {
      return touched[1].extents == whole ? &op : nullptr;
    }
    const auto changes_slice = [&](const Footprint& access) {
      return access.writes() && may_overlap(program, access, back[1]);
    };
    if (std::ranges::any_of(touched, changes_slice)) break;
  }
  return nullptr;
}

/// The update, working on the slice itself; or nothing, if it needs more of the slice than each element for itself.
std::optional<Op> redirected(const Program& program, Op update, const Op& copy_back) {
  const std::vector<Footprint> back = footprints(program, copy_back);
  const Footprint& temporary = back[0];
  const Footprint& slice = back[1];
  const Shape& extents = update.as<Domain>().extents;
  if (!std::ranges::equal(extents, slice.extents, [](const Sym& a, const Sym& b) { return provably_le(a, b); })) {
    return std::nullopt;
  }
  for (const Footprint& access : footprints(program, update)) {
    const bool is_own = access.tensor == temporary.tensor;
    if (is_own ? !same_element_at_each_point(access, temporary) : may_overlap(program, access, slice)) {
      return std::nullopt;
    }
  }
  for (Op& op : update.regions[0]) {
    TensorId& memory = op.code == OpCode::Load ? op.inputs[0] : op.target;
    if (memory != temporary.tensor) continue;
    memory = slice.tensor;
    op.as<Access>().index = slice.index;
  }
  return update;
}

/// Takes the three blocks of `x[slice] += y`, of which `copy_back` is the last, and leaves one in `before`.
bool merge_round_trip(const Program& program, Region& before, const Op& copy_back, const std::vector<int>& uses) {
  constexpr int kRoundTripUses = 4;  // Each of the copies has one, and the update two.
  if (!is_copy(program, copy_back) || before.empty() || before.back().code != OpCode::Block) return false;
  const TensorId temporary = copy_back.regions[0][0].inputs[0];
  Op& update = before.back();
  const std::vector<Footprint> touched = footprints(program, update);
  if (uses[number(temporary)] != kRoundTripUses || sink_of(update).target != temporary ||
      !is_plain_store(sink_of(update)) || std::ranges::count(touched, temporary, &Footprint::tensor) != 2) {
    return false;
  }
  Op* copy_out = find_copy_out(program, std::span(before).first(before.size() - 1), copy_back);
  std::optional<Op> direct = copy_out != nullptr ? redirected(program, update, copy_back) : std::nullopt;
  if (!direct) return false;
  update = std::move(*direct);
  before.erase(before.begin() + (copy_out - before.data()));
  return true;
}

/// Takes the blocks of `x[:] = index_add(x, ...)`, of which `copy_back` is the last, and has them work on `x` itself.
bool skip_whole_copy(const Program& program, Region& before, const Op& copy_back, std::vector<int>& uses) {
  if (!is_copy(program, copy_back)) return false;
  const std::vector<Footprint> back = footprints(program, copy_back);
  const TensorId temporary = back[0].tensor;
  const TensorId whole = back[1].tensor;
  const std::optional<Box> box = box_of(back[1]);
  if (!box || lengths_of(*box) != program[whole].shape || program[temporary].shape != program[whole].shape ||
      back[0].index != back[1].index)
    return false;
  const Op* copy_out = find_copy_out(program, before, copy_back);
  if (copy_out == nullptr) return false;
  const auto start = before.begin() + (copy_out - before.data());
  int seen = 2;
  bool is_written = false;
  bool can_skip = true;
  const Region between(start + 1, before.end());
  walk(between, [&](const Op& op) {
    const auto is_whole = [&](TensorId tensor) { return memory_of(program, tensor) == memory_of(program, whole); };
    seen += static_cast<int>(std::ranges::count(op.inputs, temporary)) + (op.target == temporary ? 1 : 0);
    // A check that fails must find the argument as it was.
    can_skip &= op.code != OpCode::For && !std::ranges::any_of(op.inputs, is_whole) &&
                !(is_written && info(op.code).group == OpGroup::Effect);
    is_written |= op.target == temporary;
  });
  if (!can_skip || seen != uses[number(temporary)]) return false;
  // It takes over the temporary's uses, and both lose those of the two copies.
  if (int& own = uses[number(whole)]; own > 0) own += seen - 4;
  before.erase(start);
  walk_mutable(before, [&](Op& op) {
    std::ranges::replace(op.inputs, temporary, whole);
    if (op.target == temporary) op.target = whole;
  });
  return true;
}

}  // namespace

void update_in_place(Program& program) {
  std::vector<int> uses = count_private_uses(program);
  for_each_region(program.body, [&](Region& region) {
    Region out;
    for (Op& op : region) {
      if (!merge_round_trip(program, out, op, uses) && !skip_whole_copy(program, out, op, uses))
        out.push_back(std::move(op));
    }
    region = std::move(out);
  });
  remove_dead_code(program);
}

}  // namespace tw
