#include "passes/tile/split_reduction_loops.h"

#include <algorithm>
#include <bit>
#include <ranges>
#include <set>
#include <utility>

#include "ir/walk.h"
#include "passes/analysis/accumulators.h"
#include "passes/analysis/addressing.h"
#include "passes/analysis/dependence.h"
#include "passes/analysis/inspection.h"
#include "passes/analysis/loop_scope.h"
#include "passes/analysis/work_estimate.h"
#include "passes/common/cloning.h"
#include "passes/tile/partial_results.h"
#include "support/text.h"

namespace tw {
namespace {

using enum OpCode;

constexpr std::int64_t kMostParts = 64;
/// A part fills, copies and adds its partial result, so it needs this much work for each element to repay that.
constexpr std::int64_t kWorkPerElement = 64;
/// Of all the partial results, which should stay in the cache.
constexpr std::int64_t kMostElements = 1 << 21;
/// An iteration that updates more elements than this has enough parallel work inside it.
constexpr std::int64_t kMostDenseElements = 1 << 16;
/// Partial results up to this size cost next to nothing, even where one part would have done.
constexpr std::int64_t kFewElements = 1 << 10;
/// A matmul does this many multiply-adds in the time of one element operation.
constexpr std::int64_t kMatmulSpeedup = 16;
/// An independent loop with no more trips than this leaves workers idle.
constexpr std::int64_t kFewTrips = 4;

/// Works out the box from what is known before the loop starts.
Accumulator enclose(const Program& program, const Op& loop, TensorId tensor, Combiner combiner) {
  const LoopScope scope(loop);
  std::vector<Footprint> accesses = footprints(program, loop);
  std::erase_if(accesses, [&](const Footprint& access) { return access.tensor != tensor; });
  Accumulator found{tensor, combiner};
  for (int dim = 0; dim < std::ssize(program[tensor].shape); ++dim) {
    const Sym& size = program[tensor].shape[dim];
    const std::optional<Range> first = range_of(accesses[0], dim);
    const bool is_fixed =
        first && scope.is_invariant(first->start) && scope.is_invariant(first->length) &&
        std::ranges::all_of(accesses, [&](const Footprint& access) { return range_of(access, dim) == first; });
    // The loop's own checks have yet to run.
    const Sym start = is_fixed ? clamp(first->start, 0, size) : 0;
    found.box.push_back({start, is_fixed ? min(first->length, size - start) : size});
    found.is_exact &= is_fixed;
  }
  return found;
}

/// A block as a loop over chunks of one axis.
Op in_chunks(Op block, int axis) {
  constexpr std::int64_t kChunk = 1 << 12;
  constexpr std::int64_t kTypicalWidth = 64;
  Shape others = block.as<Domain>().extents;
  const Sym total = std::exchange(others[axis], 1);
  const std::int64_t width = std::max<std::int64_t>(product(others).constant().value_or(kTypicalWidth), 1);
  const std::int64_t length = std::max<std::int64_t>(kChunk / width, 1);
  Op loop = make_independent_loop("chunk", ceil_div(total, length), block.where);
  const Sym start = loop.as<Loop>().index * length;
  narrow_block(block, axis, start, clamp(total - start, 0, length));
  loop.regions[0].push_back(std::move(block));
  return loop;
}

/// A scatter that accumulates, as a reduction loop over chunks of its indices.
std::optional<Op> as_loop(const Program& program, const Op& block) {
  const Op& sink = sink_of(block);
  if (sink.code != Store || !block.as<Domain>().forced_tile.empty() ||
      accumulation_of(program, block) == Combiner::None)
    return std::nullopt;
  const unsigned axes = indirect_axes(block.regions[0], sink);
  if (axes == 0) return std::nullopt;
  Op loop = in_chunks(block, std::countr_zero(axes));
  loop.as<Loop>().independent = false;
  return loop;
}

/// The checks of a scatter's indices would otherwise take most of its time. Chunks keep the order of failures.
void share_out_last_checks(Region& region) {
  for (Op& op : region | std::views::reverse) {
    if (op.code != Block || sink_of(op).code != CheckEach || op.as<Domain>().extents.empty()) return;
    op = in_chunks(op, 0);
  }
}

/// How deep the loops in a region go.
int loop_depth(const Region& region) {
  int depth = 0;
  for (const Op& op : region) {
    for (const Region& inner : op.regions) depth = std::max(depth, loop_depth(inner) + (op.code == For ? 1 : 0));
  }
  return depth;
}

class Splitter {
 public:
  Splitter(Program& program, const Machine& machine) : program_(program), machine_(machine) {
    for (const Parameter& parameter : program.parameters) filled_.insert(parameter.tensor);
  }

  /// `shared` is the innermost loop around the region whose iterations may run side by side.
  void split_in(Region& region, const LoopScope* shared) {
    Region out;
    for (Op& op : region) {
      if (op.code == Block) note_fill(op);
      const std::optional<Op> chunked = op.code == Block ? as_loop(program_, op) : std::nullopt;
      if ((op.code == For || chunked) && split(chunked ? *chunked : op, op, shared, out)) continue;
      if (op.code == If) {
        for (Region& side : op.regions) split_in(side, shared);
      } else if (op.code == For) {
        split_inside(op, shared);
      }
      out.push_back(std::move(op));
    }
    region = std::move(out);
  }

 private:
  void split_inside(Op& op, const LoopScope* shared) {
    const auto& loop = op.as<Loop>();
    if (!loop.independent && !Inspection(program_, op).obstacle().empty()) {
      split_in(op.regions[0], shared);
    } else if (shared == nullptr && provably_le(loop.trips, kFewTrips)) {
      const LoopScope scope(op);
      split_in(op.regions[0], &scope);
    }
  }

  /// Notes a tensor whose first write defines all of it.
  void note_fill(const Op& block) {
    const TensorId target = sink_of(block).target;
    if (target == TensorId::None || !written_.insert(target).second || sink_of(block).code == SortInto) return;
    const std::optional<Box> box = box_of(footprints(program_, block).back());
    if (box && lengths_of(*box) == program_[target].shape) filled_.insert(target);
  }

  /// Empty unless each may be read and written all over its box.
  std::vector<Accumulator> accumulators_of(const Op& loop, const LoopScope* shared) const {
    std::vector<Accumulator> found;
    for (const auto& [tensor, combiner] : find_accumulators(program_, loop)) {
      const Accumulator& accumulator = found.emplace_back(enclose(program_, loop, tensor, combiner));
      if ((shared != nullptr && !shared->defines(tensor)) || (!accumulator.is_exact && !filled_.contains(tensor)))
        return {};
    }
    return found;
  }

  /// It depends on sizes and trips alone, so that the order of the sums does too. `bindings` gets the names that it
  /// needs.
  Sym count_parts(const Op& loop, const Sym& elements, const Sym& dense, Region& bindings) const {
    const Sym& trips = loop.as<Loop>().trips;
    const Sym work = max(trips, 0) * estimate_work(loop, kMatmulSpeedup).work;
    const Sym affordable = min(floor_div(work, max(elements * kWorkPerElement, machine_.parallel_work / 2)),
                               floor_div(kMostElements, max(elements, 1)));
    const Sym most = name_value(bindings, "most_parts", affordable * le(dense, kMostDenseElements), loop.where);
    // A power of two shares out evenly.
    Sym parts = 1;
    for (std::int64_t power = 2; power <= kMostParts; power *= 2) parts = parts + le(power, most) * (power / 2);
    return name_value(bindings, "parts", max(min(parts, trips), 1), loop.where);
  }

  /// Appends the parts and returns true, or else appends nothing. `serial` does the same as `loop`.
  bool split(const Op& loop, const Op& serial, const LoopScope* shared, Region& out) {
    const std::vector<Accumulator> accumulators = accumulators_of(loop, shared);
    if (accumulators.empty()) return false;
    Sym elements = 0;
    Sym dense = 0;
    for (const Accumulator& each : accumulators) {
      elements = elements + product(lengths_of(each.box));
      if (each.is_exact) dense = max(dense, product(lengths_of(each.box)));
    }
    Region bindings;
    const Sym parts = count_parts(loop, elements, dense, bindings);
    if (provably_le(parts, 1) ||
        (!machine_.allocates_on_demand && !provably_le(elements, kMostElements / kMostParts))) {
      if (serial.code == For)
        remark(program_, loop.where,
               "not split into parts: they would have too little work to repay partial results of that size");
      return false;
    }
    remark(program_, loop.where,
           cat("parallel reduction: up to ", bounds(parts).high.value_or(kMostParts),
               " parts, as many as the sizes repay, are combined in a fixed order"));
    if (serial.code == Block) share_out_last_checks(out);
    std::ranges::move(bindings, std::back_inserter(out));
    // Beside a nest of loops, even a lone part's results cost little. It may be a batch of one, so the nest is split
    // too.
    const bool splits_inside = machine_.allocates_on_demand && loop_depth(loop.regions[0]) >= 2 &&
                               !provably_le(kFewTrips + 1, parts) && provably_le(elements, kMostDenseElements);
    Region parallel = make_parts(loop, accumulators, parts, splits_inside);
    if (provably_le(2, parts) || splits_inside || (serial.code == For && provably_le(elements, kFewElements))) {
      std::ranges::move(parallel, std::back_inserter(out));
    } else {
      out.push_back({.code = If,
                     .attributes = Formula{lt(1, parts)},
                     .regions = {std::move(parallel), {serial}},
                     .where = loop.where});
      // Unless an inspector can share it out, it is the compiler's own, and needs no remark on why it is serial.
      if (serial.code == For && !Inspection(program_, serial).obstacle().empty())
        out.back().regions[1][0].as<Loop>().origin = Loop::Origin::Tiling;
    }
    return true;
  }

  Region make_parts(const Op& loop, const std::vector<Accumulator>& accumulators, const Sym& parts,
                    bool splits_inside) {
    Region out;
    std::vector<PartialResults> partials;
    partials.reserve(accumulators.size());
    for (const Accumulator& each : accumulators) partials.emplace_back(program_, each, parts, loop.where, out);
    Op outer = make_independent_loop("part", parts, loop.where);
    const Sym number = outer.as<Loop>().index;
    Region& part = outer.regions[0];
    for (PartialResults& each : partials) each.begin_part(part);
    part.push_back(iterations_of(loop, number, parts, part));
    walk_mutable(part.back().regions[0], [&](Op& op) {
      for (const PartialResults& each : partials) each.redirect(op);
    });
    if (splits_inside) {
      const LoopScope scope(outer);
      split_in(part.back().regions[0], &scope);
    }
    for (PartialResults& each : partials) each.end_part(number, part);
    out.push_back(std::move(outer));
    for (PartialResults& each : partials) each.combine(out);
    return out;
  }

  /// A loop over one part's share of the iterations.
  Op iterations_of(const Op& loop, const Sym& number, const Sym& parts, Region& before) {
    const auto& whole = loop.as<Loop>();
    const Sym trips = max(whole.trips, 0);
    const auto bind = [&](std::string name, const Sym& value, const Sym& most, Region& region) {
      Sym symbol = Sym::symbol(std::move(name), 0, most);
      region.push_back({.code = Let, .attributes = Binding{{symbol}, {value}}, .where = loop.where});
      return symbol;
    };
    const Sym first = bind("first", floor_div(number * trips, parts), trips, before);
    const Sym count = bind("count", floor_div((number + 1) * trips, parts) - first, trips, before);
    const Loop share{.index = Loop::make_index("step", count), .trips = count, .origin = Loop::Origin::Tiling};
    Op inner{.code = For, .attributes = share, .regions = {Region()}, .where = loop.where};
    Cloner cloner(program_);
    cloner.rebinder().replace(whole.index,
                              bind(whole.index.name(), first + share.index, whole.trips - 1, inner.regions[0]));
    cloner.append(loop.regions[0], inner.regions[0]);
    return inner;
  }

  Program& program_;
  const Machine& machine_;
  std::set<TensorId> written_;
  std::set<TensorId> filled_;
};

}  // namespace

void split_reduction_loops(Program& program, const Machine& machine) {
  if (machine.retiles_loops) Splitter(program, machine).split_in(program.body, nullptr);
}

}  // namespace tw
