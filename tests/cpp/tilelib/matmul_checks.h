// Checks a matmul exactly, with operands in any layout.
#pragma once

#include "cpu/matmul.h"
#include "support.h"

namespace tl::test {

enum class Layout { RowMajor, ColumnMajor, Reversed, Repeated };

/// A matrix that ends at a guard page, with odd or even gaps between its rows or columns.
template <class T>
class Operand {
 public:
  Operand(i64 rows, i64 columns, Layout layout)
      : row_stride_(layout == Layout::RowMajor      ? columns + 3 + rows / 2 % 2
                    : layout == Layout::ColumnMajor ? 1
                    : layout == Layout::Reversed    ? -2 * columns
                                                    : 0),
        column_stride_(layout == Layout::ColumnMajor ? rows + 1
                       : layout == Layout::Reversed  ? -2
                                                     : 1),
        size_(rows * columns == 0 ? 0
                                  : (rows - 1) * std::abs(row_stride_) + (columns - 1) * std::abs(column_stride_) + 1),
        memory_(size_),
        origin_(memory_.data() + (layout == Layout::Reversed ? size_ - 1 : 0)) {
    std::memset(memory_.data(), 0xff, size_ * sizeof(T));
  }

  T& at(i64 row, i64 column) const { return origin_[row * row_stride_ + column * column_stride_]; }
  Matrix<const T> input() const { return {origin_, row_stride_, column_stride_}; }
  Matrix<T> output() const { return {origin_, row_stride_, column_stride_}; }
  bool operator==(const Operand& other) const {
    return std::memcmp(memory_.data(), other.memory_.data(), size_ * sizeof(T)) == 0;
  }

 private:
  i64 row_stride_, column_stride_, size_;
  Guarded<T> memory_;
  T* origin_;
};

/// Floats are small integers, so that any order of summation is exact. Integers are anything, and sums wrap.
template <class T>
std::vector<u64> fill(const Operand<T>& operand, i64 rows, i64 columns, std::mt19937_64& random) {
  T small[16] = {};
  if constexpr (kFloat<T>) {
    for (int i = 0; i < 16; ++i) store_one(small + i, splat<T>(i - 8));
  }
  for (i64 i = 0; i < rows * columns; ++i) {
    operand.at(i / columns, i % columns) = kFloat<T> ? small[random() % 16] : from_bits<T>(random());
  }
  std::vector<u64> values;
  for (i64 i = 0; i < rows * columns; ++i)
    values.push_back(static_cast<i64>(load_one(&operand.at(i / columns, i % columns))[0]));
  return values;
}

struct Shape {
  i64 m, n, k;
};

/// `method` takes the arguments of matmul.
template <class A, class B, class C, class Method>
void check_matmul(const Method& method, Shape shape, Layout a_layout, Layout b_layout, Layout c_layout) {
  const auto [m, n, k] = shape;
  auto random = seeded(m + n + k);
  const Operand<A> a(m, k, a_layout);
  const Operand<B> b(k, n, b_layout);
  const Operand<C> c(m, n, c_layout);
  const Operand<C> wanted(m, n, c_layout);
  const std::vector<u64> left = fill(a, m, k, random);
  const std::vector<u64> right = fill(b, k, n, random);
  for (i64 i = 0; i < m; ++i) {
    std::vector<u64> sums(n);
    for (i64 l = 0; l < k; ++l) {
      for (i64 j = 0; j < n; ++j) sums[j] += left[i * k + l] * right[l * n + j];
    }
    for (i64 j = 0; j < n; ++j) store_one(&wanted.at(i, j), splat<C>(static_cast<i64>(sums[j])));
  }
  TestContext context(3);
  ASSERT_TRUE(method(&context, m, n, k, a.input(), b.input(), c.output()));
  ASSERT_TRUE(c == wanted) << m << " x " << n << " x " << k << ", layouts " << static_cast<int>(a_layout)
                           << static_cast<int>(b_layout) << static_cast<int>(c_layout) << name_of<Types<A, B, C>>();
}

}  // namespace tl::test
