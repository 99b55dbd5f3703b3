#include "ir/names.h"

#include <algorithm>

#include "support/text.h"

namespace tw {

const std::string& Names::operator()(TensorId tensor) {
  std::string& name = tensors_[tensor];
  if (!name.empty()) return name;
  const bool is_shown =
      locals_ == Locals::Named || std::ranges::count(program_.parameters, tensor, &Parameter::tensor) != 0;
  name = fresh(is_shown && !program_[tensor].name.empty() ? program_[tensor].name : "t");
  return name;
}

std::string Names::operator()(const Sym& value) {
  return to_string(value, [&](const Sym& symbol) {
    if (symbol.is_axis()) return symbol.name();
    std::string& name = symbols_[symbol.id()];
    if (name.empty()) name = fresh(symbol.name());
    return name;
  });
}

std::string Names::fresh(std::string_view hint) {
  constexpr std::size_t kLongestHint = 24;
  std::string name;
  for (const char letter : hint.substr(0, kLongestHint)) {
    const bool alphabetic = (letter >= 'a' && letter <= 'z') || (letter >= 'A' && letter <= 'Z');
    if (alphabetic || (!name.empty() && letter >= '0' && letter <= '9')) {
      name += letter;
    } else if (!name.empty() && name.back() != '_') {
      name += '_';
    }
  }
  if (name.empty()) name += 'v';
  return cat(name, name.back() == '_' ? "" : "_", count_++);
}

}  // namespace tw
