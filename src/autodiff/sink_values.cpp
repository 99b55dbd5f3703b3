#include "autodiff/sink_values.h"

#include <algorithm>
#include <unordered_map>

#include "ir/walk.h"
#include "passes/common/editing.h"

namespace tw::autodiff {
namespace {

using enum OpCode;

void sink_in(Region& region, const std::vector<bool>& is_written) {
  Region out;
  std::unordered_map<TensorId, std::size_t> waiting;
  for (std::size_t position = 0; position < region.size(); ++position) {
    const Op& op = region[position];
    const bool may_change = op.code == Load && is_written[number(op.inputs[0])];
    if (op.result != TensorId::None && op.code != Declare && op.code != Cotangent && op.code != Detach && !may_change) {
      waiting[op.result] = position;
      continue;
    }
    std::vector<std::size_t> due{position};
    const auto need_inputs = [&](const Op& user) {
      for (const TensorId input : user.inputs) {
        if (auto value = waiting.extract(input)) due.push_back(value.mapped());
      }
    };
    for (const Region& inner : op.regions) walk(inner, need_inputs);
    for (std::size_t next = 0; next < due.size(); ++next) need_inputs(region[due[next]]);  // NOLINT(*-loop-convert)
    std::ranges::sort(due);
    for (const std::size_t each : due) out.push_back(std::move(region[each]));
  }
  region = std::move(out);
}

}  // namespace

void sink_values(Program& program) {
  const std::vector<bool> is_written = written_tensors(program);
  for_each_region(program.body, [&](Region& region) { sink_in(region, is_written); });
}

}  // namespace tw::autodiff
