#include "ir/program.h"

#include <algorithm>

#include "support/text.h"

namespace tw {

Error failure(const Message& message, std::span<const std::int64_t> values) {
  std::string text = message.text;
  std::size_t field = 0;
  for (const std::int64_t value : values.first(std::min(values.size(), message.fields))) {
    field = text.find("{}", field);
    if (field == std::string::npos) break;
    text.replace(field, 2, to_string(value));
  }
  return {message.kind, text, message.where};
}

std::vector<Sym> strides_of(const Tensor& tensor) {
  if (!tensor.strides.empty()) return tensor.strides;
  std::vector<Sym> strides(tensor.shape.size(), 1);
  for (std::size_t dim = strides.size(); dim-- > 1;) strides[dim - 1] = strides[dim] * tensor.shape[dim];
  return strides;
}

bool has_decomposition(const Program& program, const Op& op) {
  return op.inputs.size() == (is_float(program[op.inputs[0]].dtype) ? 3 : 4);
}

std::optional<std::int64_t> most_bytes(const Tensor& tensor) {
  std::int64_t bytes = info(tensor.dtype).bytes;
  for (const Sym& dim : tensor.shape) {
    const std::optional<std::int64_t> high = bounds(dim).high;
    if (!high || __builtin_mul_overflow(bytes, std::max<std::int64_t>(*high, 0), &bytes)) return std::nullopt;
  }
  return bytes;
}

}  // namespace tw
