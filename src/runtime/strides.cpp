#include "runtime/strides.h"

#include <algorithm>
#include <cstdlib>

namespace tw {
namespace {

/// How many consecutive bytes of each `period` the argument can touch.
std::int64_t width_within(std::int64_t period, const tl::Argument& argument, Elements info) {
  std::int64_t width = info.element_bytes;
  for (int dim = 0; dim < info.rank; ++dim) {
    const std::int64_t step = std::abs(argument.strides[dim]) * info.element_bytes;
    if (step % period != 0) width += step * (argument.shape[dim] - 1);
  }
  return width;
}

}  // namespace

bool is_row_major(const tl::Argument& argument, int rank) {
  std::int64_t expected = 1;
  for (int dim = rank; dim-- > 0;) {
    if (argument.shape[dim] != 1 && argument.strides[dim] != expected) return false;
    expected *= argument.shape[dim];
  }
  return true;
}

bool has_same_places(const tl::Argument& a, const tl::Argument& b, int rank) {
  return a.data == b.data && std::equal(a.shape, a.shape + rank, b.shape) &&
         std::equal(a.strides, a.strides + rank, b.strides);
}

bool is_empty(const tl::Argument& argument, int rank) {
  return std::find(argument.shape, argument.shape + rank, 0) != argument.shape + rank;
}

void set_row_major_strides(tl::Argument& argument, int rank) {
  std::uint64_t stride = 1;  // Unsigned, since the other dims of an empty tensor may be of any size.
  for (int dim = rank; dim-- > 0;) {
    argument.strides[dim] = static_cast<std::int64_t>(stride);
    stride *= static_cast<std::uint64_t>(argument.shape[dim]);
  }
}

ByteRange bytes_spanned(const tl::Argument& argument, Elements info) {
  if (is_empty(argument, info.rank)) return {};
  const auto address = reinterpret_cast<std::uintptr_t>(argument.data);
  ByteRange range{.begin = address, .end = address + info.element_bytes};
  for (int dim = 0; dim < info.rank; ++dim) {
    const std::int64_t reach = argument.strides[dim] * (argument.shape[dim] - 1) * info.element_bytes;
    (reach < 0 ? range.begin : range.end) += static_cast<std::uintptr_t>(reach);
  }
  return range;
}

bool may_overlap(const tl::Argument& a, Elements a_info, const tl::Argument& b, Elements b_info) {
  const ByteRange a_bytes = bytes_spanned(a, a_info);
  const ByteRange b_bytes = bytes_spanned(b, b_info);
  if (a_bytes.end <= b_bytes.begin || b_bytes.end <= a_bytes.begin) return false;
  // Views such as the q and k columns of one projection interleave: each keeps to its own part of every row.
  const auto distance = static_cast<std::int64_t>(b_bytes.begin - a_bytes.begin);
  for (int dim = 0; dim < a_info.rank; ++dim) {
    const std::int64_t period = std::abs(a.strides[dim]) * a_info.element_bytes;
    if (period == 0) continue;
    const std::int64_t b_start = (distance % period + period) % period;
    if (b_start >= width_within(period, a, a_info) && b_start + width_within(period, b, b_info) <= period) return false;
  }
  return true;
}

bool may_overlap_itself(const tl::Argument& argument, int rank) {
  if (is_empty(argument, rank)) return false;
  // Elements are distinct if each stride steps over all that the strides no larger than it can reach.
  for (int dim = 0; dim < rank; ++dim) {
    if (argument.shape[dim] == 1) continue;
    const std::int64_t stride = std::abs(argument.strides[dim]);
    std::int64_t reach = 0;
    for (int other = 0; other < rank; ++other) {
      const std::int64_t step = std::abs(argument.strides[other]);
      if (other != dim && step <= stride) reach += step * (argument.shape[other] - 1);
    }
    if (stride <= reach) return true;
  }
  return false;
}

}  // namespace tw
