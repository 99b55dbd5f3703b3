#include "autodiff/rules.h"

#include <limits>
#include <numbers>
#include <utility>

#include "support/text.h"

namespace tw::autodiff {
namespace {

using enum OpCode;
using std::numbers::inv_sqrtpi;
using std::numbers::ln10;
using std::numbers::ln2;

Value masked(Value condition, Value if_true, Value if_false) {
  const Value chosen = select(condition, if_true, if_false);
  return {chosen.emitter, chosen.emitter->mark_masked(chosen.id)};
}

/// What the result does not depend on has no gradient, even where its own derivative is infinite, as on the side of a
/// `where` that is not taken. Only a NaN is replaced, which keeps second derivatives right.
Value unless_masked(Value g, Value found) {
  if (!g.emitter->is_masked(g.id)) return found;
  return select(found.apply(Ne, found).apply(And, g.apply(Eq, 0)), g.like(0), found);
}

/// For `y = f(x)`.
Value unary_gradient(OpCode code, Value x, Value y, Value g) {
  switch (code) {
    case Sqrt: return g / (y + y);
    case Rsqrt: return g * (y * y * y * -0.5);
    case Cbrt: return g / (y * y * 3);
    case Exp: return g * y;
    case Exp2: return g * (y * ln2);
    case Expm1: return g * x.apply(Exp);
    case Log: return g / x;
    case Log2: return g / (x * ln2);
    case Log10: return g / (x * ln10);
    case Log1p: return g / (x + 1);
    case Sin: return g * x.apply(Cos);
    case Cos: return -(g * x.apply(Sin));
    case Tan: return g * (y * y + 1);
    case Asin: return g * ((1 - x) * (x + 1)).apply(Rsqrt);
    case Acos: return -(g * ((1 - x) * (x + 1)).apply(Rsqrt));
    case Atan: return g / (x * x + 1);
    case Sinh: return g * x.apply(Cosh);
    case Cosh: return g * x.apply(Sinh);
    case Tanh: return g * (1 - y * y);
    case Asinh: return g / x.apply(Hypot, 1);
    case Acosh: return g * ((x + -1) * (x + 1)).apply(Rsqrt);
    case Atanh: return g / ((1 - x) * (x + 1));
    case Erf: return g * ((-(x * x)).apply(Exp) * (2 * inv_sqrtpi));
    case Erfc: return g * ((-(x * x)).apply(Exp) * (-2 * inv_sqrtpi));
    case Sigmoid: return g * (y * (1 - y));
    default: internal_error(cat(info(code).name, " has no derivative"));
  }
}

Value power_gradient(bool of_base, Value a, Value b, Value y, Value g) {
  const Value zero = g.like(0);
  if (of_base) return select(b.apply(Eq, 0), zero, g * (b * a.apply(Pow, b + -1)));
  return select(a.apply(Eq, 0).apply(And, zero.apply(Le, b)), zero, g * (y * a.apply(Log)));
}

/// For `y = f(a, b)`.
Value binary_gradient(OpCode code, bool of_first, Value a, Value b, Value y, Value g) {
  switch (code) {
    case Mul: return g * (of_first ? b : a);
    case Div: return of_first ? g / b : -(g / b * y);
    case Mod: return of_first ? g : -(g * a.apply(FloorDiv, b));
    case Fmod: return of_first ? g : -(g * ((a - y) / b).apply(Rint));
    case Pow: return power_gradient(of_first, a, b, y, g);
    case Atan2: {
      const Value square = a * a + b * b;
      return select(square.apply(Eq, 0), g.like(0), g * (of_first ? b : -a) / square);
    }
    case Hypot: return g * ((of_first ? a : b) / y);
    default: internal_error(cat(info(code).name, " has no derivative"));
  }
}

/// A tie is shared evenly, and a NaN sends the gradient to both, as in PyTorch.
Value extremum_gradient(OpCode code, Value own, Value other, Value g) {
  const Value loses = code == Max ? own.apply(Lt, other) : other.apply(Lt, own);
  return masked(loses, g.like(0), select(own.apply(Eq, other), g * 0.5, g));
}

/// Rounding is passed straight through, but saturation is not.
Value cast_gradient(const Op& op, Value x, Value g) {
  Emitter& emitter = *g.emitter;
  const DType wide = compute_type(emitter.dtype(x.id));
  g.id = emitter.cast(g.id, wide);
  if (!op.as<Conversion>().saturate) return g;
  Op saturate{.code = Cast, .inputs = {x.like(std::numeric_limits<float>::max()).id}, .attributes = op.attributes};
  const TensorId largest = emitter.make(std::move(saturate), emitter.dtype(op.result), emitter.shape(x.id));
  return masked(Value{&emitter, emitter.cast(largest, wide)}.apply(Lt, x.apply(Abs)), g.like(0), g);
}

Index with_last_swapped(std::size_t rank) {
  Index index = identity_index(rank);
  std::swap(index[rank - 2], index[rank - 1]);
  return index;
}

TensorId transposed(Emitter& emitter, TensorId matrix) {
  const Index index = with_last_swapped(emitter.shape(matrix).size());
  return emitter.remap(matrix, index, compose(index, emitter.shape(matrix)));
}

/// Moves some batch dims into the dim `inner`, ahead of its own positions.
TensorId with_batches_folded(Emitter& emitter, TensorId operand, unsigned batches, int inner) {
  const Shape whole = emitter.shape(operand);
  Shape shape = whole;
  Index index = identity_index(shape.size());
  int faster = inner;
  for (int dim = static_cast<int>(shape.size()) - 3; dim >= 0; --dim) {
    if (((batches >> dim) & 1U) == 0) continue;
    index[dim] = floor_div(index[faster], whole[faster]);
    index[faster] = floor_mod(index[faster], whole[faster]);
    shape[inner] = shape[inner] * std::exchange(shape[dim], 1);
    faster = dim;
  }
  return emitter.remap(operand, index, shape);
}

TensorId multiply(Emitter& emitter, TensorId left, TensorId right, unsigned shared) {
  const int last = static_cast<int>(emitter.shape(left).size()) - 1;
  left = with_batches_folded(emitter, left, shared, last);
  right = with_batches_folded(emitter, right, shared, last - 1);
  Shape shape = emitter.shape(left);
  shape.back() = emitter.shape(right).back();
  return emitter.make({.code = Matmul, .inputs = {left, right}}, compute_type(emitter.dtype(left)), std::move(shape));
}

}  // namespace

bool passes_gradient(const Program& program, const Op& op, std::size_t input) {
  const DType from = program[op.inputs[input]].dtype;
  const DType to = program[op.result].dtype;
  if (!is_float(from) || !is_float(to)) return false;
  if (op.code == Cast) {
    const Rounding rounding = op.as<Conversion>().rounding;
    return from != to || rounding == Rounding::Default || rounding == Rounding::Odd;
  }
  return op.code != Floor && op.code != Ceil && op.code != Trunc && op.code != Rint && op.code != FloorDiv;
}

Value elementwise_gradient(const Op& op, std::size_t input, Value gradient, bool is_data) {
  const Value g = gradient;
  const auto operand = [&](std::size_t position) { return Value{g.emitter, op.inputs[position]}; };
  const Value x = operand(input);
  switch (op.code) {
    case Copy:
    case Add: return g;
    case Neg: return -g;
    case Sub: return input == 0 ? g : -g;
    case Cast: return cast_gradient(op, x, g);
    case Abs: return select(x.apply(Lt, 0), -g, select(x.like(0).apply(Lt, x), g, g.like(0)));
    case Max:
    case Min: return extremum_gradient(op.code, x, operand(1 - input), g);
    case Select: return input == 1 ? masked(operand(0), g, g.like(0)) : masked(operand(0), g.like(0), g);
    default: break;
  }
  const Value y{g.emitter, op.result};
  const Value found = op.inputs.size() == 1 ? unary_gradient(op.code, x, y, g)
                                            : binary_gradient(op.code, input == 0, operand(0), operand(1), y, g);
  return op.code == Mul && is_data ? found : unless_masked(g, found);
}

Value broadcast_quotient_gradient(const Op& op, std::size_t input, Value gradient, Value divisor,
                                  const std::vector<int>& repeated) {
  Emitter& emitter = *gradient.emitter;
  if (input == 1) {
    const Value terms = unless_masked(gradient, gradient * Value{&emitter, op.inputs[0]});
    const Value total{&emitter, emitter.sum(terms.id, repeated)};
    return unless_masked(total, -(total / divisor / divisor));
  }
  const Shape shape = emitter.shape(gradient.id);
  Index index = identity_index(shape.size());
  for (const int axis : repeated) index[axis] = 0;
  const Value reciprocal{&emitter, emitter.remap((divisor.like(1) / divisor).id, index, shape)};
  return unless_masked(gradient, gradient * reciprocal);
}

Value sum_gradient(const Op& op, Value gradient) {
  Emitter& emitter = *gradient.emitter;
  const Shape shape = emitter.shape(op.inputs[0]);
  const std::vector<int>& axes = op.as<Reduction>().axes;
  Index index = identity_index(shape.size());
  for (const int axis : axes) index[axis] = op.code == Reduce ? Sym(0) : shape[axis] - 1 - index[axis];
  const TensorId moved = emitter.remap(gradient.id, index, shape);
  if (op.code == Reduce) return {&emitter, moved};
  const TensorId sums =
      emitter.make({.code = Scan, .inputs = {moved}, .attributes = op.attributes}, emitter.dtype(moved), shape);
  return {&emitter, emitter.remap(sums, index, shape)};
}

Value matmul_gradient(const Op& op, std::size_t operand, Value gradient, unsigned shared, bool is_transposed) {
  Emitter& emitter = *gradient.emitter;
  TensorId g = gradient.id;
  // As in PyTorch. An FP16 gradient might underflow, so that stays wide.
  if (emitter.dtype(op.inputs[0]) == DType::BF16 && emitter.dtype(op.inputs[1]) == DType::BF16) {
    g = emitter.cast(g, DType::BF16);
  }
  TensorId other = op.inputs[1 - operand];
  TensorId& turned = is_transposed ? g : other;
  turned = transposed(emitter, turned);
  const bool gradient_is_left = (operand == 0) != is_transposed;
  const TensorId product = gradient_is_left ? multiply(emitter, g, other, shared) : multiply(emitter, other, g, shared);
  return {&emitter, is_transposed ? transposed(emitter, product) : product};
}

}  // namespace tw::autodiff
