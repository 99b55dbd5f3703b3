#pragma once

#include <optional>
#include <vector>

#include "interpreter/arithmetic.h"
#include "ir/packing.h"

namespace tw::interpreter {

/// One block of a packed matrix, and the part of a left operand's row that meets it.
class PackedBlock {
 public:
  explicit PackedBlock(const Packing& packing) : packing_(&packing), words_(packing.words()), left_(packing.block()) {}

  [[nodiscard]] int length() const { return static_cast<int>(left_.size()); }
  void set_word(std::int64_t number, Element word) { words_.at(number) = static_cast<std::uint32_t>(word.bits); }
  void set_left(std::int64_t k, Element value, std::optional<Element> scale);
  /// Those of the left operand and a row of the panel.
  void add_products(int row, Accumulator& total) const;

 private:
  const Packing* packing_;
  std::vector<std::uint32_t> words_;
  std::vector<Element> left_;
};

}  // namespace tw::interpreter
