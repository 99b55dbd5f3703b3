#include "passes/analysis/work_estimate.h"

#include <algorithm>
#include <set>

#include "ir/walk.h"
#include "passes/analysis/addressing.h"

namespace tw {
namespace {

class Estimator {
 public:
  Estimator(const Op& loop, std::int64_t matmul_speedup) : matmul_speedup_(matmul_speedup) {
    visit_loop_body(loop, 1, 1);
  }

  Sym work = 0;
  Sym ways = 1;

 private:
  /// For an extent that comes from data and has no bound.
  static constexpr std::int64_t kUnknownExtent = 64;
  /// An estimate this long is no better for more terms.
  static constexpr std::int64_t kLargestEstimate = 120;

  void visit_loop_body(const Op& op, const Sym& repeats, const Sym& outer_ways) {
    const auto& loop = op.as<Loop>();
    typical_[loop.index.id()] = floor_div(guess(loop.trips) - 1, 2);
    ways = ways.size() < kLargestEstimate ? max(ways, outer_ways) : ways;
    visit(op.regions[0], repeats, outer_ways);
  }

  void visit(const Region& region, const Sym& repeats, const Sym& outer_ways) {
    for (const Op& op : region) {
      if (op.code == OpCode::For) {
        const Sym trips = guess(op.as<Loop>().trips);
        visit_loop_body(op, op.as<Loop>().is_phase() ? repeats : limited(repeats * trips),
                        op.as<Loop>().may_be_shared() ? limited(outer_ways * trips) : outer_ways);
      } else if (op.code == OpCode::If) {
        for (const Region& branch : op.regions) visit(branch, repeats, outer_ways);
      } else if (op.code == OpCode::Block) {
        add_block(op, repeats);
      } else {
        for (const Sym& symbol : defined_symbols(op)) {
          const bool follows = op.code == OpCode::Let && !is_unknown(op.as<Binding>().values[0]);
          if (follows) typical_[symbol.id()] = limited(substitute(op.as<Binding>().values[0], typical_));
          if (!follows) unknown_.insert(symbol.id());
        }
      }
    }
  }

  void add_block(const Op& block, const Sym& repeats) {
    const Shape& extents = block.as<Domain>().extents;
    Sym points = repeats;
    for (const Sym& extent : extents) points = limited(points * guess(extent));
    const bool multiplies = multiplies_matrices(block);
    if (work.size() < kLargestEstimate)
      work = work + (multiplies ? floor_div(points, matmul_speedup_) : points * point_cost(block));
    // The matmul engine shares out its own panels.
    if (!multiplies || ways.size() >= kLargestEstimate) return;
    const auto side = [&](std::size_t back) { return guess(extents[extents.size() - back]); };
    const Sym longer_side = sink_of(block).code == OpCode::MatmulInto ? max(side(2), side(3)) : side(4) * side(1);
    ways = max(ways, floor_div(longer_side, kUnknownExtent));
  }

  [[nodiscard]] bool is_unknown(const Sym& value) const {
    bool unknown = false;
    for_each_symbol(value, [&](const Sym& symbol) { unknown |= unknown_.contains(symbol.id()); });
    return unknown;
  }

  static Sym limited(const Sym& value) {
    return value.size() < kLargestEstimate ? value : Sym(kUnknownExtent * kUnknownExtent);
  }

  [[nodiscard]] Sym guess(const Sym& extent) const {
    constexpr std::int64_t kPlausibleBound = 1 << 16;
    constexpr std::int64_t kSmallTile = 128;
    if (Loop::is_unbounded(extent)) return kUnknownExtent;
    const std::optional<std::int64_t> high = bounds(extent).high;
    // Most tiles are whole, and a constant costs nothing at run time.
    if (high && *high <= kSmallTile && extent.kind() == Sym::Kind::Min) return *high;
    if (!is_unknown(extent)) return limited(substitute(extent, typical_));
    return high && *high <= kPlausibleBound ? *high : kUnknownExtent;
  }

  std::int64_t matmul_speedup_;
  Substitution typical_;
  std::set<SymbolId> unknown_;
};

}  // namespace

WorkEstimate estimate_work(const Op& loop, std::int64_t matmul_speedup) {
  const Estimator estimator(loop, matmul_speedup);
  return {estimator.work, estimator.ways};
}

}  // namespace tw
