// The scalar unit's routines, against this machine's arithmetic and the interpreter's formats.
#include <gtest/gtest.h>

#include <bit>
#include <cmath>
#include <random>

#include "ascend/scalars.h"
#include "interpreter/float_formats.h"

namespace {

using namespace tl::npu;

f64 soft(double value) { return {std::bit_cast<std::uint64_t>(value)}; }
double hard(f64 value) { return std::bit_cast<double>(value.bits); }

bool same(double a, double b) { return std::isnan(a) ? std::isnan(b) : soft(a).bits == soft(b).bits; }

/// Special values, any bits, and numbers close enough together to cancel.
std::vector<double> samples() {
  std::vector<double> values{0,       -0.0,     1,         -1, 3, 0.1, 5e-324, 2.2250738585072014e-308,
                             1.7e308, INFINITY, -INFINITY, NAN};
  std::mt19937_64 random(1);  // NOLINT(*-msc51-cpp, bugprone-random-generator-seed)
  for (int drawn = 0; drawn < 60; ++drawn) {
    values.push_back(std::bit_cast<double>(random()));
    values.push_back(std::ldexp(std::uniform_real_distribution(-1.0, 1.0)(random), drawn - 30));
    values.push_back(-std::nextafter(values.back(), 0));
  }
  return values;
}

TEST(SoftwareDoubles, RoundAsHardwareDoes) {
  for (const double a : samples()) {
    EXPECT_TRUE(same(hard(tl::npu::sqrt(soft(a))), std::sqrt(a))) << a;
    for (const double b : samples()) {
      EXPECT_TRUE(same(hard(soft(a) + soft(b)), a + b)) << a << " + " << b;
      EXPECT_TRUE(same(hard(soft(a) * soft(b)), a * b)) << a << " * " << b;
      EXPECT_TRUE(same(hard(soft(a) / soft(b)), a / b)) << a << " / " << b;
      EXPECT_TRUE(same(hard(tl::npu::fmod(soft(a), soft(b))), std::fmod(a, b))) << a << " % " << b;
      EXPECT_EQ(soft(a) <= soft(b), a <= b);
    }
  }
}

void expect_near(double actual, double expected, double tolerance) {
  EXPECT_TRUE(same(actual, expected) || std::abs(actual - expected) <= tolerance * std::abs(expected) + 1e-322)
      << actual << " is not " << expected;
}

TEST(SoftwareDoubles, HaveExponentialsAndLogarithms) {
  for (const double a : samples()) {
    expect_near(hard(tl::npu::exp(soft(a))), std::exp(a), 1e-15);
    expect_near(hard(tl::npu::log(soft(a))), std::log(a), 1e-15);
    expect_near(hard(tl::npu::cbrt(soft(a))), std::cbrt(a), 1e-15);
    for (const double b : {0.0, 2.0, -3.0, 0.5, 101.0, -1e300, double{INFINITY}}) {
      expect_near(hard(tl::npu::pow(soft(a), soft(b))), std::pow(a, b), 1e-12);
    }
  }
}

TEST(ScalarUnit, ReducesAnyAngle) {
  for (std::uint64_t bits = 0; bits >> 32 == 0; bits += 214'013) {
    const auto angle = std::bit_cast<float>(static_cast<std::uint32_t>(bits));
    expect_near(tl::npu::sin(angle), std::sin(double{angle}), 3e-7);
    expect_near(tl::npu::cos(angle), std::cos(double{angle}), 3e-7);
  }
}

TEST(ScalarUnit, HasTheInterpretersFormats) {
  using tw::DType;
  const std::pair<Format, DType> formats[] = {{Format::E4M3, DType::F8E4M3}, {Format::E5M2, DType::F8E5M2},
                                              {Format::E8M0, DType::F8E8M0}, {Format::HF8, DType::HF8},
                                              {Format::F16, DType::F16},     {Format::BF16, DType::BF16}};
  for (const auto& [format, dtype] : formats) {
    const int bytes = tw::info(dtype).bytes;
    for (std::uint64_t code = 0; code >> (8 * bytes) == 0; code += bytes == 1 ? 1 : 97) {
      const double value = tw::interpreter::decode_float(dtype, code);
      ASSERT_TRUE(same(decode(format, code), value)) << code;
      for (const double factor : {1.0, 1.03125, 1.0625, 1.125, 1.25, 1.5, 0.75, 0.5, 0.3, 3.0}) {
        for (int mode = 0; mode < 14; ++mode) {
          const tw::Conversion conversion{static_cast<tw::Rounding>(mode / 2), mode % 2 == 1};
          ASSERT_EQ(pack(format, exactly(soft(value * factor)), static_cast<Rounding>(mode / 2), conversion.saturate),
                    tw::interpreter::encode_float(dtype, value * factor, conversion))
              << tw::to_string(dtype) << ' ' << value * factor << " in mode " << mode;
        }
      }
    }
  }
}

}  // namespace
