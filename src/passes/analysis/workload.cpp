#include "passes/analysis/workload.h"

#include <algorithm>

#include "ir/walk.h"
#include "passes/analysis/addressing.h"

namespace tw {
namespace {

constexpr unsigned kAllAxes = ~0U;

Sym points_along(const Domain& domain, unsigned axes) {
  Sym points = 1;
  for (std::size_t axis = 0; axis < domain.extents.size(); ++axis) {
    const Sym& extent = domain.extents[axis];
    points = points * (((axes >> axis) & 1U) != 0 ? extent : min(extent, 1));
  }
  return points;
}

Sym flops_of(const Op& op, const Domain& domain, unsigned axes) {
  switch (op.code) {
    case OpCode::MatmulInto:
    case OpCode::PackedMatmulInto: return 2 * points_along(domain, kAllAxes);
    case OpCode::ReduceInto:
    case OpCode::ScanInto: return points_along(domain, kAllAxes);
    case OpCode::Store: return op.as<Access>().combiner == Combiner::None ? 0 : points_along(domain, kAllAxes);
    case OpCode::Copy:
    case OpCode::Cast:
    case OpCode::Bitcast: return 0;
    default: return info(op.code).group == OpGroup::Elementwise ? points_along(domain, axes) : 0;
  }
}

/// The axes along which an access moves. Those of the value that it stores do not count.
unsigned addressed_axes(const Region& body, const Op& op) {
  const auto& access = op.as<Access>();
  unsigned axes = 0;
  for (const Sym& index : access.index) axes |= index.axes();
  return axes | indirect_axes(body, op);
}

}  // namespace

Workload workload_of(const Program& program, const Op& block) {
  const auto& domain = block.as<Domain>();
  const Region& body = block.regions[0];
  const std::vector<unsigned> dependent = dependent_axes(body);
  Workload workload{.points = points_along(domain, kAllAxes)};
  for (const Op& op : body) {
    workload.flops = workload.flops + flops_of(op, domain, dependent[&op - body.data()]);
    if (!std::holds_alternative<Access>(op.attributes)) continue;
    const bool is_write = op.code != OpCode::Load;
    const auto parameter =
        std::ranges::find(program.parameters, is_write ? op.target : op.inputs[0], &Parameter::tensor);
    if (parameter == program.parameters.end()) continue;
    Domain touched = domain;
    for (std::size_t axis = 0; op.code == OpCode::SortInto && axis < domain.extents.size(); ++axis) {
      if (domain.reduces(axis)) touched.extents[axis] = min(domain.extents[axis], op.as<Access>().count);
    }
    const Op& sink = sink_of(block);
    if (sink.code == OpCode::PackedMatmulInto && op.result == sink.inputs[1]) {
      touched.extents.back() = 1;
      touched.extents[touched.extents.size() - 2] = sink.as<Access>().packing->words();
    }
    workload.traffic.push_back({static_cast<std::size_t>(parameter - program.parameters.begin()), is_write,
                                points_along(touched, addressed_axes(body, op))});
  }
  return workload;
}

std::vector<const Op*> blocks_of(const Program& program) {
  std::vector<const Op*> blocks;
  walk(program.body, [&](const Op& op) {
    if (op.code == OpCode::Block) blocks.push_back(&op);
  });
  return blocks;
}

std::string_view kind_of(const Op& block) {
  for (const Op& op : block.regions[0]) {
    if (op.code == OpCode::MatmulInto) return "matmul";
    if (op.code == OpCode::PackedMatmulInto) return "packed matmul";
    if (op.code == OpCode::ReduceInto) return "reduction";
    if (op.code == OpCode::ScanInto) return "scan";
    if (op.code == OpCode::SortInto) return "sort";
    if (op.code == OpCode::CheckEach) return "check";
  }
  return "elementwise";
}

}  // namespace tw
