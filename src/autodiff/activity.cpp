#include "autodiff/activity.h"

#include <algorithm>

#include "autodiff/rules.h"
#include "ir/walk.h"
#include "passes/tensor/drop_gradient_rules.h"

namespace tw::autodiff {
namespace {

using enum OpCode;

/// Integers are followed too, but only those that hold a float's bits.
class Dependences {
 public:
  explicit Dependences(const Program& program)
      : program_(program), users_(program.tensors.size()), sources_(program.tensors.size()) {
    walk(program.body, [&](const Op& op) { add(op); });
  }

  [[nodiscard]] std::vector<bool> downstream(std::span<const TensorId> from) const { return reach(users_, from); }
  [[nodiscard]] std::vector<bool> upstream(std::span<const TensorId> from) const { return reach(sources_, from); }

 private:
  using Edges = std::vector<std::vector<TensorId>>;

  static std::vector<bool> reach(const Edges& edges, std::span<const TensorId> from) {
    std::vector<bool> reached(edges.size());
    for (std::vector<TensorId> pending(from.begin(), from.end()); !pending.empty();) {
      const std::size_t next = number(pending.back());
      pending.pop_back();
      if (!reached[next]) pending.insert(pending.end(), edges[next].begin(), edges[next].end());
      reached[next] = true;
    }
    return reached;
  }

  void link(TensorId from, TensorId to) {
    users_[number(from)].push_back(to);
    sources_[number(to)].push_back(from);
  }

  void add(const Op& op) {
    switch (op.code) {
      case Store: link(op.inputs[0], op.target); return;
      case Insert: link(op.inputs.back(), op.result); [[fallthrough]];
      case Load:
      case Remap:
      case Gather:
      case Reduce:
      case Scan:
      case Bitcast: link(op.inputs[0], op.result); return;
      case Matmul:
        for (const TensorId input : op.inputs) link(input, op.result);
        return;
      case PackedMatmul: link(has_decomposition(program_, op) ? op.inputs.back() : op.inputs[0], op.result); return;
      case Detach:
        if (op.inputs.size() > 1) link(op.inputs[1], op.result);
        return;
      case For:
      case If: is_gradient_rule(op) ? add_gradient_rule(op.regions[0]) : add_construct(op); return;
      default: break;
    }
    for (std::size_t input = 0; info(op.code).group == OpGroup::Elementwise && input < op.inputs.size(); ++input) {
      const bool moves_bits = is_integer(program_[op.inputs[input]].dtype) && is_integer(program_[op.result].dtype);
      if (moves_bits || passes_gradient(program_, op, input)) link(op.inputs[input], op.result);
    }
  }

  void add_construct(const Op& op) {
    for (std::size_t position = 0; position < op.results.size(); ++position) {
      const TensorId carrier = op.code == For ? op.arguments[position] : op.results[position];
      for (const Region& region : op.regions) link(region.back().inputs[position], carrier);
      if (op.code != For) continue;
      link(op.inputs[position], carrier);
      link(carrier, op.results[position]);
    }
  }

  void add_gradient_rule(const Region& rule) {
    for (const Op& output : rule) {
      for (const Op& input : rule) {
        if (output.code == Cotangent && input.code == Backpropagate) link(input.inputs[1], output.inputs[0]);
      }
    }
  }

  const Program& program_;
  Edges users_;
  Edges sources_;
};

}  // namespace

Activity::Activity(const Program& program, std::span<const TensorId> sources, std::span<const TensorId> sinks) {
  const Dependences dependences(program);
  varies_ = dependences.downstream(sources);
  is_useful_ = dependences.upstream(sinks);
}

void check_differentiable(const Program& program, const Activity& is_active) {
  walk(program.body, [&](const Op& op) {
    if (op.result == TensorId::None || !is_active(op.result)) return;
    if (op.code == Bitcast && is_float(program[op.result].dtype)) {
      throw Error(ErrorKind::Unsupported,
                  "this makes a float from the bits of another, which has no derivative. Detach one of them with "
                  "pypto.detach, or give the helper its own backward",
                  op.where);
    }
    if (op.code == PackedMatmul && !has_decomposition(program, op)) {
      throw Error(ErrorKind::Unsupported, "this packed matmul has no decomposition, and so no derivative", op.where);
    }
  });
}

}  // namespace tw::autodiff
