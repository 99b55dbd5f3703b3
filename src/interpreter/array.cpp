#include "interpreter/array.h"

#include <algorithm>
#include <limits>

#include "support/error.h"
#include "support/text.h"

namespace tw::interpreter {

Extents collapsed(Extents extents, Axes axes) {
  for (std::size_t axis = 0; axis < extents.size(); ++axis) {
    if (contains(axes, axis)) extents[axis] = 1;
  }
  return extents;
}

Extents least(Extents a, const Extents& b) {
  if (a.size() != b.size()) throw Violation(cat("mixes the extents [", join(a), "] and [", join(b), "]"));
  for (std::size_t axis = 0; axis < a.size(); ++axis) a[axis] = std::min(a[axis], b[axis]);
  return a;
}

std::int64_t volume(const Extents& extents) {
  std::int64_t points = 1;
  for (const std::int64_t extent : extents) {
    if (__builtin_mul_overflow(points, extent, &points)) points = std::numeric_limits<std::int64_t>::max();
  }
  return points;
}

Array::Array(DType dtype, const tl::Argument& argument, std::size_t rank)
    : dtype_(dtype),
      bytes_(info(dtype).bytes),
      shape_(argument.shape, argument.shape + rank),
      valid_(shape_),
      strides_(argument.strides, argument.strides + rank),
      data_(static_cast<std::byte*>(argument.data)) {}

Array::Array(DType dtype, Extents shape, Extents valid, Axes varying)
    : dtype_(dtype),
      bytes_(info(dtype).bytes),
      shape_(std::move(shape)),
      valid_(std::move(valid)),
      strides_(valid_.size()),
      varying_(varying) {
  if (least(valid_, shape_) != valid_ || std::ranges::any_of(valid_, [](std::int64_t size) { return size < 0; })) {
    throw Violation(cat("has the valid extents [", join(valid_), "] in the shape [", join(shape_), "]"));
  }
  const std::int64_t held = volume(valid_) == 0 ? 0 : volume(collapsed(valid_, ~varying_));
  owned_ = allocate(held, bytes_);
  data_ = reinterpret_cast<std::byte*>(owned_.get());  // NOLINT(*-reinterpret-cast)
  std::int64_t stride = 1;
  for (std::size_t axis = valid_.size(); held > 0 && axis-- > 0;) {
    if (!contains(varying_, axis)) continue;
    strides_[axis] = stride;
    stride *= valid_[axis];
  }
}

Array::Bytes Array::allocate(std::int64_t count, int bytes) {
  constexpr std::int64_t kMostElements = std::int64_t{1} << 56;
  const auto size = static_cast<std::size_t>(std::max<std::int64_t>(count, 1));
  void* memory = count < kMostElements ? std::calloc(size, static_cast<std::size_t>(bytes)) : nullptr;
  if (memory == nullptr) throw Error(ErrorKind::Memory, cat("there is no memory for a tensor of ", count, " elements"));
  return Bytes(static_cast<unsigned char*>(memory));
}

void Array::forget_contents() { written_ = allocate(volume(valid_), 1); }

bool Array::is_padding(Point point) const {
  if (point.size() != shape_.size()) return false;
  bool outside_corner = false;
  for (std::size_t axis = 0; axis < point.size(); ++axis) {
    if (point[axis] < 0 || point[axis] >= shape_[axis]) return false;
    outside_corner = outside_corner || point[axis] >= valid_[axis];
  }
  return outside_corner;
}

Array Array::dense_copy(DType dtype) const {
  Array copy(dtype, shape_, valid_);
  copy.fill([&](Point point) { return read(point); });
  return copy;
}

Array Array::clone() const {
  Array copy(dtype_, shape_, valid_);
  if (written_ != nullptr) copy.forget_contents();
  for_each_point(valid_, [&](Point point) {
    if (is_written(point)) copy.write(point, read(point));
  });
  return copy;
}

void Array::refuse(const char* what, Point point) const {
  throw Violation(
      cat(what, ": index [", join(point), "] of ", dtype_, "[", join(shape_), "], valid to [", join(valid_), "]"));
}

}  // namespace tw::interpreter
