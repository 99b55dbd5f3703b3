// What expressions compute, against plain loops in double precision.
#include <algorithm>
#include <bit>
#include <cmath>
#include <numeric>
#include <thread>

#include "support.h"

namespace {

using Atvoss::CastMode;
using Atvoss::LAST_DIM;
using Atvoss::ParamUsage;
using Atvoss::Shape;
using enum Atvoss::Pattern;

TEST(Elementwise, EveryFunctionAtRaggedSizes) {
  const auto statements = [] {
    constexpr auto x = in<1>;
    constexpr auto y = in<2>;
    const auto scale = Atvoss::PlaceHolder<3, float>();
    return (out<4> = Max(Abs(x), y) * scale + Min(0.5F, -x) / Sqrt(y) - Log(y) * Exp(x) + 2 / y,
            out<5> = Power<3>(x) + Power<-2>(y) + Power<7>(y) + Divs<8>(x) + Tanh(x) * Sigmoid(y) * Rsqrt(y),
            out<6> = Select((x > 0 && x <= y) || !(x >= -1) || x == y, x, Select(x != 0, 7, scale)));
  };
  for (const std::uint64_t size : {1, 31, 33, 100'003}) {
    Array<float> x({size}), y({size}, 0.5, 2), a({size}), b({size}), c({size});
    ASSERT_EQ(run(statements, *x, *y, 1.5F, *a, *b, *c), 0);
    a.expect([&](auto i) {
      return std::max(std::abs(x[i]), y[i]) * 1.5 + std::min(0.5, -x[i]) / std::sqrt(y[i]) -
             std::log(y[i]) * std::exp(x[i]) + 2 / y[i];
    });
    b.expect([&](auto i) {
      return std::pow(x[i], 3) + std::pow(y[i], -2) + std::pow(y[i], 7) + x[i] / 8 +
             std::tanh(x[i]) / (1 + std::exp(-y[i])) / std::sqrt(y[i]);
    });
    c.expect([&](auto i) { return (x[i] > 0 && x[i] <= y[i]) || x[i] < -1 ? x[i] : 7; });
  }
}

TEST(Elementwise, IntegersDivideAsInCpp) {
  Array<std::int32_t> x({99}, -50, 50), y({99}, -9, -1), z({99});
  const auto statements = [] {
    constexpr auto a = in<1, std::int32_t>;
    return out<4, std::int32_t> = a / in<2, std::int32_t> + Divs<3>(Power<5>(a)) * Atvoss::PlaceHolder<3, int>() +
                                  100 / in<2, std::int32_t>;
  };
  ASSERT_EQ(run(statements, *x, *y, -2, *z), 0);
  z.expect(
      [&](auto i) { return std::trunc(x[i] / y[i]) + std::trunc(std::pow(x[i], 5) / 3) * -2 + std::trunc(100 / y[i]); },
      0);
  y.set(50, 0);
  EXPECT_EQ(run(statements, *x, *y, -2, *z), -1);
}

TEST(Elementwise, CastsRoundByName) {
  const std::array values = {-2.5F, -1.5F, -0.25F, 0.5F, 2.5F, 2.75F, 3e9F};
  Array<float> x({values.size()}), same({values.size()});
  for (std::size_t at = 0; at < values.size(); ++at) x.set(at, values[at]);
  const auto check = [&]<CastMode kMode>(double (*round)(double)) {
    Array<std::int32_t> y({values.size()});
    ASSERT_EQ(run(
                  [] {
                    return (out<2, std::int32_t> = Cast<kMode, std::int32_t>(in<1>),
                            out<3> = Cast<kMode, float>(in<1>));
                  },
                  *x, *y, *same),
              0);
    y.expect([&](auto i) { return std::min(round(x[i]), double{INT32_MAX}); }, 0);
    same.expect([&](auto i) { return kMode == CastMode::CAST_NONE ? x[i] : round(x[i]); }, 0);
  };
  check.operator()<CastMode::CAST_NONE>(std::nearbyint);
  check.operator()<CastMode::CAST_RINT>(std::nearbyint);
  check.operator()<CastMode::CAST_FLOOR>(std::floor);
  check.operator()<CastMode::CAST_CEIL>(std::ceil);
  check.operator()<CastMode::CAST_ROUND>(std::round);
  check.operator()<CastMode::CAST_TRUNC>(std::trunc);
}

template <class Narrow>
void check_conversions() {
  constexpr std::size_t kCount = 1 << 16;
  Array<Narrow> all({kCount}), narrowed({kCount});
  Array<float> widened({kCount}), between({kCount});
  for (std::size_t bits = 0; bits < kCount; ++bits) {
    const auto value = std::bit_cast<Narrow>(static_cast<std::uint16_t>(bits));
    all.set(bits, value);
    between.set(bits, value / 2 + std::bit_cast<Narrow>(static_cast<std::uint16_t>(bits + 1)) / 2);
  }
  const auto statements = [] {
    return (out<3> = Cast<CastMode::CAST_NONE, float>(in<1, Narrow>),
            out<4, Narrow> = Cast<CastMode::CAST_RINT, Narrow>(in<2>));
  };
  ASSERT_EQ(run(statements, *all, *between, *widened, *narrowed), 0);
  const auto same = [](double a, double b) { return a == b || (std::isnan(a) && std::isnan(b)); };
  for (std::size_t at = 0; at < kCount; ++at) {
    ASSERT_TRUE(same(widened[at], all[at])) << at;
    ASSERT_TRUE(same(narrowed[at], Narrow(between[at]))) << at;
  }
}

TEST(Elementwise, TheHostsNarrowFloatsAgreeWithTheKernels) {
  check_conversions<half>();
  check_conversions<bfloat16_t>();
}

TEST(Statements, RunInOrderAndWriteOnlyOutputs) {
  Array<float> x({70}), y({70}), z({70});
  const Array old_x = x, old_y = y;
  const auto statements = [] {
    const auto both = Atvoss::PlaceHolder<2, Atvoss::detail::Tile<float>, ParamUsage::IN_OUT>();
    const auto kept = Atvoss::PlaceHolderTmpLike<1>(both);
    const auto named = in<1> + both;
    // NOLINTNEXTLINE(*-self-assign*, misc-redundant-expression)
    return (kept = both, both = in<1>, in<1> = kept * 3, out<3> = ReduceSum<AR>(kept), out<3> = named, both = both,
            out<3> = out<3> + named);
  };
  ASSERT_EQ(run(statements, *x, *y, *z), 0);
  x.expect([&](auto i) { return old_x[i]; }, 0);
  y.expect([&](auto i) { return old_x[i]; }, 0);
  z.expect([&](auto i) { return 2 * (3 * old_y[i] + old_x[i]); });
}

TEST(Statements, ATemporaryRoundsToItsType) {
  Array<half> x({40}), y({40});
  const auto statements = [] {
    const auto rounded = Atvoss::PlaceHolderTmpLike<1>(in<1, half>);
    return (rounded = in<1, half> + 1024, out<2, half> = rounded - 1024);
  };
  ASSERT_EQ(run(statements, *x, *y), 0);
  y.expect([&](auto i) { return half(x[i] + 1024) - 1024; }, 0);
}

TEST(Tiles, RowsAreAsWideAsTheTileAndTheLastMayBeShort) {
  const auto statements = [] { return out<2> = in<1> / Broadcast<AB>(ReduceSum<AR>(in<1>)); };
  for (const std::uint64_t size : {5, 64, 64 * 11, 64 * 9 + 7}) {
    Array<float> x({size}, 1, 2), y({size});
    ASSERT_EQ((run<Shape<4, 64>>(statements, *x, *y)), 0);
    y.expect([&](std::size_t i) {
      double total = 0;
      for (std::size_t at = i / 64 * 64; at < std::min(i / 64 * 64 + 64, size); ++at) total += x[at];
      return x[i] / total;
    });
  }
}

TEST(Tiles, ColumnsEndAtTheirTile) {
  constexpr std::size_t kRows = 11, kWidth = 20;
  Array<float> x({kRows, kWidth}), y({kRows, kWidth}), lows({3, kWidth}), means({kRows, 1});
  const auto statements = [] {
    return (out<2> = in<1> - Broadcast<BA>(ReduceMean<RA>(in<1>)), out<3> = ReduceMin<RA>(in<1>),
            out<4> = ReduceMean<AR>(in<1>));
  };
  ASSERT_EQ((run<Shape<4, kWidth>>(statements, *x, *y, *lows, *means)), 0);
  const auto column = [&](std::size_t tile, std::size_t at) {
    std::vector<double> values;
    for (std::size_t row = 4 * tile; row < std::min(4 * tile + 4, kRows); ++row) values.push_back(x[row * kWidth + at]);
    return values;
  };
  y.expect([&](std::size_t i) {
    const std::vector<double> values = column(i / kWidth / 4, i % kWidth);
    return x[i] - std::accumulate(values.begin(), values.end(), 0.0) / static_cast<double>(values.size());
  });
  lows.expect([&](std::size_t i) { return std::ranges::min(column(i / kWidth, i % kWidth)); });
  means.expect([&](std::size_t row) {
    double total = 0;
    for (std::size_t at = 0; at < kWidth; ++at) total += x[row * kWidth + at];
    return total / kWidth;
  });
}

TEST(Tiles, ARunTimeWidthWithAVectorForTheColumnsAndOneForTheRows) {
  const auto statements = [] {
    constexpr auto x = in<1, bfloat16_t>;
    const auto scale = Rsqrt(ReduceMean<AR>(x * x) + Atvoss::PlaceHolder<4, double>()) * in<3, bfloat16_t>;
    return out<5, bfloat16_t> = x * Broadcast<AB>(scale) * Broadcast<BA>(in<2, bfloat16_t>);
  };
  for (const auto& [rows, width] : {std::pair<std::uint64_t, std::uint64_t>{1, 9}, {7, 7}, {5, 1}, {40, 1001}}) {
    Array<bfloat16_t> x({rows, width}), weight({width}), gain({rows, 1}), y({rows, width});
    ASSERT_EQ((run<Shape<2, LAST_DIM>>(statements, *x, *weight, *gain, 0.5, *y)), 0);
    y.expect(
        [&, width = width](std::size_t i) {
          double squares = 0;
          for (std::size_t at = i / width * width; at < (i / width + 1) * width; ++at) squares += x[at] * x[at];
          return x[i] / std::sqrt(squares / static_cast<double>(width) + 0.5) * weight[i % width] * gain[i / width];
        },
        1.0 / 256);
  }
}

TEST(Running, BadArgumentsAreRefusedWithTheReason) {
  const auto copy = [] { return out<2> = in<1>; };
  const auto refusal = [](std::int64_t status) { return status == -1 ? std::string(Atvoss::LastError()) : "it ran"; };
  Array<float> x({8, 8}), small({32}), empty({8, 0}), scalar({});
  EXPECT_EQ(refusal(run(copy, *x, *small)), "argument 2 has 32 elements, but the first has 64");
  EXPECT_EQ(refusal(run(copy, *empty, *x)), "argument 1 has no elements");
  EXPECT_EQ(refusal(run(copy, *scalar, *x)), "argument 1 must have from 1 to 8 dims");
  EXPECT_EQ(refusal(run(copy, *x, Atvoss::Tensor<float>(nullptr, {64}))), "argument 2 has no memory");
  EXPECT_EQ(refusal(run([] { return out<2> = out<2> + in<1>; }, *x, *x)),
            "the OUT placeholder 2 is read before it is assigned");
}

TEST(Running, ThreadsShareAnExpression) {
  std::vector<Array<float>> arrays(4, Array<float>({70'001}));
  const Array before = arrays[0];
  {
    std::vector<std::jthread> threads;
    threads.reserve(arrays.size());
    for (Array<float>& each : arrays) {
      threads.emplace_back([&each] { EXPECT_EQ(run([] { return out<2> = in<1> * 4.25; }, *each, *each), 0); });
    }
  }
  for (const Array<float>& each : arrays) each.expect([&](auto i) { return before[i] * 4.25; });
}

}  // namespace
