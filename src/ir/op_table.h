#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string_view>

#include "ir/dtype.h"

namespace tw {

/// The primitives. Each has one row in op_table.cpp.
///
/// A tensor has a shape and, at run time, a valid corner; what lies outside the corner is never read. Every op reads
/// its inputs when it runs and makes a new tensor, so results are snapshots. Only an op's `target` changes.
///
/// Inside a `Block`, results are single elements, and the body runs once for each point of the block's domain.
enum class OpCode : std::uint8_t {
  // Elementwise. Inputs have the result's shape and share a compute type; the result's valid extents are the least of
  // theirs. A float result is F32 or F64, never narrower. Integer results wrap to the result's dtype. Meaning is
  // PyTorch's. Integer FloorDiv, Mod and Fmod by zero give 0, and the builder checks divisors. Shifts by a count
  // outside [0, compute bits) give 0, or -1 for a negative value shifted right. Integer Pow with a negative exponent
  // truncates.
  Copy,
  Neg,
  Abs,
  Not,
  Floor,
  Ceil,
  Trunc,
  Rint,
  Sqrt,
  Rsqrt,
  Cbrt,
  Exp,
  Exp2,
  Expm1,
  Log,
  Log2,
  Log10,
  Log1p,
  Sin,
  Cos,
  Tan,
  Asin,
  Acos,
  Atan,
  Sinh,
  Cosh,
  Tanh,
  Asinh,
  Acosh,
  Atanh,
  Erf,
  Erfc,
  Sigmoid,
  Add,
  Sub,
  Mul,
  Div,
  FloorDiv,
  Mod,
  Fmod,
  Pow,
  Max,
  Min,
  Atan2,
  Hypot,
  Gcd,
  And,
  Or,
  Xor,
  Shl,
  Shr,
  Eq,
  Ne,
  Lt,
  Le,
  Select,   ///< (Bool condition, if true, if false). Like Copy, its result may keep its inputs' narrow float dtype.
  Cast,     ///< `Conversion`. To the result's dtype, with one rounding.
  Bitcast,  ///< The stored bits as another dtype of the same size. Neither is Bool, nor the input an 8-bit float.

  // Sources. Wholly valid.
  Constant,    ///< `Literal`, already exact in the result's dtype.
  IndexValue,  ///< `Formula`: a function of position, over `Sym::axis`. I64 or, wrapping, I32.
  Declare,     ///< `Storage`: a local tensor, anew each time the op runs.
  Empty,       ///< A value whose elements are undefined, for `Insert` to fill.

  // Whole-tensor operations, outside blocks.
  Remap,   ///< `Mapping`: result[i] = input[index(i)]. Views, transposes, broadcasts and reshapes.
  Gather,  ///< `Access`; (input, I32 or I64 indices...). As Load, but from a value. Valid as far as all the indices
           ///< are.
  Insert,  ///< `Access`; (value, [indices...], destination). What Store would leave of the destination, as a new value.
  Reduce,  ///< `Reduction`. Reduced axes stay, with size 1 and valid; an empty reduction gives the identity.
  Scan,    ///< `Reduction` over one axis: the inclusive running result.
  Sort,    ///< `Along`. The I32 positions of the first result.shape[axis] elements in stable order; NaN is the largest.
           ///< Valid as far as the input is.
  Matmul,  ///< [..., M, K] by [..., K, N], with equal leading dims, in the compute type, over the lesser valid K.
  /// `Packing`; (a, words, [scales], [decomposition]). F32 [M, 16 P]: a [M, K] times the transpose of the matrix that
  /// the I32 words [P, blocks, words] hold. a is F32, or I8 with F32 scales [M, K / 32]. Only M and P may be partly
  /// valid. The decomposition is the same result from other ops, as in StableHLO's `composite`.
  PackedMatmul,

  // For `differentiate`. No program that is compiled keeps them: see `drop_gradient_rules`.
  Detach,  ///< (value, [surrogate]). The value. Its gradient goes to the surrogate instead, or nowhere.
  /// (a Detach's result). The gradient that reaches it. It lies directly in a gradient rule: an `If 0` that follows
  /// that Detach in its region, before any other use.
  Cotangent,

  // Memory.
  Load,    ///< `Access`; (memory, [indices...]). Only after `resolve_extents`, where it is every read of memory.
  Store,   ///< `Access`; (value, [indices...]). For each valid position i of the inputs, in row-major order,
           ///< target[index(i)] takes or combines with value[i], rounded to nearest if its float dtype is narrower.
           ///< Unchecked. The inputs are read before anything is written. The target's valid extents stay.
  Assign,  ///< (value). A local target takes the value's elements, as Store would, and its valid extents.

  // The ends of blocks that have reduction axes, with an `Access` to their target. The body's last op, except that
  // several ReduceInto and Store ops may share a block.
  ReduceInto,  ///< (value). target[index] = `combiner` over the reduction axes, or its identity if they are empty.
  ScanInto,    ///< (value). target[index] = `combiner` of the values so far along the one reduction axis.
  SortInto,    ///< (value, a Load). As Sort along the one reduction axis; it writes the first `count` positions.
  MatmulInto,  ///< (a, b). target[index] = the sum of a * b over the one reduction axis. Both are Loads, except
               ///< that b may be computed in the block.
  /// (a, word, [scale]), all Loads, with the `packing` in its `Access`. As PackedMatmul, over a domain that ends in
  /// [M, P, blocks, block, 16] and is never tiled. The last two axes load each of a block's words at least once.
  PackedMatmulInto,

  // Scalars. Each defines symbols for the rest of its region.
  Let,         ///< `Binding`: symbols[0] = values[0].
  ReadScalar,  ///< `Binding`; (integer or Bool tensor). symbols[0] = input[values...], unchecked.
  ValidShape,  ///< `Binding`; (tensor). symbols = its valid extents at this point.

  // Effects.
  Check,      ///< `Assertion`. Stops the kernel unless the condition holds.
  CheckEach,  ///< `Assertion`; (Bool tensor, [integer witness]). Stops at the first valid false element; the witness's
              ///< element there goes before the message's other values.
  Observe,    ///< `Probe`; (tensors...). Shows values to the interpreter's observer. `resolve_extents` drops it.
  /// (gradient, value). Directly in a gradient rule, it adds to the gradient of a value from before the rule.
  Backpropagate,

  // Control. Each lies directly in the region of a loop or a branch, at most once.
  Yield,      ///< (values...). The last op of a region whose parent has results.
  Condition,  ///< `Formula`. If it is zero, this iteration is the last of its loop. The rest of the iteration runs.

  /// `Synchronisation`. Each member of the scope waits here for the others, and then sees what they wrote. A
  /// program that runs in order needs none.
  Barrier,

  // Structure.
  For,    ///< `Loop`; (initial values...); one region.
  If,     ///< `Formula`, true when non-zero; two regions.
  Block,  ///< `Domain`; one region. Its points may run in any order, except for stores that can collide.
};

enum class OpGroup : std::uint8_t { Elementwise, Source, Whole, Memory, Reduction, Scalar, Effect, Control, Structure };

/// Sets of element kinds.
enum Accepts : std::uint8_t { kBools = 1, kIntegers = 2, kFloats = 4, kNumbers = 6, kBits = 3, kAny = 7 };

struct OpInfo {
  OpCode code;
  std::string_view name;  ///< For an elementwise op, also the tilelib function that computes it.
  OpGroup group;
  int min_inputs;
  int max_inputs;
  Accepts accepts = kAny;
  bool compares = false;  ///< The result is Bool whatever the inputs are.
  int cost = 1;           ///< Roughly, vector instructions for each vector of results.
};

std::span<const OpInfo> all_ops();
const OpInfo& info(OpCode code);
std::optional<OpCode> find_op(std::string_view name);
bool accepts(OpCode code, DType dtype);

}  // namespace tw
