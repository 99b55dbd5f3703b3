#pragma once

#include "passes/analysis/dependence.h"
#include "passes/common/editing.h"

namespace tw {

struct Accumulator {
  TensorId tensor;
  Combiner combiner;
  Box box;  ///< Around all that the loop touches of it.
  bool is_exact = true;
};

/// The memory and the blocks with which the parts of a reduction loop privatise one accumulator.
class PartialResults {
 public:
  /// Declares the memory for all parts in `out`.
  PartialResults(Program& program, const Accumulator& accumulator, const Sym& parts, Location where, Region& out);

  /// A part works in memory of its own, which shares no cache line with another's.
  void begin_part(Region& part);
  /// Makes an op of the part use that memory.
  void redirect(Op& op) const;
  void end_part(const Sym& number, Region& part);
  void combine(Region& out);

 private:
  Program& program_;
  Accumulator accumulator_;
  DType dtype_;
  Shape lengths_;
  Sym parts_;
  Location where_;
  TensorId all_;
  Shape extents_;  ///< The lengths that are not 1.
  Index point_;    ///< In the box, over those.
  Index place_;    ///< The same point in the accumulator.
  TensorId own_ = TensorId::None;
};

}  // namespace tw
