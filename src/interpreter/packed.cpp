#include "interpreter/packed.h"

#include <span>

namespace tw::interpreter {
namespace {

int code_at(const Packing& packing, std::span<const std::uint32_t> words, int row, int k) {
  const int quad = k % Packing::kRun / 4;
  int code = 0;
  int low = 0;
  for (const int width : {8, 4, 2, 1}) {
    if ((packing.bits & width) == 0) continue;
    const int vector = k / Packing::kRun * packing.bits + low + quad * width / 8;
    const std::uint32_t byte = words[vector * Packing::kPanel + row] >> (8 * (k % 4));
    code |= static_cast<int>((byte >> (quad * width % 8)) & ((1U << width) - 1)) << low;
    low += width;
  }
  return code;
}

Element element_at(const Packing& packing, std::span<const std::uint32_t> words, int row, int k) {
  std::span<const std::uint32_t> rest = words.subspan(packing.code_words());
  const auto product = [&](const std::vector<Packing::Factor>& factors) {
    float result = 1;
    for (const Packing::Factor& factor : factors) {
      const int byte = (k / factor.group * Packing::kPanel + row) * info(factor.dtype).bytes;
      result *= static_cast<float>(real_value(load_element(factor.dtype, &std::as_bytes(rest)[byte])));
      rest = rest.subspan(packing.words_of(factor));
    }
    return result;
  };
  const int code = code_at(packing, words, row, k);
  const int number = (packing.table.empty() ? code : packing.table[code]) - packing.zero_point;
  const float scaled = static_cast<float>(number) * product(packing.scale);
  return rounded(DType::F32, packing.offset.empty() ? scaled : scaled + product(packing.offset));
}

}  // namespace

void PackedBlock::set_left(std::int64_t k, Element value, std::optional<Element> scale) {
  left_.at(k) = scale ? rounded(DType::F32, real_value(value) * real_value(*scale)) : value;
}

void PackedBlock::add_products(int row, Accumulator& total) const {
  for (int k = 0; k < length(); ++k) total.add_product(left_[k], element_at(*packing_, words_, row, k));
}

}  // namespace tw::interpreter
