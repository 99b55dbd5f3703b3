#include "passes/tile/split_concat_readers.h"

#include <algorithm>
#include <array>

#include "passes/analysis/addressing.h"
#include "passes/analysis/dependence.h"
#include "passes/common/cloning.h"
#include "passes/common/editing.h"

namespace tw {
namespace {

/// A shorter run along the vectors would leave most of their lanes idle in the reader too.
constexpr std::int64_t kShortestRun = 16;
/// The reader is compiled twice.
constexpr std::size_t kLongestReader = 40;

/// Where one of two runs that fill an axis ends.
struct Cut {
  int axis;
  std::array<Range, 2> runs;
};

/// Where the two blocks before the reader meet, if between them they store just what it loads.
std::optional<Cut> find_cut(const Program& program, const std::array<const Op*, 2>& operands, const Op& reader,
                            const Op& load) {
  const Shape& extents = reader.as<Domain>().extents;
  for (int axis = 0; axis < std::ssize(extents); ++axis) {
    const auto stores = [&](const Op& operand, const Range& run) {
      Shape narrowed = extents;
      narrowed[axis] = run.length;
      Index point = identity_index(extents.size());
      point[axis] = point[axis] + run.start;
      return operand.as<Domain>().extents == narrowed &&
             sink_of(operand).as<Access>().index == compose(load.as<Access>().index, point) &&
             (axis != vector_axis(program, reader) || !provably_le(run.length + 1, kShortestRun));
    };
    for (const int first : {0, 1}) {
      const Shape& own = operands.at(first)->as<Domain>().extents;
      if (own.size() != extents.size() || !provably_le(own[axis], extents[axis])) continue;
      Cut cut{axis, {Range{0, own[axis]}, Range{own[axis], extents[axis] - own[axis]}}};
      if (first == 1) std::swap(cut.runs[0], cut.runs[1]);
      if (stores(*operands[0], cut.runs[0]) && stores(*operands[1], cut.runs[1])) return cut;
    }
  }
  return std::nullopt;
}

std::optional<Cut> find_cut(const Program& program, const Region& before, const Op& reader,
                            const std::vector<int>& uses) {
  if (reader.code != OpCode::Block || !is_plain_store(sink_of(reader)) || reader.regions[0].size() > kLongestReader)
    return std::nullopt;
  std::array<const Op*, 2> operands{};
  std::size_t missing = operands.size();
  for (auto op = before.rbegin(); op != before.rend() && missing > 0; ++op) {
    if (op->regions.empty()) continue;
    if (op->code != OpCode::Block || !is_plain_store(sink_of(*op))) return std::nullopt;
    operands.at(--missing) = &*op;
  }
  if (missing > 0) return std::nullopt;
  const TensorId joined = sink_of(*operands[0]).target;
  const Region& body = reader.regions[0];
  const auto load = std::ranges::find_if(
      body, [&](const Op& op) { return op.code == OpCode::Load && op.inputs == std::vector{joined}; });
  if (load == body.end() || sink_of(*operands[1]).target != joined || uses[number(joined)] != 3) return std::nullopt;
  return find_cut(program, operands, reader, *load);
}

}  // namespace

void split_concat_readers(Program& program) {
  const std::vector<int> uses = count_private_uses(program);
  for_each_region(program.body, [&](Region& region) {
    Region out;
    for (Op& op : region) {
      const std::optional<Cut> cut = find_cut(program, out, op, uses);
      if (!cut) {
        out.push_back(std::move(op));
        continue;
      }
      for (const auto& [start, length] : cut->runs) {
        Cloner(program).append(op, out);
        narrow_block(out.back(), cut->axis, start, length);
      }
    }
    region = std::move(out);
  });
}

}  // namespace tw
