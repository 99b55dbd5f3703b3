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

/// The same for a block that sums, when each part runs it a tile at a time.
class PartialSums {
 public:
  /// Declares the memory for all parts in `out`.
  PartialSums(Program& program, const Op& block, const Sym& parts, Region& out);

  void begin_part(Region& part);
  /// Makes the block, narrowed to a tile, write memory of that tile.
  void begin_tile(Op& block, Region& tile);
  void end_tile(Region& tile);
  void end_part(const Sym& number, Region& part);
  void combine(Region& out);

 private:
  Program& program_;
  Op sink_;
  DType dtype_;
  Sym parts_;
  Shape extents_;  ///< Of the axes that the block keeps.
  Index kept_;     ///< Those axes.
  Index place_;    ///< The block's axes, over the parts and then those.
  TensorId all_ = TensorId::None;
  TensorId of_part_ = TensorId::None;
  TensorId of_tile_ = TensorId::None;
};

}  // namespace tw
