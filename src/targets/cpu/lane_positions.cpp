#include "targets/cpu/lane_positions.h"

#include <algorithm>

#include "ir/printer.h"
#include "support/text.h"

namespace tw::cpu {
namespace {

/// What tilelib's `quotient_distances` takes.
constexpr std::int64_t kFarthest = 4096;
/// The text for a quotient repeats its dividend.
constexpr std::int64_t kLargestPosition = 200;

Distances constant_distances(const LaneOffsets& offsets) {
  return {cat("pattern<", to_text(offsets), ">()"), std::max(-std::ranges::min(offsets), std::ranges::max(offsets))};
}

std::optional<Distances> of_sum(const Sym& sum, const Sym& index, Names& names) {
  Distances total;
  for (std::size_t term = 0; term < sum.operands().size(); ++term) {
    if (slope_in_vector(sum.operands()[term], index) == Sym(0)) continue;
    const std::optional<Distances> each = distances_in_vector(sum.operands()[term], index, names);
    const std::int64_t coefficient = sum.coefficients()[term];
    if (!each || coefficient > kFarthest || coefficient < -kFarthest) return std::nullopt;
    total.vector +=
        cat(total.vector.empty() ? "" : " + ", coefficient == 1 ? "" : cat(coefficient, " * "), each->vector);
    total.most += each->most * std::abs(coefficient);
  }
  total.vector = cat('(', total.vector.empty() ? "Vec<i32>{}" : total.vector, ')');
  return total;
}

std::optional<Distances> of_quotient(const Sym& dividend, const Sym& divisor, const Sym& index, Names& names) {
  std::optional<Distances> distances = distances_in_vector(dividend, index, names);
  if (!distances || distances->most > kFarthest || mentions(divisor, index) || !provably_le(0, divisor))
    return std::nullopt;
  const std::string first = names(dividend);
  distances->vector = cat("quotient_distances(", first, ", ", distances->vector, ", ", names(divisor), ')');
  return distances;
}

/// The first lane's position. One that repeats, such as a remainder, is the same in all vectors that are wide enough.
std::string first_position(const Sym& position, const Sym& index, Names& names) {
  const Sym vector = Sym::symbol("vector", 0);
  for (const int lanes : kLaneCounts) {
    const Sym first = substitute(position, {{index.id(), vector * lanes}});
    if (mentions(first, vector)) continue;
    std::string fixed = names(first);
    if (lanes == kLaneCounts[0]) return fixed;
    return cat("kLanes >= ", lanes, " ? ", fixed, " : ", names(position));
  }
  return names(position);
}

}  // namespace

std::string to_text(const LaneOffsets& offsets) {
  return join(offsets, ", ", [](std::int64_t offset) { return cat(offset); });
}

std::optional<Distances> distances_in_vector(const Sym& position, const Sym& index, Names& names) {
  if (const std::optional<LaneOffsets> offsets = lane_offsets(position, index)) return constant_distances(*offsets);
  if (position.size() > kLargestPosition) return std::nullopt;
  const std::span<const Sym> operands = position.operands();
  if (position.kind() == Sym::Kind::FloorDiv) return of_quotient(operands[0], operands[1], index, names);
  const auto distances = position.kind() == Sym::Kind::Sum ? of_sum(position, index, names) : std::nullopt;
  return distances && distances->most <= kFarthest * kFarthest ? distances : std::nullopt;
}

std::string positions_in_vector(const Sym& position, const Sym& index, DType dtype, Names& names) {
  const std::optional<Sym> step = slope_in_vector(position, index);
  const std::optional<Distances> distances = step ? std::nullopt : distances_in_vector(position, index, names);
  if (!step && !distances) {
    const Sym lane = Sym::symbol("lane", 0);
    const std::string parameter = names(lane);
    const Sym moved = substitute(position, {{index.id(), index + lane}});
    return cat("convert<", dtype, ">(per_lane([&](i64 ", parameter, ") TL_LAMBDA { return ", names(moved), "; }))");
  }
  std::string text = cat("splat<", dtype, ">(", first_position(position, index, names), ')');
  if (distances) text += cat(" + convert<", dtype, ">(", distances->vector, ')');
  if (step && *step != 0) text += cat(" + iota<", dtype, ">()");
  if (step && *step != 0 && *step != 1) text += cat(" * splat<", dtype, ">(", names(*step), ')');
  return text;
}

}  // namespace tw::cpu
