// sin, cos and tan of a tile, by Cody and Waite's range reduction. It needs no fused multiply-add.
#include "targets/ascend/lowering/scalar_text.h"
#include "targets/ascend/lowering/terms.h"

namespace tw::ascend {
namespace {

using enum OpCode;
using namespace terms;

/// Up to here sin and cos are within 1.6 ulp, and tan within 3.6, on every FP32 value.
constexpr double kLargestAngle = 0x1p21;

/// `angle - turns * pi / 2`. The turns are split at 4096, and pi / 2 into parts of 12 bits, so each step is exact.
Term remainder_of(const Term& angle, const Term& turns) {
  constexpr std::array kParts{3217 * 0x1p-11, -37 * 0x1p-23,  -1502 * 0x1p-35,
                              361 * 0x1p-47,  -989 * 0x1p-59, 0x1.313198a2e037p-61};
  const Term high = (turns + 0x1.8p35) - 0x1.8p35;
  const Term low = turns - high;
  const auto step = [&](std::size_t part) { return low * kParts[part] + high * kParts[part + 1]; };
  const Term exact = angle - high * kParts[0] - step(0) - step(1);
  const Term third = step(2);
  const Term rounded = exact - third;
  return rounded + (exact - rounded - third - step(3)) - step(4);
}

/// For an angle from 0 to kLargestAngle. The remainder is below 1, where Taylor's series are short.
Term of_moderate_angle(OpCode code, const Term& angle) {
  // The sum is an integer, and its low bits are those of the number of quarter turns.
  const Term shifted = angle * 0.63661977236758134 + 0x1.8p23;
  const Term r = remainder_of(angle, shifted - 0x1.8p23);
  const Term z = r * r;
  const Term sine = r + r * z * polynomial(z, {-1. / 6, 1. / 120, -1. / 5040, 1. / 362880, -1. / 39916800});
  const Term cosine = polynomial(z, {1, -1. / 2, 1. / 24, -1. / 720, 1. / 40320, -1. / 3628800});
  const Term bits = bits_as(DType::I32, shifted);
  const Term quadrant = code == Cos ? bits + word(1) : bits;
  const Term is_even = equal(left(quadrant, 31), word(0));
  if (code == Tan) return choose(is_even, sine, -cosine) / choose(is_even, cosine, sine);
  const Term sign = bits_as(DType::F32, left(right(quadrant, 1), 31) + word(0x3f800000));
  return choose(is_even, sine, cosine) * sign;
}

}  // namespace

Value expand_trigonometric(TileMath& math, OpCode code, const Value& x) {
  const Value angle = size(x).value(math);
  const Value result = of_moderate_angle(code, angle).value(math);
  const Term is_large = kLargestAngle < Term(angle);
  math.if_any(is_large.value(math), [&] {
    Statement patch;
    const std::string tile = math.out().use(patch, math.tile(result), Pipe::S, true);
    const std::string given = math.element(patch, angle);
    patch.text = math.for_each_element(
        result.span, cat("if (", given, " > ", TileMath::real(kLargestAngle).text, ") ", tile, ".SetValue(",
                         math.position(result), ", ", operation_text(code, DType::F32, {given}), ");"));
    math.out().add(std::move(patch));
  });
  // Even for cos the vector unit writes the last tile, which can then be double-buffered.
  const Term sign_of_x = left(right(bits_as(DType::I32, x), 31), 31) + word(0x3f800000);
  return (Term(result) * (code == Cos ? Term(1) : bits_as(DType::F32, sign_of_x))).value(math);
}

}  // namespace tw::ascend
