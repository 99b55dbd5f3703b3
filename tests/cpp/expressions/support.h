#pragma once

#include <gtest/gtest.h>

#include <random>
#include <vector>

#include "atvoss.h"

/// Contiguous elements, and a band after them that nothing may write.
template <class T>
class Array {
 public:
  explicit Array(std::vector<std::uint64_t> shape, double low = -2, double high = 2) : shape_(std::move(shape)) {
    static std::mt19937 generator(1);  // NOLINT(*-msc51-cpp, bugprone-random-generator-seed)
    for (const std::uint64_t size : shape_) count_ *= size;
    std::uniform_real_distribution<double> between(low, high);
    for (std::size_t at = 0; at < count_ + kBand; ++at)
      elements_.push_back(static_cast<T>(at < count_ ? between(generator) : kMarker));
  }
  Array(const Array&) = default;
  Array& operator=(const Array&) = delete;
  ~Array() {
    for (std::size_t at = count_; at < elements_.size(); ++at) EXPECT_EQ(static_cast<double>(elements_[at]), kMarker);
  }

  Atvoss::Tensor<T> operator*() { return {elements_.data(), shape_.data(), shape_.size()}; }
  double operator[](std::size_t at) const { return static_cast<double>(elements_[at]); }
  void set(std::size_t at, T value) { elements_[at] = value; }

  template <class Formula>
  void expect(const Formula& formula, double tolerance = 1e-5) const {
    for (std::size_t at = 0; at < count_; ++at) {
      const double expected = formula(at);
      ASSERT_NEAR((*this)[at], expected, tolerance * (1 + std::abs(expected))) << "at " << at << " of " << count_;
    }
  }

 private:
  static constexpr std::size_t kBand = 64;
  static constexpr double kMarker = 90;

  std::vector<std::uint64_t> shape_;
  std::size_t count_ = 1;
  std::vector<T> elements_;
};

template <std::size_t N, class T = float>
constexpr auto in = Atvoss::PlaceHolder<N, Atvoss::detail::Tile<T>>();
template <std::size_t N, class T = float>
constexpr auto out = Atvoss::PlaceHolder<N, Atvoss::detail::Tile<T>, Atvoss::ParamUsage::OUT>();

template <class Statements>
struct Body {
  template <template <class> class>
  [[nodiscard]] constexpr auto Compute() const {
    return Statements()();
  }
};

template <class TileShape = Atvoss::Shape<32>, class Statements, class... Arguments>
std::int64_t run(Statements /*statements*/, const Arguments&... arguments) {
  static constexpr Atvoss::Ele::DefaultBlockPolicy<TileShape> kTiles{};
  using Block = Atvoss::Ele::BlockBuilder<Body<Statements>, Atvoss::Arch::DAV_3510, kTiles>;
  return Atvoss::DeviceAdapter<Atvoss::Ele::KernelBuilder<Block>>().Run(
      Atvoss::ArgumentsBuilder{}.inputOutput(arguments...).build());
}
