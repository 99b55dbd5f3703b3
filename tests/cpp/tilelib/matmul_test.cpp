#include "cpu/matmul_engine.h"
#include "matmul_checks.h"

namespace tl::test {
namespace {

template <class A, class B, class C>
void check(Shape shape, Layout a_layout, Layout b_layout, Layout c_layout) {
  check_matmul<A, B, C>([](auto... arguments) { return matmul(arguments...); }, shape, a_layout, b_layout, c_layout);
}

template <class A, class B, class C>
void check_shapes() {
  auto random = seeded(1);
  const auto layout = [&](unsigned choices) { return static_cast<Layout>(random() % 2 == 0 ? 0 : random() % choices); };
  const auto both_ways = [&](Shape shape) {
    check<A, B, C>(shape, layout(4), Layout::RowMajor, layout(3));
    check<A, B, C>(shape, layout(4), Layout::ColumnMajor, layout(3));
  };
  for (const i64 m : {0, 1, 2, 3, 4, 5, 6, 8, 12, 13, 31}) {
    for (const i64 n : {0, 1, 7, 16, 64, 77}) {
      for (const i64 k : {0, 1, 2, 15, 32, 71}) both_ways({m, n, k});
      check<A, B, C>({m, n, 37}, layout(4), n % 2 == 0 ? Layout::Repeated : Layout::Reversed, layout(3));
    }
  }
  // More than one block or slice, along each axis and by each method.
  for (const Shape shape : {Shape{1, 8403, 67},
                            {1, 300, 1001},
                            {7, 70, 8301},
                            {1, 13, 4123},
                            {2, 500, 601},
                            {20, 1100, 331},
                            {14, 600, 1031},
                            {1100, 20, 515},
                            {230, 140, 33},
                            {300, 2, 300}}) {
    both_ways(shape);
  }
  // A transposed left operand, as in a weight's gradient, with each width of the last tile.
  for (const i64 n : {13, 30, 80, 96, 100})
    check<A, B, C>({55, n, 301}, Layout::ColumnMajor, Layout::RowMajor, Layout::RowMajor);
}

TEST(Matmul, F32) { check_shapes<f32, f32, f32>(); }
TEST(Matmul, Bf16RoundedOnce) { check_shapes<bf16, bf16, bf16>(); }
TEST(Matmul, MixedFloats) { check_shapes<f16, f8e4m3, f32>(); }
TEST(Matmul, F64) { check_shapes<f64, f64, f64>(); }
TEST(Matmul, Int8) { check_shapes<i8, i8, i32>(); }
TEST(Matmul, MixedBytes) { check_shapes<i8, u8, i32>(); }
TEST(Matmul, Int16) { check_shapes<i16, i16, i32>(); }

TEST(Matmul, TheLeastInt8DoesNotSaturate) {
  constexpr i64 kSize = 1500;
  const std::vector<i8> least(kSize * kSize, -128);
  for (const i64 m : {1, 20}) {
    for (const Matrix<const i8> b : {Matrix<const i8>{least.data(), kSize, 1}, {least.data(), 1, kSize}}) {
      std::vector<i32> c(m * 64);
      TestContext context;
      ASSERT_TRUE(
          matmul(&context, m, 64, kSize, Matrix<const i8>{least.data(), kSize, 1}, b, Matrix<i32>{c.data(), 64, 1}));
      EXPECT_TRUE(c == std::vector<i32>(m * 64, 128 * 128 * kSize));
    }
  }
}

TEST(Matmul, AddsToItsResult) {
  constexpr i64 kN = 53;
  constexpr i64 kK = 70;
  const std::vector<i8> threes(kN * kK, 3);
  for (const i64 m : {1, 5, 40}) {
    for (const Matrix<const i8> b : {Matrix<const i8>{threes.data(), kN, 1}, {threes.data(), 1, kK}}) {
      std::vector<i32> c(m * kN, 7);
      TestContext context;
      ASSERT_TRUE(
          matmul(&context, m, kN, kK, Matrix<const i8>{threes.data(), kK, 1}, b, Matrix<i32>{c.data(), kN, 1}, true));
      EXPECT_TRUE(c == std::vector<i32>(m * kN, 7 + 9 * kK));
    }
  }
}

TEST(Matmul, HowWorkIsSharedChangesNoBit) {
  constexpr i64 kN = 1101;
  constexpr i64 kK = 1203;
  auto random = seeded(1);
  std::vector<f32> values(kN * kK);
  for (f32& value : values) value = std::normal_distribution<f32>()(random);
  for (const i64 m : {1, 8, 200}) {
    for (const Matrix<const f32> b : {Matrix<const f32>{values.data(), kN, 1}, {values.data(), 1, kK}}) {
      const auto result_in = [&](i64 grain) {
        std::vector<f32> c(m * kN);
        TestContext context(grain);
        EXPECT_TRUE(
            matmul(&context, m, kN, kK, Matrix<const f32>{values.data(), kK, 1}, b, Matrix<f32>{c.data(), kN, 1}));
        return c;
      };
      const std::vector<f32> whole = result_in(INT64_MAX);
      EXPECT_TRUE(whole == result_in(1) && whole == result_in(7)) << m;
    }
  }
}

TEST(Matmul, ReportsALackOfScratchMemory) {
  const std::vector<bf16> zeros(100 * 100);
  std::vector<bf16> c(100 * 100);
  const Matrix<const bf16> a{zeros.data(), 100, 1};
  for (const std::size_t chunks : {0, 1, 2}) {
    TestContext context(1, chunks);
    EXPECT_FALSE(matmul(&context, 100, 100, 100, a, a, Matrix<bf16>{c.data(), 100, 1}));
    EXPECT_EQ(context.fault.message, Fault::kOutOfMemory);
  }
}

}  // namespace
}  // namespace tl::test
