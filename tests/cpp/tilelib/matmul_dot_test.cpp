// The matmul for dot-product instructions, emulated, and on the instructions themselves if the flags allow.
#include "cpu/matmul_dot_trial.h"
#include "emulated_instructions.h"
#include "matmul_checks.h"

namespace tl::test {
namespace {

using gemm::TileUnit;
using gemm::VectorUnit;

template <class Unit, class T, class C>
bool multiply(Context* context, Shape shape, Matrix<const T> a, Matrix<const T> b, Matrix<C> c) {
  const gemm::Problem<T, T, C> problem{
      shape.m, shape.n, shape.k, {a.data, a.row_stride, a.column_stride}, {b.data, b.column_stride, b.row_stride}, c};
  return gemm::DotPanels<Unit, T, T, C>(problem).run(context);
}

template <class Unit, class C = typename Unit::Sum>
void check(Shape shape, Layout a_layout, Layout b_layout, Layout c_layout) {
  using T = typename Unit::Operand;
  const auto method = [](Context* context, i64 m, i64 n, i64 k, Matrix<const T> a, Matrix<const T> b, Matrix<C> c) {
    return multiply<Unit>(context, {m, n, k}, a, b, c);
  };
  check_matmul<T, T, C>(method, shape, a_layout, b_layout, c_layout);
}

template <class Unit>
class DotUnit : public testing::Test {
  void SetUp() override {
    if (!Unit::is_permitted()) GTEST_SKIP() << "the system does not permit these instructions";
  }
};

template <class Unit>
class Int8Unit : public DotUnit<Unit> {};
template <class Unit>
class Bf16Unit : public DotUnit<Unit> {};

// clang-format off
using Int8Units = testing::Types<
#ifdef TL_BYTE_DOT
    VectorUnit<gemm::ByteDot>,
#endif
#ifdef TL_AMX
    TileUnit<gemm::Amx, i8>,
#endif
    VectorUnit<emulated::ByteDot<u8>>, VectorUnit<emulated::ByteDot<i8>>, TileUnit<emulated::Amx, i8>>;

using Bf16Units = testing::Types<
#ifdef TL_BF16_DOT
    VectorUnit<gemm::Bf16Dot>,
#endif
#ifdef TL_AMX
    TileUnit<gemm::Amx, bf16>,
#endif
    VectorUnit<emulated::Bf16Dot>, TileUnit<emulated::Amx, bf16>>;
// clang-format on

struct UnitNames {
  template <class Unit>
  static std::string GetName(int index) {
    const std::string kind = Unit::kWords == 1 ? "Vector" : "Tile";
    return std::strstr(name_of<Unit>(), "emulated") != nullptr ? kind + "Emulated" + std::to_string(index) : kind;
  }
};

TYPED_TEST_SUITE(Int8Unit, Int8Units, UnitNames);
TYPED_TEST_SUITE(Bf16Unit, Bf16Units, UnitNames);

template <class Unit>
void check_shapes() {
  EXPECT_TRUE(gemm::passes_trial<Unit>());
  auto random = seeded(1);
  const auto layout = [&](unsigned choices) { return static_cast<Layout>(random() % choices); };
  for (const i64 m : {1, 14, 32, 51}) {
    for (const i64 n : {1, 16, 33, 64, 77}) {
      for (const i64 k : {1, 2, 3, 15, 64, 71, 130}) check<Unit>({m, n, k}, layout(4), layout(4), layout(3));
    }
  }
  // More than one slice, block or panel, along each axis.
  for (const Shape shape :
       {Shape{50, 20, 1031}, {13, 300, 1025}, {800, 3, 1027}, {400, 70, 9}, {22, 300, 1100}, {15, 333, 200}}) {
    check<Unit>(shape, Layout::RowMajor, Layout::ColumnMajor, Layout::RowMajor);
    check<Unit>(shape, Layout::ColumnMajor, Layout::RowMajor, layout(3));
  }
}

TYPED_TEST(Int8Unit, AnyShapeAndLayout) { check_shapes<TypeParam>(); }
TYPED_TEST(Bf16Unit, AnyShapeAndLayout) { check_shapes<TypeParam>(); }

TYPED_TEST(Int8Unit, ExtremesDoNotSaturateAndSumsWrap) {
  for (const auto& [left, right] : {std::pair<i8, i8>{-128, -128}, {127, -128}, {-128, 127}, {127, 127}}) {
    const i64 k = left == -128 && right == -128 ? 140001 : 1500;
    i32 sum = 0;
    TestContext context;
    const Matrix<const i8> a{&left, 0, 0};
    ASSERT_TRUE(multiply<TypeParam>(&context, {1, 1, k}, a, {&right, 0, 0}, Matrix<i32>{&sum, 1, 1}));
    EXPECT_EQ(sum, static_cast<i32>(k * left * right));
  }
}

/// Some emulators get the signs of AMX wrong, and can still run this.
TYPED_TEST(Int8Unit, BytesThatAreNotNegative) {
  const Shape shape{35, 70, 1101};
  auto random = seeded(1);
  std::vector<i8> bytes((shape.m + shape.n) * shape.k);
  for (i8& byte : bytes) byte = static_cast<i8>(random() % 128);
  const Matrix<const i8> a{bytes.data(), shape.k, 1};
  const Matrix<const i8> b{bytes.data() + shape.m * shape.k, shape.n, 1};
  std::vector<i32> c(shape.m * shape.n);
  TestContext context;
  ASSERT_TRUE(multiply<TypeParam>(&context, shape, a, b, Matrix<i32>{c.data(), shape.n, 1}));
  for (i64 i = 0; i < shape.m * shape.n; ++i) {
    i32 sum = 0;
    for (i64 l = 0; l < shape.k; ++l) sum += a.data[i / shape.n * shape.k + l] * b.data[l * shape.n + i % shape.n];
    ASSERT_EQ(c[i], sum) << i;
  }
}

TYPED_TEST(Int8Unit, ReportsALackOfScratchMemory) {
  const i8 one = 1;
  i32 sum = 0;
  for (const std::size_t chunks : {0, 1, 2}) {
    TestContext context(1, chunks);
    const Matrix<const i8> a{&one, 0, 0};
    EXPECT_FALSE(multiply<TypeParam>(&context, {1, 1, 9}, a, a, Matrix<i32>{&sum, 1, 2}));
    EXPECT_EQ(context.fault.message, Fault::kOutOfMemory);
  }
}

TYPED_TEST(Bf16Unit, ANarrowResultIsRoundedOnce) {
  check<TypeParam, bf16>({33, 19, 1100}, Layout::RowMajor, Layout::RowMajor, Layout::RowMajor);
}

bf16 truncated(f32 x) { return static_cast<bf16>(std::bit_cast<u32>(x) >> 16); }

/// Row-major operands of random normal values, which a test may then change.
template <class Unit>
struct Bf16Matmul {
  explicit Bf16Matmul(Shape sizes) : shape(sizes), a(shape.m * shape.k), b(shape.k * shape.n), c(shape.m * shape.n) {
    auto random = seeded(1);
    for (bf16& value : a) value = truncated(std::normal_distribution<f32>()(random));
    for (bf16& value : b) value = truncated(std::normal_distribution<f32>()(random));
  }

  bool run(i64 grain = INT64_MAX) {
    TestContext context(grain);
    return multiply<Unit, bf16, f32>(&context, shape, {a.data(), shape.k, 1}, {b.data(), shape.n, 1},
                                     {c.data(), shape.n, 1});
  }

  Shape shape;
  std::vector<bf16> a, b;
  std::vector<f32> c;
};

TYPED_TEST(Bf16Unit, HowWorkIsSharedChangesNoBit) {
  Bf16Matmul<TypeParam> problem({14, 200, 1062});
  ASSERT_TRUE(problem.run());
  const std::vector<f32> whole = problem.c;
  for (const i64 grain : {1, 3}) {
    ASSERT_TRUE(problem.run(grain));
    EXPECT_TRUE(problem.c == whole);
  }
}

TYPED_TEST(Bf16Unit, InfinityAndNaNStayInTheirRowAndColumn) {
  Bf16Matmul<TypeParam> problem({13, 13, 3});
  problem.a[3] = truncated(NAN);
  problem.b[2 * 13 + 5] = truncated(INFINITY);
  ASSERT_TRUE(problem.run());
  for (i64 i = 0; i < 13 * 13; ++i) {
    EXPECT_EQ(std::isnan(problem.c[i]), i / 13 == 1);
    EXPECT_EQ(std::isinf(problem.c[i]), i / 13 != 1 && i % 13 == 5);
  }
}

TYPED_TEST(Bf16Unit, IsExactAroundTheSubnormals) {
  Bf16Matmul<TypeParam> problem({1, 1, 2});
  for (int exponent = -133; exponent < -90; ++exponent) {
    for (const int other : {-2, -1, 0, 1, 100}) {
      // While a is normal, the products cancel but for the last places of both operands.
      const std::vector<bf16> tiny = {truncated(std::ldexp(129.0F / 128, exponent)),
                                      truncated(std::ldexp(130.0F / 128, exponent))};
      const std::vector<bf16> plain = {truncated(std::ldexp(129.0F / 128, other)), truncated(std::ldexp(-1.0F, other))};
      const Exact wanted = value_of(tiny[0]) * value_of(plain[0]) + value_of(tiny[1]) * value_of(plain[1]);
      for (const bool in_a : {true, false}) {
        problem.a = in_a ? tiny : plain;
        problem.b = in_a ? plain : tiny;
        ASSERT_TRUE(problem.run());
        EXPECT_EQ(problem.c[0], wanted) << exponent << ' ' << other;
      }
    }
  }
}

TYPED_TEST(Bf16Unit, ASubnormalSumSurvivesLaterSlicesAndLeavesDistantTilesAlone) {
  Bf16Matmul<TypeParam> problem({100, 130, 1030});
  const i64 n = problem.shape.n;
  const i64 k = problem.shape.k;
  const i64 row = 59;
  const i64 column = 127;
  std::fill_n(problem.a.begin() + row * k, k, bf16{});
  ASSERT_TRUE(problem.run());
  const std::vector<f32> before = problem.c;
  problem.a[row * k + 9] = problem.b[9 * n + column] = truncated(0x1p-70F);
  ASSERT_TRUE(problem.run());
  const std::vector<f32> whole = problem.c;
  EXPECT_EQ(whole[row * n + column], 0x1p-140F);
  for (i64 i = 0; i < 20 * n; ++i) ASSERT_TRUE(i % n == column || whole[i] == before[i]) << i;
  ASSERT_TRUE(problem.run(1));
  EXPECT_TRUE(problem.c == whole);
}

TEST(Bf16DotUnit, WideningChangesNoBit) {
#ifdef TL_BF16_DOT
  Bf16Matmul<VectorUnit<gemm::Bf16Dot>> instruction({7, 20, 531});
#else
  Bf16Matmul<VectorUnit<emulated::Bf16Dot>> instruction({7, 20, 531});
#endif
  Bf16Matmul<VectorUnit<gemm::WidenedBf16Dot>> widened(instruction.shape);
  ASSERT_TRUE(instruction.run() && widened.run());
  EXPECT_TRUE(instruction.c == widened.c);
}

/// As if the operands of vpdpbusd had been written the wrong way round.
struct SwappedDot : emulated::ByteDot<u8> {
  static Vec<i32> add_products(Vec<i32> a, Vec<i32> b, Vec<i32> sum) { return ByteDot::add_products(b, a, sum); }
};

TEST(DotTrial, AWrongUnitIsNotTrustedAndIsAnnouncedOnce) {
  testing::internal::CaptureStderr();
  EXPECT_TRUE(gemm::is_trusted<VectorUnit<emulated::ByteDot<u8>>>());
  EXPECT_FALSE(gemm::is_trusted<VectorUnit<SwappedDot>>());
  EXPECT_FALSE(gemm::is_trusted<VectorUnit<SwappedDot>>());
  const std::string said = testing::internal::GetCapturedStderr();
  EXPECT_NE(said.find("failed a trial"), std::string::npos);
  EXPECT_EQ(said.find('\n'), said.size() - 1);
}

}  // namespace
}  // namespace tl::test
