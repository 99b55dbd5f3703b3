#include "interpreter/arithmetic.h"

#include <cmath>
#include <limits>
#include <numeric>

#include "support/text.h"

namespace tw::interpreter {
namespace {

using enum OpCode;

[[noreturn]] void not_defined(OpCode code, std::string_view operands) {
  internal_error(cat("interpreter: ", info(code).name, " is not defined on ", operands));
}

/// Has the sign of the divisor, except that a zero keeps the dividend's, as in PyTorch.
double floored_remainder(double a, double b) {
  const double rest = std::fmod(a, b);
  return rest != 0 && (rest < 0) != (b < 0) ? rest + b : rest;
}

/// The floor of the exact quotient, not of the rounded one: 1 // 0.1 is 9. A zero divisor gives `a / b`.
double floored_quotient(double a, double b) {
  if (b == 0) return a / b;
  const double rest = std::fmod(a, b);
  const double whole = std::round((a - rest) / b) - (rest != 0 && (rest < 0) != (b < 0) ? 1 : 0);
  return whole == 0 ? std::copysign(0.0, a / b) : whole;
}

/// Special values follow C's Annex F, which is what PyTorch does. Unary ops ignore `b`.
double real_op(OpCode code, double a, double b) {
  switch (code) {
    case Neg: return -a;
    case Abs: return std::abs(a);
    case Floor: return std::floor(a);
    case Ceil: return std::ceil(a);
    case Trunc: return std::trunc(a);
    case Rint: return std::nearbyint(a);  // Ties go to even.
    case Sqrt: return std::sqrt(a);
    case Rsqrt: return 1 / std::sqrt(a);
    case Cbrt: return std::cbrt(a);
    case Exp: return std::exp(a);
    case Exp2: return std::exp2(a);
    case Expm1: return std::expm1(a);
    case Log: return std::log(a);
    case Log2: return std::log2(a);
    case Log10: return std::log10(a);
    case Log1p: return std::log1p(a);
    case Sin: return std::sin(a);
    case Cos: return std::cos(a);
    case Tan: return std::tan(a);
    case Asin: return std::asin(a);
    case Acos: return std::acos(a);
    case Atan: return std::atan(a);
    case Sinh: return std::sinh(a);
    case Cosh: return std::cosh(a);
    case Tanh: return std::tanh(a);
    case Asinh: return std::asinh(a);
    case Acosh: return std::acosh(a);
    case Atanh: return std::atanh(a);
    case Erf: return std::erf(a);
    case Erfc: return std::erfc(a);
    // Neither form overflows, so subnormal results survive.
    case Sigmoid: return a < 0 ? std::exp(a) / (1 + std::exp(a)) : 1 / (1 + std::exp(-a));
    case Add: return a + b;
    case Sub: return a - b;
    case Mul: return a * b;
    case Div: return a / b;
    case FloorDiv: return floored_quotient(a, b);
    case Mod: return floored_remainder(a, b);
    case Fmod: return std::fmod(a, b);
    case Pow: return std::pow(a, b);
    // NaN wins. Between the two zeros, a target may give either.
    case Max: return std::isnan(a) || a >= b ? a : b;
    case Min: return std::isnan(a) || a <= b ? a : b;
    case Atan2: return std::atan2(a, b);
    case Hypot: return std::hypot(a, b);
    default: not_defined(code, "floats");
  }
}

/// Wide enough that no operand, signed or not, and no quotient overflows. Callers keep the low bits.
__extension__ using Wide = __int128;

Wide wide_value(Element element) {
  return element.dtype == DType::U64 ? Wide{element.bits} : Wide{integer_value(element)};
}

std::uint64_t low_bits(Wide value) { return static_cast<std::uint64_t>(value); }
std::uint64_t magnitude(Wide value) { return low_bits(value < 0 ? -value : value); }

/// A negative exponent truncates the fraction, so only 1 and -1 give anything but 0.
std::uint64_t integer_power(Wide base, Wide exponent) {
  if (exponent < 0 && magnitude(base) != 1) return 0;
  std::uint64_t power = 1;
  std::uint64_t square = low_bits(base);
  for (std::uint64_t rest = magnitude(exponent); rest > 0; rest /= 2, square *= square) {
    if (rest % 2 == 1) power *= square;
  }
  return power;
}

Wide integer_division(OpCode code, Wide a, Wide b) {
  if (b == 0) return 0;
  const Wide rest = a % b;
  const bool truncated_upwards = rest != 0 && (rest < 0) != (b < 0);
  if (code == FloorDiv) return a / b - (truncated_upwards ? 1 : 0);
  return code == Mod && truncated_upwards ? rest + b : rest;
}

Wide shift(OpCode code, Wide value, Wide count, DType dtype) {
  const int bits = 8 * info(compute_type(dtype)).bytes;
  if (count < 0 || count >= bits) return code == Shr && value < 0 ? -1 : 0;
  return code == Shr ? value >> count : Wide{low_bits(value) << count};
}

Wide integer_op(OpCode code, Wide a, Wide b, DType dtype) {
  switch (code) {
    case Neg: return -a;
    case Abs: return magnitude(a);  // The most negative value wraps to itself.
    case Not: return dtype == DType::Bool ? 1 - a : ~a;
    case Add: return a + b;
    case Sub: return a - b;
    case Mul: return Wide{low_bits(a) * low_bits(b)};
    case FloorDiv:
    case Mod:
    case Fmod: return integer_division(code, a, b);
    case Pow: return integer_power(a, b);
    case Max: return a >= b ? a : b;
    case Min: return a <= b ? a : b;
    case Gcd: return std::gcd(magnitude(a), magnitude(b));
    case And: return a & b;
    case Or: return a | b;
    case Xor: return a ^ b;
    case Shl:
    case Shr: return shift(code, a, b, dtype);
    default: not_defined(code, "integers");
  }
}

/// NaN is unordered: of the comparisons, only Ne holds.
std::partial_ordering compare(Element a, Element b) {
  if (is_float(a.dtype)) return real_value(a) <=> real_value(b);
  return wide_value(a) <=> wide_value(b);
}

Element truth(bool value) { return {DType::Bool, static_cast<std::uint64_t>(value)}; }

OpCode op_of(Combiner combiner) {
  switch (combiner) {
    case Combiner::Sum: return Add;
    case Combiner::Prod: return Mul;
    case Combiner::Max: return Max;
    case Combiner::Min: return Min;
    default: internal_error("interpreter: a reduction has no combiner");
  }
}

Element round_twice(DType dtype, double value) {
  return convert(rounded(dtype == DType::F64 ? DType::F64 : DType::F32, value), dtype);
}

}  // namespace

Element apply(const Op& op, DType result, const Operands& operands) {
  const auto& [a, b, c] = operands;
  switch (op.code) {
    case Copy:
    case Detach: return convert(a, result);
    case Select: return convert(a.bits != 0 ? b : c, result);
    case Cast: return convert(a, result, op.as<Conversion>());
    case Bitcast: return {result, a.bits};
    case Exp:
      if (const auto* bound = std::get_if<Literal>(&op.attributes); bound != nullptr && real_value(a) > bound->real) {
        internal_error(cat("interpreter: exp is given ", real_value(a), ", above its bound of ", bound->real));
      }
      break;
    case Eq: return truth(std::is_eq(compare(a, b)));
    case Ne: return truth(std::is_neq(compare(a, b)));
    case Lt: return truth(std::is_lt(compare(a, b)));
    case Le: return truth(std::is_lteq(compare(a, b)));
    default: break;
  }
  if (is_float(result)) return rounded(result, real_op(op.code, real_value(a), real_value(b)));
  return wrapped(result, low_bits(integer_op(op.code, wide_value(a), wide_value(b), result)));
}

Element literal_element(DType dtype, const Literal& literal) {
  return is_float(dtype) ? rounded(dtype, literal.real) : wrapped(dtype, static_cast<std::uint64_t>(literal.integer));
}

std::weak_ordering sort_order(Element a, Element b) {
  const std::partial_ordering order = compare(a, b);
  if (order == std::partial_ordering::unordered) return std::isnan(real_value(a)) <=> std::isnan(real_value(b));
  if (std::is_eq(order)) return std::weak_ordering::equivalent;
  return std::is_lt(order) ? std::weak_ordering::less : std::weak_ordering::greater;
}

Accumulator::Accumulator(Combiner combiner, DType result)
    : combiner_(combiner), result_(result), is_float_(is_float(result)) {
  if (combiner == Combiner::Prod) {
    real_ = 1;
    integer_ = 1;
  } else if (combiner == Combiner::Max) {
    real_ = -std::numeric_limits<double>::infinity();
    integer_ = integer_value(lowest(result));
  } else if (combiner == Combiner::Min) {
    real_ = std::numeric_limits<double>::infinity();
    integer_ = integer_value(highest(result));
  }
}

void Accumulator::add(Element element) {
  if (is_float_) {
    real_ = real_op(op_of(combiner_), real_, real_value(element));
  } else {
    integer_ = integer_value(combine(combiner_, result(), element));
  }
}

Element Accumulator::result() const {
  return is_float_ ? round_twice(result_, real_) : wrapped(result_, static_cast<std::uint64_t>(integer_));
}

Element combine(Combiner combiner, Element old, Element value) {
  const OpCode code = op_of(combiner);
  if (is_float(old.dtype)) return round_twice(old.dtype, real_op(code, real_value(old), real_value(value)));
  return wrapped(old.dtype, low_bits(integer_op(code, wide_value(old), wide_value(value), old.dtype)));
}

}  // namespace tw::interpreter
