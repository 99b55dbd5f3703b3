// How a quantized matrix lies in words. python/pypto/_ops/packed.py writes them, and describes the order.
#pragma once

#include <cstdint>
#include <vector>

#include "ir/dtype.h"

namespace tw {

/// An element is scale * (code - zero_point) + offset, where a table's entry stands for the code if there is a table.
struct Packing {
  static constexpr int kPanel = 16;  ///< Rows whose words lie side by side.
  static constexpr int kRun = 32;    ///< Codes of a row that share their words, and an activation's scale.

  struct Factor {
    DType dtype = DType::F32;
    int group = kRun;
  };

  int bits = 8;
  int zero_point = 0;
  std::vector<int> table;
  std::vector<Factor> scale;   ///< It is their product.
  std::vector<Factor> offset;  ///< Likewise, or 0 if there are none.

  [[nodiscard]] bool is_valid() const;
  /// How many of a row's elements a block holds.
  [[nodiscard]] int block() const;
  /// A block's codes come first, and then its factors.
  [[nodiscard]] int code_words() const { return block() / kRun * bits * kPanel; }
  [[nodiscard]] int words_of(const Factor& factor) const;
  [[nodiscard]] int words() const;
};

}  // namespace tw
