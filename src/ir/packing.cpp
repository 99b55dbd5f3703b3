#include "ir/packing.h"

#include <algorithm>
#include <bit>

namespace tw {

bool Packing::is_valid() const {
  const auto fits = [](const Factor& factor) {
    return factor.group >= 16 && factor.group <= 256 && std::has_single_bit(static_cast<unsigned>(factor.group)) &&
           info(factor.dtype).bytes <= 4 && factor.dtype != DType::Bool;
  };
  const auto is_byte = [](int entry) { return entry >= INT8_MIN && entry <= INT8_MAX; };
  return bits >= 1 && bits <= 8 && zero_point >= -512 && zero_point <= 512 &&
         (table.empty() || (bits <= 4 && std::ssize(table) == 1 << bits)) && std::ranges::all_of(table, is_byte) &&
         !scale.empty() && scale.size() <= 4 && offset.size() <= 4 && std::ranges::all_of(scale, fits) &&
         std::ranges::all_of(offset, fits);
}

int Packing::block() const {
  int longest = kRun;
  for (const auto* factors : {&scale, &offset}) {
    for (const Factor& factor : *factors) longest = std::max(longest, factor.group);
  }
  return longest;
}

int Packing::words_of(const Factor& factor) const {
  return block() / factor.group * kPanel * info(factor.dtype).bytes / 4;
}

int Packing::words() const {
  int count = code_words();
  for (const auto* factors : {&scale, &offset}) {
    for (const Factor& factor : *factors) count += words_of(factor);
  }
  return count;
}

}  // namespace tw
