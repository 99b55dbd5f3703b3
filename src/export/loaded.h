#pragma once

#include <span>
#include <string>
#include <string_view>

#include "tilewright/tensor.h"

namespace tw::exported {

/// An exported library in this process, where it stays for good.
class Loaded {
 public:
  /// From its bytes and not its path: they are what was checked, and the loader would take a new file at an old path
  /// for the old one.
  Loaded(std::string_view binary, const std::string& name);

  /// Throws what the library reports.
  void call(int function, std::span<tilewright_tensor> tensors, bool only_shapes) const;

 private:
  tilewright_status (*call_)(int, tilewright_tensor*, int, int);
  const char* (*last_error_)();
};

}  // namespace tw::exported
