#include "cpu/permutes.h"

#include <algorithm>

#include "support.h"

namespace tl::test {
namespace {

/// The memory ends with the last element that the lanes in use want.
template <class T, class Count, class Load>
void check_load(const int (&offsets)[16], Count n, const Load& load_lanes) {
  const auto [low, high] = std::minmax_element(offsets, offsets + n.count);
  const Guarded<T> memory(*high - *low + 1);
  for (int i = 0; i <= *high - *low; ++i) memory[i] = from_bits<T>(0x3132333435363701 + i);
  const T* const first = memory.data() - *low;
  const Vec<T> v = load_lanes(first, n);
  bool agrees = true;
  for (int lane = 0; lane < n.count; ++lane) agrees &= same(lane_value<T>(v[lane]), value_of(first[offsets[lane]]));
  EXPECT_TRUE(agrees) << name_of<T>() << ' ' << offsets[1] << ' ' << offsets[15] << " in " << n.count << " lanes";
}

template <bool kCreeps, int... kOffsets>
void check_pattern() {
  Types<u8, bf16, f32, i64>::each([]<class T> {
    const auto fixed = [](const T* p, auto n) { return load_pattern<kOffsets...>(p, n); };
    const auto near = [](const T* p, auto n) { return load_near<kCreeps>(p, pattern<kOffsets...>(), n); };
    check_load<T>({kOffsets...}, All{}, fixed);
    for (i64 count = 1; count <= kLanes; ++count) {
      check_load<T>({kOffsets...}, Few{count}, fixed);
      check_load<T>({kOffsets...}, Few{count}, near);
    }
  });
}

TEST(Permutes, ALoadEndsAtItsLastElement) {
  check_pattern<true, 0, 0, 1, 1, 2, 2, 3, 3, 4, 4, 5, 5, 6, 6, 7, 7>();
  check_pattern<true, 0, 1, 1, 2, 2, 3, 3, 4, 4, 5, 5, 6, 6, 7, 7, 8>();
  check_pattern<false, 0, -1, -2, -3, 0, -1, -2, -3, 0, -1, -2, -3, 0, -1, -2, -3>();
  check_pattern<false, 0, 3, 6, 9, 12, 15, 18, 21, 24, 27, 30, 33, 36, 39, 42, 45>();
}

TEST(Permutes, QuotientsAreExact) {
  for (const i64 divisor : {i64{0}, i64{1}, i64{3}, i64{7}, i64{41}, i64{4095}, i64{4096}, i64{4097}, i64{1} << 40}) {
    for (const int step : {1, -1, 273, -273}) {
      for (i64 first = 3 * divisor - 4200; first < 3 * divisor + 4200 && !HasFailure(); first += 5) {
        const Vec<i32> found = quotient_distances(first, iota<i32>() * step, divisor);
        for (int lane = 0; lane < kLanes; ++lane)
          ASSERT_EQ(found[lane], floor_div(first + i64{lane} * step, divisor) - floor_div(first, divisor)) << divisor;
      }
    }
  }
}

TEST(Permutes, ALookupReadsOnlyFourBits) {
  const auto f = [](Vec<i32> codes) { return convert<f32>(codes << 28 >> 28) * 0.5F; };
  for (int first = -40; first < 40; ++first) {
    const Vec<i32> codes = iota<i32>() * 7 + first;
    EXPECT_FALSE(any(look_up<9>(codes, f) != f(codes))) << first;
  }
}

}  // namespace
}  // namespace tl::test
