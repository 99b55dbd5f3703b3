#pragma once

#include <string>
#include <unordered_map>

#include "ir/program.h"

namespace tw {

/// Gives a program's tensors and symbols distinct identifiers, in order of first use, so that equal programs get equal
/// text. Whatever the user called them, each is ASCII letters, digits and underscores, and ends in `_` and a number.
class Names {
 public:
  /// Generated source is the key to the disk cache, so it does not depend on what the user calls a local value.
  enum class Locals : bool { Anonymous, Named };

  explicit Names(const Program& program, Locals locals = Locals::Anonymous) : program_(program), locals_(locals) {}

  const std::string& operator()(TensorId tensor);
  std::string operator()(const Sym& value);
  std::string fresh(std::string_view hint);

 private:
  const Program& program_;
  Locals locals_;
  std::unordered_map<TensorId, std::string> tensors_;
  std::unordered_map<SymbolId, std::string> symbols_;
  int count_ = 0;
};

}  // namespace tw
