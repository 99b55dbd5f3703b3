// What a call is given.
#pragma once

#include <algorithm>
#include <array>
#include <tuple>
#include <utility>
#include <vector>

#include "atvoss/elements.h"

namespace Atvoss {

inline constexpr std::size_t MAX_DIMS = 8;

/// A view of contiguous memory. `Run` refuses one that has more than MAX_DIMS dims.
template <class T>
class Tensor {
 public:
  template <std::integral Size, std::size_t N>
  Tensor(T* data, const Size (&shape)[N]) : data_(data), dims_(N) {
    static_assert(N <= MAX_DIMS, "a Tensor has at most 8 dims");
    std::copy_n(shape, N, shape_.begin());
  }
  template <std::integral Size>
  Tensor(T* data, const Size* shape, std::size_t rank) : data_(data), dims_(rank) {
    std::copy_n(shape, std::min(rank, MAX_DIMS), shape_.begin());
  }
  Tensor(T* data, const std::array<std::uint64_t, MAX_DIMS>& shape, std::size_t rank)
      : data_(data), shape_(shape), dims_(rank) {}

  [[nodiscard]] T* data() const { return data_; }
  [[nodiscard]] const std::uint64_t* shape() const { return shape_.data(); }
  [[nodiscard]] std::vector<std::uint64_t> shape_vector() const {
    return {shape_.begin(), shape_.begin() + std::min(dims_, MAX_DIMS)};
  }
  [[nodiscard]] std::size_t dims() const { return dims_; }

 private:
  T* data_;
  std::array<std::uint64_t, MAX_DIMS> shape_{};
  std::size_t dims_;
};

template <class Key, class Value>
struct AttrMap {
  Key key;
  Value value;
};

namespace detail {

template <class T>
inline constexpr bool kIsHostTensor = false;
template <class T>
inline constexpr bool kIsHostTensor<Tensor<T>> = true;

}  // namespace detail

/// Each step gives a new builder. Variables are kept by reference, so `Run` sees their later changes.
template <class Arguments = std::tuple<>, class Attributes = std::tuple<>>
struct ArgumentsBuilder {
  Arguments arguments;
  Attributes attributes;

  template <class... More>
  [[nodiscard]] constexpr auto inputOutput(More&&... more) const {
    static_assert(
        ((detail::kIsHostTensor<std::remove_cvref_t<More>> || detail::Number<std::remove_cvref_t<More>>) && ...),
        "inputOutput takes numbers and Atvoss::Tensor, which wraps a pointer with its shape");
    auto longer = std::tuple_cat(arguments, std::tuple<More...>(std::forward<More>(more)...));
    return ArgumentsBuilder<decltype(longer), Attributes>{longer, attributes};
  }

  /// Only custom schedules could read it.
  template <class Key, class Value>
  [[nodiscard]] constexpr auto attr(Key key, Value value) const {
    auto longer = std::tuple_cat(attributes, std::tuple(AttrMap<Key, Value>{std::move(key), std::move(value)}));
    return ArgumentsBuilder<Arguments, decltype(longer)>{arguments, longer};
  }

  [[nodiscard]] constexpr auto build() const { return std::tuple<Arguments, Attributes>(arguments, attributes); }
};

ArgumentsBuilder() -> ArgumentsBuilder<>;

}  // namespace Atvoss
