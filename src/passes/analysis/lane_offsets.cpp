#include "passes/analysis/lane_offsets.h"

#include <algorithm>
#include <numeric>

namespace tw {
namespace {

using Kind = Sym::Kind;

/// Larger numbers are of no use, and their products could overflow.
constexpr std::int64_t kLargest = 1 << 24;

bool is_small(std::int64_t number) { return -kLargest <= number && number <= kLargest; }
std::int64_t quotient(std::int64_t a, std::int64_t b) { return a / b - (a % b < 0 ? 1 : 0); }

/// A value in the lanes of any one vector. In the first it is `residue` plus some multiple of `modulus`.
struct Spread {
  std::int64_t modulus = 1;
  std::int64_t residue = 0;
  LaneOffsets offsets{};
};

class SpreadFinder {
 public:
  SpreadFinder(const Sym& index, int lanes) : index_(index), lanes_(lanes) {}

  [[nodiscard]] std::optional<Spread> of(const Sym& value) const {
    if (value == index_) {
      Spread spread{.modulus = lanes_};
      std::iota(spread.offsets.begin(), spread.offsets.begin() + lanes_, 0);
      return spread;
    }
    if (value.kind() == Kind::Sum) return of_sum(value);
    if (!mentions(value, index_)) return Spread{};
    if (value.kind() == Kind::FloorDiv && value.operands()[1].constant() > 0) return of_quotient(value);
    const bool is_steady = std::ranges::all_of(value.operands(), [&](const Sym& operand) {
      const std::optional<Spread> spread = of(operand);
      return spread && spread->offsets == LaneOffsets{};
    });
    return is_steady ? std::optional(Spread{}) : std::nullopt;
  }

 private:
  [[nodiscard]] std::optional<Spread> of_sum(const Sym& sum) const {
    Spread total{.modulus = 0, .residue = sum.offset()};
    bool fits = is_small(sum.offset());
    for (std::size_t term = 0; term < sum.operands().size(); ++term) {
      const std::optional<Spread> each = of(sum.operands()[term]);
      const std::int64_t coefficient = sum.coefficients()[term];
      if (!each || (!is_small(coefficient) && each->offsets != LaneOffsets{})) return std::nullopt;
      fits = fits && is_small(coefficient);
      if (!is_small(coefficient)) continue;
      total.modulus = std::gcd(total.modulus, each->modulus * coefficient);
      if (fits) total.residue += each->residue * coefficient;
      for (int lane = 0; lane < lanes_; ++lane) total.offsets[lane] += each->offsets[lane] * coefficient;
      if (!std::ranges::all_of(total.offsets, is_small)) return std::nullopt;
    }
    if (!fits || !is_small(total.modulus)) total.modulus = 1;
    total.residue -= quotient(total.residue, total.modulus) * total.modulus;
    return total;
  }

  [[nodiscard]] std::optional<Spread> of_quotient(const Sym& value) const {
    const std::optional<Spread> dividend = of(value.operands()[0]);
    if (!dividend) return std::nullopt;
    const std::int64_t divisor = value.operands()[1].offset();
    // The quotient can change only where the dividend passes a multiple of this.
    const std::int64_t common = std::gcd(dividend->modulus, divisor);
    Spread spread;
    for (int lane = 0; lane < lanes_; ++lane)
      spread.offsets[lane] = quotient(dividend->residue % common + dividend->offsets[lane], common);
    if (common != divisor) return spread.offsets == LaneOffsets{} ? std::optional(spread) : std::nullopt;
    spread.modulus = dividend->modulus / divisor;
    spread.residue = dividend->residue / divisor;
    return spread;
  }

  const Sym& index_;
  int lanes_;
};

}  // namespace

std::optional<LaneOffsets> lane_offsets(const Sym& position, const Sym& index) {
  std::optional<Spread> spread;
  // A wide vector starts where a narrow one does, so the narrow one's offsets are the first of its own.
  for (const int lanes : kLaneCounts) {
    spread = SpreadFinder(index, lanes).of(position);
    if (!spread) return std::nullopt;
  }
  return spread ? std::optional(spread->offsets) : std::nullopt;
}

std::optional<Sym> slope_in_vector(const Sym& position, const Sym& index) {
  if (!mentions(position, index)) return 0;
  if (position == index) return 1;
  if (position.kind() != Kind::Sum && position.kind() != Kind::Product)
    return lane_offsets(position, index) == LaneOffsets{} ? std::optional<Sym>(0) : std::nullopt;
  const std::span<const Sym> operands = position.operands();
  Sym total = 0;
  for (std::size_t term = 0; term < operands.size(); ++term) {
    std::optional<Sym> step = slope_in_vector(operands[term], index);
    if (!step) return std::nullopt;
    if (position.kind() == Kind::Sum) {
      step = *step * position.coefficients()[term];
    } else {
      for (std::size_t other = 0; other < operands.size(); ++other)
        step = other == term ? step : *step * operands[other];
    }
    total = total + *step;
  }
  return mentions(total, index) ? std::nullopt : std::optional(total);
}

bool creeps(const Sym& position, const Sym& index) {
  const std::span<const Sym> operands = position.operands();
  if (position.kind() == Kind::FloorDiv)
    return !mentions(operands[1], index) && provably_le(0, operands[1]) && creeps(operands[0], index);
  if (position.kind() != Kind::Sum) return position == index;
  const auto moves = [&](const Sym& term) { return slope_in_vector(term, index) != Sym(0); };
  const auto term = std::ranges::find_if(operands, moves);
  return std::ranges::count_if(operands, moves) == 1 && position.coefficients()[term - operands.begin()] == 1 &&
         creeps(*term, index);
}

bool is_shuffled(const Sym& position, const Sym& index) {
  constexpr std::int64_t kLongestRun = std::int64_t{4} * kMostLanes;
  const std::optional<LaneOffsets> offsets = lane_offsets(position, index);
  return offsets ? std::ranges::max(*offsets) - std::ranges::min(*offsets) < kLongestRun : creeps(position, index);
}

bool is_multiple(const Sym& value, const Sym& divisor) {
  if (value.kind() != Kind::Min && value.kind() != Kind::Max) return floor_mod(value, divisor) == 0;
  return std::ranges::all_of(value.operands(), [&](const Sym& operand) { return is_multiple(operand, divisor); });
}

}  // namespace tw
