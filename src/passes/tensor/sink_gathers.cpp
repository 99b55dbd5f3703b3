#include "passes/tensor/sink_gathers.h"

#include <algorithm>
#include <map>

#include "passes/common/editing.h"

namespace tw {
namespace {

class Sinker {
 public:
  explicit Sinker(Program& program) : program_(program) {}

  void sink_in(Region& region) {
    Region ops;
    definitions_.clear();
    for (Op& op : region) {
      if (op.code == OpCode::Gather && is_worth_sinking(op)) {
        const TensorId picked = pick(op.inputs[0], op, ops);
        op = {.code = OpCode::Copy, .inputs = {picked}, .result = op.result, .where = op.where, .hints = op.hints};
      }
      if (op.result != TensorId::None) definitions_.emplace(op.result, op);
      ops.push_back(std::move(op));
    }
    region = std::move(ops);
  }

 private:
  [[nodiscard]] const Op* definition(TensorId value) const {
    const auto found = definitions_.find(value);
    return found == definitions_.end() ? nullptr : &found->second;
  }

  static bool is_elementwise(const Op* op) { return op != nullptr && info(op->code).group == OpGroup::Elementwise; }

  /// For a dim that is known only at run time, such as a vocabulary's, a typical size.
  [[nodiscard]] bool is_far_smaller(TensorId part, TensorId whole) const {
    const auto size = [&](TensorId tensor) {
      constexpr std::int64_t kTypicalDim = 64;
      return evaluate(product(program_[tensor].shape), [](SymbolId) { return kTypicalDim; });
    };
    constexpr std::int64_t kLeastRatio = 16;
    return size(part) <= size(whole) / kLeastRatio;
  }

  [[nodiscard]] bool is_worth_sinking(const Op& gather) const {
    constexpr int kMostOps = 24;
    int budget = kMostOps;
    return is_elementwise(definition(gather.inputs[0])) && is_far_smaller(gather.result, gather.inputs[0]) &&
           ends_in_memory(gather.inputs[0], budget);
  }

  /// Whether gathering the operands stores nothing large that is not in memory anyway.
  bool ends_in_memory(TensorId value, int& budget) const {
    const Op* op = definition(value);
    if (--budget < 0) return false;
    if (is_elementwise(op))
      return std::ranges::all_of(op->inputs, [&](TensorId input) { return ends_in_memory(input, budget); });
    if (op != nullptr && op->code == OpCode::Constant) return true;
    TensorId source = value;
    for (; op != nullptr && (op->code == OpCode::Remap || op->code == OpCode::Copy); op = definition(source))
      source = op->inputs[0];
    return (op != nullptr && (op->code == OpCode::Load || op->code == OpCode::Matmul)) || is_far_smaller(source, value);
  }

  /// The elements of `value` that the gather takes of its own input.
  TensorId pick(TensorId value, const Op& gather, Region& ops) {
    const Op* computed = definition(value);
    const bool is_repeated = is_elementwise(computed) || (computed != nullptr && computed->code == OpCode::Constant);
    Op op = is_repeated ? *computed : gather;
    if (is_repeated) {
      for (TensorId& input : op.inputs) input = pick(input, gather, ops);
    } else {
      op.inputs[0] = value;
    }
    return append(program_, ops, std::move(op), program_[value].dtype, program_[gather.result].shape);
  }

  Program& program_;
  std::map<TensorId, Op> definitions_;  ///< Of the region in hand. Other values are in memory.
};

}  // namespace

void sink_gathers(Program& program) {
  Sinker sinker(program);
  for_each_region(program.body, [&](Region& region) { sinker.sink_in(region); });
}

}  // namespace tw
