// The FP32 functions that the vector unit lacks, from exp, log, sqrt and arithmetic. They are as accurate as those are,
// to a few ulp. The fitted coefficients are the CPU target's, from tools/fit_polynomials.py.
#include <limits>

#include "targets/ascend/lowering/terms.h"

namespace tw::ascend {
namespace {

using enum OpCode;
using namespace terms;

constexpr double kInfinity = std::numeric_limits<double>::infinity();
constexpr double kNaN = std::numeric_limits<double>::quiet_NaN();
constexpr double kLn2 = 0.69314718055994531;
constexpr double kHalfPi = 1.5707963267948966;

Term expm1(const Term& x) {
  const Term series = polynomial(x, {1. / 2, 1. / 6, 1. / 24, 1. / 120, 1. / 720, 1. / 5040, 1. / 40320, 1. / 362880});
  return with_sign_of(x, choose(size(x) < 0.7, x + x * x * series, op(Exp, {x}) - 1));
}

Term log1p(const Term& x) {
  const Term sum = x + 1;
  // What the addition lost, times the slope there. At 0 and at infinity that is NaN, and nothing is needed.
  const Term lost = (x - (sum - 1)) / sum;
  return choose(equal(x, 0), x, op(Log, {sum}) + choose(equal(lost, lost), lost, 0));
}

Term exp2(const Term& x) {
  const Term bounded = between(x, -152, 129);
  const Term whole = op(Rint, {bounded});
  // In two factors, since one exponent cannot span the range.
  const Term half = op(Floor, {whole * 0.5});
  const auto power = [](const Term& n) {
    return bits_as(DType::F32, op(Shl, {converted(DType::I32, n + 127), word(23)}));
  };
  return op(Exp, {(bounded - whole) * kLn2}) * power(half) * power(whole - half);
}

/// `exponent * log(2) + log(fraction)` in some base, so that powers of two come out exact in base 2.
Term logarithm(const Term& x, double of_two_high, double of_two_low, double of_e) {
  constexpr std::int32_t kRootOfHalf = 0x3f3504f3;
  const Term bits = bits_as(DType::I32, x) - word(kRootOfHalf);
  const Term exponent = converted(DType::F32, op(Shr, {bits, word(23)}));
  const Term fraction = bits_as(DType::F32, op(And, {bits, word(0x7fffff)}) + word(kRootOfHalf));
  const Term usual = exponent * of_two_high + (op(Log, {fraction}) * of_e + exponent * of_two_low);
  return choose(op(And, {0x1p-126 < x, x < kInfinity}), usual, op(Log, {x}) * of_e);
}

/// Half of e^size, which overflows later than e^size does.
Term half_exp(const Term& size) {
  const Term half = op(Exp, {size * 0.5});
  return half * 0.5 * half;
}

Term sinh(const Term& x) {
  const Term grown = expm1(size(x));
  return with_sign_of(x, choose(size(x) < 80, (grown + grown / (grown + 1)) * 0.5, half_exp(size(x))));
}

Term cosh(const Term& x) {
  const Term grown = op(Exp, {size(x)});
  return choose(size(x) < 80, grown * 0.5 + 0.5 / grown, half_exp(size(x)));
}

Term tanh(const Term& x) {
  const Term z = x * x;
  const Term small = x + x * z *
                             polynomial(z, {-0.33333333, 0.13333333, -0.053968254, 0.021869489, -0.0088632355,
                                            0.0035921280, -0.0011758});
  const Term large = with_sign_of(x, 1 - 2 / (op(Exp, {size(x) * 2}) + 1));
  return choose(op(And, {0 < z, z < 0.25}), small, choose(equal(z, 0), x, large));
}

/// asinh or acosh, which is log1p(`less_one`) until x^2 swamps 1, and then log(2x).
Term inverse_hyperbolic(const Term& x, const Term& less_one) {
  return choose(x < 0x1p26, log1p(less_one), op(Log, {x}) + kLn2);
}

Term atan2(const Term& y, const Term& x) {
  const Term height = size(y);
  const Term width = size(x);
  const Term ratio = op(Min, {height, width}) / op(Max, {height, width});
  const Term z = ratio * ratio;
  const Term shallow = ratio + ratio * z *
                                   polynomial(z, {-0.33333153, 0.19993769, -0.14211024, 0.10665893, -0.075519934,
                                                  0.043209426, -0.01636652, 0.0029203598});
  // Two zeros or two infinities have no quotient.
  const Term diagonal = choose(equal(width, 0), 0, kHalfPi / 2);
  const Term angle = choose(equal(height, width), diagonal, choose(width < height, kHalfPi - shallow, shallow));
  return with_sign_of(y, choose(with_sign_of(x, 1) < 0, 2 * kHalfPi - angle, angle));
}

Term erf(const Term& x) {
  const Term bounded = between(x, -4, 4);
  const Term y =
      bounded + bounded * polynomial(bounded * bounded, {0.12837921, 0.34221974, 0.08048014, 0.012590064, 0.001459971,
                                                         9.343385e-05, 2.5103527e-05, -1.5906919e-06, 2.1870858e-07});
  return y / root(y * y + 1);
}

Term erfc(const Term& x) {
  const Term far = op(Min, {size(x), 10.1});
  const Term shape =
      polynomial((far - 2) / (far + 2), {1.0215827, -0.6871607, 0.27947083, -0.036442306, -0.021496188, 0.006480653,
                                         0.0030315605, -0.0008508121, -0.00056009187, 7.0482725e-05, 6.8477864e-05});
  // The square of the first part is exact, so the exponent has no error to magnify.
  const Term high = op(Floor, {far * 256}) * (1. / 256);
  const Term tail = op(Exp, {(high - far) * (high + far)}) * shape / (far + 2) * op(Exp, {-(high * high)});
  return choose(x < 0, 2 - tail, tail);
}

Term hypot(const Term& x, const Term& y) {
  // Exact scaling brings the squares into range.
  const Term larger = op(Max, {size(x), size(y)});
  const Term scale = choose(0x1p50 < larger, 0x1p-90, choose(larger < 0x1p-50, 0x1p90, 1));
  const Term a = x * scale;
  const Term b = y * scale;
  return choose(op(Or, {equal(size(x), kInfinity), equal(size(y), kInfinity)}), kInfinity, root(a * a + b * b) / scale);
}

std::optional<Term> expansion(OpCode code, const Term& x, const Term& y) {
  switch (code) {
    // TRSQRT is only an estimate on some chips.
    case Rsqrt: return 1 / root(x);
    case Sigmoid: return 1 / (op(Exp, {-x}) + 1);
    case Exp2: return exp2(x);
    case Expm1: return expm1(x);
    case Log1p: return log1p(x);
    case Log2: return logarithm(x, 1, 0, 1 / kLn2);
    case Log10: return logarithm(x, 0x1.3440p-2, 0.30102999566398120 - 0x1.3440p-2, 0.43429448190325183);
    case Sinh: return sinh(x);
    case Cosh: return cosh(x);
    case Tanh: return tanh(x);
    case Asinh: return with_sign_of(x, inverse_hyperbolic(size(x), size(x) + x * x / (root(x * x + 1) + 1)));
    case Acosh: return choose(x < 1, kNaN, inverse_hyperbolic(x, (x - 1) + root((x - 1) * (x + 1))));
    case Atanh: return choose(1 < size(x), kNaN, with_sign_of(x, log1p(size(x) * 2 / (1 - size(x))) * 0.5));
    case Atan: return atan2(x, 1);
    case Atan2: return atan2(x, y);
    case Asin: return atan2(x, root((1 - x) * (x + 1)));
    case Acos: return atan2(root((1 - x) * (x + 1)), x);
    case Erf: return erf(x);
    case Erfc: return erfc(x);
    case Hypot: return hypot(x, y);
    default: return std::nullopt;
  }
}

}  // namespace

std::optional<Value> expand_function(TileMath& math, OpCode code, const std::vector<Value>& inputs) {
  if ((code == Sin || code == Cos || code == Tan) && inputs[0].is_tile())
    return expand_trigonometric(math, code, inputs[0]);
  const std::optional<Term> term = expansion(code, inputs.front(), inputs.back());
  return term ? std::optional(term->value(math)) : std::nullopt;
}

}  // namespace tw::ascend
