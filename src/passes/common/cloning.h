#pragma once

#include "passes/common/editing.h"

namespace tw {

/// Copies ops, with new tensors and symbols for all that they define.
class Cloner {
 public:
  explicit Cloner(Program& program) : program_(program), rebinder_(program) {}

  /// For what the copies use from outside.
  Rebinder& rebinder() { return rebinder_; }

  /// A branch that the replacements decide gives way to the side that runs.
  void append(const Op& original, Region& out);
  void append(std::span<const Op> originals, Region& out);

 private:
  void renew(Sym& symbol);
  void renew(TensorId& tensor);
  void append_side(const Op& branch, const Region& side, Region& out);

  Program& program_;
  Rebinder rebinder_;
};

}  // namespace tw
