// Which bytes an argument has.
#pragma once

#include <cstdint>

#include "abi.h"

namespace tw {

/// What a `tl::Argument` does not say of itself.
struct Elements {
  int element_bytes;
  int rank;
};

bool is_row_major(const tl::Argument& argument, int rank);
bool has_same_places(const tl::Argument& a, const tl::Argument& b, int rank);
bool is_empty(const tl::Argument& argument, int rank);
void set_row_major_strides(tl::Argument& argument, int rank);

/// From the first byte of an argument to just past its last. Empty for an empty tensor.
struct ByteRange {
  std::uintptr_t begin = 0;
  std::uintptr_t end = 0;
};
ByteRange bytes_spanned(const tl::Argument& argument, Elements info);

/// These two answer false only if no byte is shared.
bool may_overlap(const tl::Argument& a, Elements a_info, const tl::Argument& b, Elements b_info);
bool may_overlap_itself(const tl::Argument& argument, int rank);

}  // namespace tw
