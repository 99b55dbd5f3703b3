#include "targets/cpu/lane_groups.h"

#include "passes/analysis/lane_offsets.h"

namespace tw::cpu {
namespace {

void find_divisors(const Sym& value, const LoopNest::Axis& lanes, std::optional<Sym>& least) {
  if (!mentions(value, lanes.index)) return;
  for (const Sym& operand : value.operands()) find_divisors(operand, lanes, least);
  if (value.kind() != Sym::Kind::FloorDiv) return;
  Sym dividend = value.operands()[0];
  Sym divisor = value.operands()[1];
  while (dividend.kind() == Sym::Kind::FloorDiv && dividend.operands()[1].constant() > 0) {
    divisor = divisor * dividend.operands()[1];
    dividend = Sym(dividend.operands()[0]);
  }
  if (mentions(divisor, lanes.index) || provably_le(divisor, kMostLanes) || slope(dividend, lanes.index) != Sym(1) ||
      !is_multiple(dividend - lanes.index, divisor))
    return;
  // A divisor of 0 would make no groups, which is right only if the row is then empty.
  if (!provably_le(1, divisor) && !(provably_le(0, divisor) && is_multiple(lanes.extent, divisor))) return;
  if (!least || std::pair(!divisor.constant(), divisor) < std::pair(!least->constant(), *least)) least = divisor;
}

/// Takes the index out of the quotients that are the same all through a group, such as that by twice its length.
Sym simplified(const Sym& value, const Sym& index, const Sym& length) {
  if (!mentions(value, index)) return value;
  const std::span<const Sym> operands = value.operands();
  std::vector<Sym> parts;
  for (const Sym& operand : operands) parts.push_back(simplified(operand, index, length));
  if (value.kind() == Sym::Kind::Product) return product(parts);
  if (value.kind() == Sym::Kind::FloorDiv) {
    const bool is_steady = slope(parts[0], index) == Sym(1) && !mentions(parts[1], index) && provably_le(0, parts[1]) &&
                           is_multiple(parts[0] - index, length) && is_multiple(parts[1], length);
    return floor_div(is_steady ? parts[0] - index : parts[0], parts[1]);
  }
  if (value.kind() != Sym::Kind::Sum) return value;
  Sym sum = value.offset();
  for (std::size_t term = 0; term < parts.size(); ++term) sum = sum + parts[term] * value.coefficients()[term];
  return sum;
}

}  // namespace

std::optional<Sym> find_group_length(const LoopNest& nest) {
  std::optional<Sym> least;
  if (!nest.lanes) return least;
  for (const auto& [op, position] : nest.positions) find_divisors(position, *nest.lanes, least);
  return least;
}

LoopNest::Axis split_into_groups(LoopNest& nest, const Sym& length) {
  const LoopNest::Axis row = nest.lanes.value_or(LoopNest::Axis());
  const Sym count = ceil_div(row.extent, length);
  const Sym group = Sym::symbol("group", 0);
  const Sym index = Sym::symbol("i", 0, length - 1);
  const auto regroup = [&](Sym& value) {
    value = simplified(substitute(value, {{row.index.id(), group * length + index}}), index, length);
  };
  for (auto& [op, position] : nest.positions) regroup(position);
  for (Sym& coordinate : nest.point) regroup(coordinate);
  nest.lanes = {index, is_multiple(row.extent, length) ? length : min(row.extent - group * length, length),
                row.is_reduction};
  return {group, count, row.is_reduction};
}

}  // namespace tw::cpu
