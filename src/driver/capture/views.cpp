#include "driver/capture/views.h"

#include <algorithm>
#include <array>
#include <cstdlib>
#include <span>

namespace tw {
namespace {

/// A dim of an array, before and after its replacement. Strides are in bytes.
struct Axis {
  std::int64_t size = 1;
  std::int64_t stride = 1;
  std::int64_t new_size = 1;
  std::int64_t new_stride = 1;
  int direction = 1;  ///< -1 if it is counted from its far end, to make its stride positive.
  // The lowest and highest index that the view touches.
  std::int64_t low = 0;
  std::int64_t high = 0;

  [[nodiscard]] bool is_resized() const { return size != new_size; }
};

/// The dims of an array and of its replacement, by rising stride. The bytes of an element are the first, and
/// neighbours that are contiguous in both arrays are merged, so that a view may reshape them freely.
class Axes {
 public:
  Axes(const tl::Argument& whole, const tl::Argument& replacement, const ArgumentInfo& info)
      : start_(static_cast<const char*>(whole.data)), new_start_(static_cast<char*>(replacement.data)) {
    axes_[0] = {.size = info.element_bytes, .new_size = info.element_bytes};
    for (int dim = 0; dim < info.rank; ++dim) {
      add({.size = whole.shape[dim],
           .stride = whole.strides[dim] * info.element_bytes,
           .new_size = replacement.shape[dim],
           .new_stride = replacement.strides[dim] * info.element_bytes});
    }
    merge();
  }

  /// Where the byte at `address` goes. Called once, before `follow`.
  char* locate(const void* address) {
    std::int64_t offset = static_cast<const char*>(address) - start_;
    std::int64_t new_offset = 0;
    for (int index = count_; index-- > 0;) {
      Axis& axis = axes_[index];
      axis.low = axis.high = offset / axis.stride;
      offset %= axis.stride;
      new_offset += axis.low * axis.new_stride;
    }
    return new_start_ + new_offset;
  }

  /// Turns the size and the stride in bytes of one of the view's dims into the new ones.
  void follow(std::int64_t& size, std::int64_t& stride) {
    if (size == 1 || stride == 0) return;
    int index = count_ - 1;
    while (stride % axes_[index].stride != 0) --index;
    Axis& axis = axes_[index];
    const std::int64_t step = stride / axis.stride;
    (step < 0 ? axis.low : axis.high) += step * (size - 1);
    stride = step * axis.new_stride;
    if (!axis.is_resized()) return;
    ambiguous_ = ambiguous_ || step != axis.direction || size != axis.size;
    size = axis.new_size;
  }

  /// Whether the view kept inside each axis, and had the whole of those that are resized.
  [[nodiscard]] bool carried() const {
    return !ambiguous_ && std::ranges::all_of(std::span(axes_).first(count_), [](const Axis& axis) {
      if (axis.is_resized()) return axis.low == 0 && axis.high == axis.size - 1;
      return axis.low >= 0 && axis.high < axis.size;
    });
  }

 private:
  void add(Axis axis) {
    if (axis.size == 1 || axis.stride == 0) {
      ambiguous_ = ambiguous_ || axis.is_resized() || (axis.size > 1 && axis.new_stride != 0);
      return;
    }
    if (axis.stride < 0) {
      start_ += axis.stride * (axis.size - 1);
      new_start_ += axis.new_stride * (axis.size - 1);
      axis.direction = -1;
      axis.stride = -axis.stride;
      axis.new_stride = -axis.new_stride;
    }
    int index = count_++;
    for (; axes_[index - 1].stride > axis.stride; --index) axes_[index] = axes_[index - 1];
    axes_[index] = axis;
  }

  void merge() {
    int last = 0;
    for (int index = 1; index < count_; ++index) {
      Axis& inner = axes_[last];
      const Axis outer = axes_[index];
      // Where elements overlap, an address does not tell its index.
      ambiguous_ = ambiguous_ || outer.stride <= inner.stride * (inner.size - 1);
      if (!inner.is_resized() && !outer.is_resized() && outer.stride == inner.stride * inner.size &&
          outer.new_stride == inner.new_stride * inner.size) {
        inner.new_size = inner.size *= outer.size;
      } else {
        axes_[++last] = outer;
      }
    }
    count_ = last + 1;
  }

  const char* start_;
  char* new_start_;
  std::array<Axis, tl::kMaxRank + 1> axes_;
  int count_ = 1;
  bool ambiguous_ = false;
};

}  // namespace

bool may_be_view_of(const tl::Argument& view, const ArgumentInfo& view_info, const tl::Argument& whole,
                    const ArgumentInfo& whole_info) {
  if (is_empty(view, view_info.rank)) return is_empty(whole, whole_info.rank);
  const ByteRange inner = bytes_spanned(view, view_info);
  const ByteRange outer = bytes_spanned(whole, whole_info);
  return outer.begin <= inner.begin && inner.end <= outer.end && may_overlap(whole, whole_info, view, view_info);
}

std::optional<tl::Argument> carry_view(const tl::Argument& view, const ArgumentInfo& view_info,
                                       const tl::Argument& whole, const tl::Argument& replacement,
                                       const ArgumentInfo& whole_info) {
  if (has_same_elements(whole, replacement, whole_info.rank)) return view;
  if (is_empty(whole, whole_info.rank)) {
    return std::equal(whole.shape, whole.shape + whole_info.rank, replacement.shape) ? std::optional(view)
                                                                                     : std::nullopt;
  }
  Axes axes(whole, replacement, whole_info);
  tl::Argument carried = view;
  carried.data = axes.locate(view.data);
  std::int64_t element_bytes = view_info.element_bytes;
  std::int64_t byte_stride = 1;
  axes.follow(element_bytes, byte_stride);
  for (int dim = 0; dim < view_info.rank; ++dim) {
    std::int64_t stride = view.strides[dim] * view_info.element_bytes;
    axes.follow(carried.shape[dim], stride);
    if (stride % view_info.element_bytes != 0) return std::nullopt;
    carried.strides[dim] = stride / view_info.element_bytes;
  }
  return axes.carried() ? std::optional(carried) : std::nullopt;
}

bool has_same_elements(const tl::Argument& a, const tl::Argument& b, int rank) {
  for (int dim = 0; dim < rank; ++dim) {
    if (a.shape[dim] != b.shape[dim] || (a.shape[dim] > 1 && a.strides[dim] != b.strides[dim])) return false;
  }
  return a.data == b.data;
}

}  // namespace tw
