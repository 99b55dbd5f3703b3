#pragma once

#include <cstddef>
#include <cstdint>
#include <cstdlib>
#include <memory>
#include <span>
#include <stdexcept>
#include <vector>

#include "abi.h"
#include "interpreter/element.h"

namespace tw::interpreter {

using Extents = std::vector<std::int64_t>;
using Point = std::span<const std::int64_t>;

/// A set of axes: bit `n` stands for axis `n`.
using Axes = unsigned;
constexpr Axes kAllAxes = ~0U;
inline bool contains(Axes axes, std::size_t axis) { return ((axes >> axis) & 1U) != 0; }

/// The program broke a promise of the IR. `interpret` adds the op and makes it an internal error.
struct Violation : std::logic_error {
  using std::logic_error::logic_error;
};

/// Calls `visit(point)` for each point of a box, in row-major order.
template <class Visit>
void for_each_point(const Extents& extents, const Visit& visit) {
  for (const std::int64_t extent : extents) {
    if (extent <= 0) return;
  }
  Extents point(extents.size());
  while (true) {
    visit(Point(point));
    std::size_t axis = point.size();
    for (; axis > 0 && ++point[axis - 1] == extents[axis - 1]; --axis) point[axis - 1] = 0;
    if (axis == 0) return;
  }
}

/// `extents`, with 1 on each of `axes`.
Extents collapsed(Extents extents, Axes axes);
/// The lesser extent on each axis.
Extents least(Extents a, const Extents& b);
/// The number of points, or the largest integer if that overflows.
std::int64_t volume(const Extents& extents);

/// A tensor at run time. Memory is held for its valid corner only, and every access is checked.
class Array {
 public:
  /// The caller's memory, wholly valid.
  Array(DType dtype, const tl::Argument& argument, std::size_t rank);
  /// Zero bytes. It holds one element for each line along an axis that is not `varying`, so that broadcasts are free.
  Array(DType dtype, Extents shape, Extents valid, Axes varying = kAllAxes);

  [[nodiscard]] DType dtype() const { return dtype_; }
  [[nodiscard]] const Extents& shape() const { return shape_; }
  [[nodiscard]] const Extents& valid() const { return valid_; }
  [[nodiscard]] Axes varying() const { return varying_; }
  [[nodiscard]] bool is_argument() const { return owned_ == nullptr; }

  /// From now on, it is a violation to read an element before writing it.
  void forget_contents();
  [[nodiscard]] bool is_written(Point point) const { return written_ == nullptr || written_[offset(point)] != 0; }

  [[nodiscard]] Element read(Point point) const {
    if (!is_written(point)) refuse("reads an element that was never written", point);
    return {dtype_, load_bits(address(point), bytes_)};
  }

  /// Converts the element as a store does.
  void write(Point point, Element element) {
    const std::int64_t at = offset(point);
    const std::uint64_t bits = convert(element, dtype_).bits;
    std::memcpy(data_ + at * bytes_, &bits, static_cast<std::size_t>(bytes_));
    if (written_ != nullptr) written_[at] = 1;
  }

  /// Whether the point is inside the shape and outside the valid corner, where a store has no effect.
  [[nodiscard]] bool is_padding(Point point) const;

  [[nodiscard]] const std::byte* address(Point point) const { return data_ + offset(point) * bytes_; }

  /// Writes `element_at(point)` to each element that it holds.
  template <class Source>
  void fill(const Source& element_at) {
    if (volume(valid_) == 0) return;
    for_each_point(collapsed(valid_, ~varying_), [&](Point point) { write(point, element_at(point)); });
  }

  /// A copy with memory of its own for each valid element.
  [[nodiscard]] Array dense_copy(DType dtype) const;
  /// The same, in which what was never written stays so.
  [[nodiscard]] Array clone() const;

 private:
  struct Free {
    void operator()(void* memory) const { std::free(memory); }
  };
  using Bytes = std::unique_ptr<unsigned char[], Free>;  // NOLINT(*-avoid-c-arrays)

  /// Zeroed. `calloc` commits pages only as they are touched, so a large tensor that is mostly unused costs little.
  static Bytes allocate(std::int64_t count, int bytes);

  [[nodiscard]] std::int64_t offset(Point point) const {
    if (point.size() != valid_.size()) refuse("uses an index of the wrong rank", point);
    std::int64_t total = 0;
    for (std::size_t axis = 0; axis < point.size(); ++axis) {
      if (point[axis] < 0 || point[axis] >= valid_[axis]) refuse("reaches outside the valid extents", point);
      total += point[axis] * strides_[axis];
    }
    return total;
  }

  [[noreturn]] void refuse(const char* what, Point point) const;

  DType dtype_;
  int bytes_;
  Extents shape_;
  Extents valid_;
  Extents strides_;
  Axes varying_ = kAllAxes;
  std::byte* data_ = nullptr;
  Bytes owned_;
  Bytes written_;  ///< A flag for each element, or null if all count as written.
};

}  // namespace tw::interpreter
