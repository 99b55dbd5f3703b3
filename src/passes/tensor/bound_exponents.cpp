#include "passes/tensor/bound_exponents.h"

#include <algorithm>

#include "ir/walk.h"
#include "passes/common/editing.h"

namespace tw {
namespace {

struct Element {
  TensorId value;
  Index index;

  friend bool operator==(const Element&, const Element&) = default;
};

class OrderProver {
 public:
  explicit OrderProver(const Program& program) : program_(program), definitions_(definitions(program)) {}

  /// Whether each element is at most zero, or NaN.
  [[nodiscard]] bool is_non_positive(TensorId value) const {
    const Op* op = definitions_[number(value)];
    if (op != nullptr && op->code == OpCode::Mul) {
      return (is_positive_constant(op->inputs[1]) && is_non_positive(op->inputs[0])) ||
             (is_positive_constant(op->inputs[0]) && is_non_positive(op->inputs[1]));
    }
    if (op == nullptr || op->code != OpCode::Sub) return false;
    const Shape& shape = program_[value].shape;
    Index point = identity_index(shape.size());
    for (std::size_t dim = 0; dim < shape.size(); ++dim) {
      if (shape[dim] == 1) point[dim] = 0;
    }
    constexpr int kMostMaxima = 3;
    return is_at_least(origin({op->inputs[1], point}), origin({op->inputs[0], point}), point, shape, kMostMaxima);
  }

 private:
  [[nodiscard]] bool is_positive_constant(TensorId value) const {
    const Op* op = definitions_[number(value)];
    if (op != nullptr && (op->code == OpCode::Copy || op->code == OpCode::Remap))
      return is_positive_constant(op->inputs[0]);
    return op != nullptr && op->code == OpCode::Constant && op->as<Literal>().real > 0;
  }

  /// Looks through ops that only move elements.
  [[nodiscard]] Element origin(Element element) const {
    const Op* op = definitions_[number(element.value)];
    if (op != nullptr && op->code == OpCode::Copy) return origin({op->inputs[0], element.index});
    if (op == nullptr || op->code != OpCode::Remap || op->as<Mapping>().index.size() != element.index.size())
      return element;
    return origin({op->inputs[0], compose(op->as<Mapping>().index, element.index)});
  }

  [[nodiscard]] bool is_at_least(const Element& high, const Element& low, const Index& point, const Shape& shape,
                                 int depth) const {
    if (high == low) return true;
    const Op* op = definitions_[number(high.value)];
    if (op == nullptr || depth == 0) return false;
    Index index = high.index;
    if (op->code == OpCode::Reduce && op->as<Reduction>().combiner == Combiner::Max) {
      for (const int axis : op->as<Reduction>().axes) {
        if (!provably_le(shape[axis], program_[op->inputs[0]].shape[axis])) return false;
        index[axis] = point[axis];
      }
    } else if (op->code != OpCode::Max) {
      return false;
    }
    return std::ranges::any_of(
        op->inputs, [&](TensorId input) { return is_at_least(origin({input, index}), low, point, shape, depth - 1); });
  }

  const Program& program_;
  std::vector<const Op*> definitions_;
};

}  // namespace

void bound_exponents(Program& program) {
  const OrderProver prover(program);
  walk_mutable(program.body, [&](Op& op) {
    if (op.code == OpCode::Exp && prover.is_non_positive(op.inputs[0])) op.attributes = Literal{};
  });
}

}  // namespace tw
