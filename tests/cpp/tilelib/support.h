// What the tests of tilelib share: a context, guarded memory, and a plain model of each storage type.
#pragma once

#include <gtest/gtest.h>
#include <sys/mman.h>
#include <unistd.h>

#include <bit>
#include <cmath>
#include <cstdlib>
#include <cstring>
#include <limits>
#include <memory>
#include <random>
#include <vector>

#include "cpu/simd.h"

namespace tl::test {

/// Holds every value of every storage type.
using Exact = long double;
static_assert(std::numeric_limits<Exact>::digits >= 64);

constexpr Exact kExactInfinity = std::numeric_limits<Exact>::infinity();
constexpr Exact kExactNaN = std::numeric_limits<Exact>::quiet_NaN();

inline std::mt19937_64 seeded(u64 seed) { return std::mt19937_64(seed); }

/// Tells the zeros apart, and NaNs not.
inline bool same(Exact a, Exact b) {
  return std::isnan(a) ? std::isnan(b) : a == b && std::signbit(a) == std::signbit(b);
}

inline Exact ieee_value(unsigned code, int exponent_bits, int fraction_bits, bool has_infinity) {
  const unsigned fraction = code % (1U << fraction_bits);
  const int top = (1 << exponent_bits) - 1;
  const int field = static_cast<int>(code >> fraction_bits) & top;
  const Exact sign = (code >> (exponent_bits + fraction_bits)) != 0 ? -1 : 1;
  if (field == top && has_infinity) return fraction == 0 ? sign * kExactInfinity : kExactNaN;
  if (field == top && fraction + 1 == 1U << fraction_bits) return kExactNaN;
  const Exact significand = fraction + (field > 0 ? 1U << fraction_bits : 0);
  return sign * std::ldexp(significand, std::max(field, 1) - top / 2 - fraction_bits);
}

inline Exact hifloat_value(unsigned code) {
  // The exponent of each run of codes, from the format's table.
  static const std::vector<std::pair<int, std::vector<int>>> runs = {
      {1, {-23, -22, -21, -20, -19, -18, -17, -16}},
      {8, {0, 1, -1, 2, 3, -2, -3}},
      {4, {4, 5, 6, 7, -4, -5, -6, -7}},
      {2, {8, 9, 10, 11, 12, 13, 14, 15, -8, -9, -10, -11, -12, -13, -14, -15}}};
  const Exact sign = code >= 0x80 ? -1 : 1;
  int rest = static_cast<int>(code % 0x80);
  if (rest == 0) return code == 0 ? 0 : kExactNaN;
  if (rest == 0x6f) return sign * kExactInfinity;
  for (const auto& [steps, exponents] : runs) {
    for (const int exponent : exponents) {
      if (rest < steps) return sign * std::ldexp(1 + static_cast<Exact>(rest) / steps, exponent);
      rest -= steps;
    }
  }
  std::abort();
}

template <class T>
Exact value_of(T stored) {
  if constexpr (kCoded<T>) {
    const auto code = static_cast<unsigned>(stored);
    if (kSame<T, boolean>) return code != 0;
    if (kSame<T, f8e4m3>) return ieee_value(code, 4, 3, false);
    if (kSame<T, f8e5m2>) return ieee_value(code, 5, 2, true);
    if (kSame<T, f16>) return ieee_value(code, 5, 10, true);
    if (kSame<T, bf16>) return std::bit_cast<float>(code << 16);
    if (kSame<T, f8e8m0>) return code == 0xff ? kExactNaN : std::ldexp(Exact{1}, static_cast<int>(code) - 127);
    return hifloat_value(code);
  } else {
    return stored;
  }
}

/// The value in a lane of a Vec<T>.
template <class T>
Exact lane_value(Compute<T> lane) {
  return kSame<T, boolean> ? static_cast<Exact>(0 - lane) : static_cast<Exact>(lane);
}

template <class T>
T from_bits(u64 bits) {
  T value;
  std::memcpy(&value, &bits, sizeof(T));
  return value;
}

/// Elements that end where an unreadable page begins.
template <class T>
class Guarded {
 public:
  explicit Guarded(i64 count) : bytes_((count * sizeof(T) / page() + 2) * page()) {
    mapping_ = static_cast<char*>(mmap(nullptr, bytes_, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
    mprotect(mapping_ + bytes_ - page(), page(), PROT_NONE);
    data_ = reinterpret_cast<T*>(mapping_ + bytes_ - page()) - count;
  }
  Guarded(const Guarded&) = delete;
  Guarded& operator=(const Guarded&) = delete;
  ~Guarded() { munmap(mapping_, bytes_); }

  T* data() const { return data_; }
  T& operator[](i64 index) const { return data_[index]; }

 private:
  static std::size_t page() { return sysconf(_SC_PAGESIZE); }

  std::size_t bytes_;
  char* mapping_;
  T* data_;
};

/// Gives each request for scratch its own guarded chunk, full of NaN, and runs parallel loops last range first.
class TestContext : public Context {
 public:
  explicit TestContext(i64 grain = INT64_MAX, std::size_t most_chunks = SIZE_MAX)
      : Context{nullptr, nullptr, add_chunk, run_ranges, nullptr, {}}, grain_(grain), most_chunks_(most_chunks) {}

 private:
  static bool add_chunk(Context* context, i64 bytes) {
    auto& self = *static_cast<TestContext*>(context);
    if (self.chunks_.size() >= self.most_chunks_) return fail(context, Fault::kOutOfMemory, bytes);
    self.top = self.chunks_.emplace_back(std::make_unique<Guarded<char>>(bytes))->data();
    self.end = self.top + bytes;
    std::memset(self.top, 0xff, bytes);
    return true;
  }

  static bool run_ranges(Context* context, Work work, Task task, const void* closure) {
    for (i64 end = work.trips; end > 0;) {
      const i64 begin = max(0, end - static_cast<TestContext*>(context)->grain_);
      if (!task(closure, context, begin, end)) return false;
      end = begin;
    }
    return true;
  }

  i64 grain_;
  std::size_t most_chunks_;
  std::vector<std::unique_ptr<Guarded<char>>> chunks_;
};

template <class... Ts>
struct Types {
  /// Calls `f.template operator()<T>()` for each.
  template <class F>
  static void each(const F& f) {
    (f.template operator()<Ts>(), ...);
  }
};

using AllTypes = Types<boolean, i8, i16, i32, i64, u8, u16, u32, u64, f8e4m3, f8e5m2, f8e8m0, hf8, f16, bf16, f32, f64>;

template <class T>
const char* name_of() {
  return __PRETTY_FUNCTION__;
}

}  // namespace tl::test
