#pragma once

#include <cstdint>
#include <string>
#include <variant>
#include <vector>

#include "ir/sym.h"

namespace tw {

/// A position in `Program::tensors`.
enum class TensorId : std::int32_t { None = -1 };

enum class Combiner : std::uint8_t { None, Sum, Prod, Max, Min };

/// `Default` truncates from float to integer and otherwise rounds to nearest even. Between equal float dtypes, any
/// other mode but `Odd` rounds to an integral value.
enum class Rounding : std::uint8_t { Default, NearestEven, NearestAway, Floor, Ceil, Trunc, Odd };

struct Literal {             // On an Exp, where it is optional, a value that the input never exceeds.
  double real = 0;           ///< For a float dtype.
  std::int64_t integer = 0;  ///< Otherwise: 0 or 1 for Bool, the bit pattern for U64.
};

struct Formula {
  Sym value;
};

struct Conversion {
  Rounding rounding = Rounding::Default;
  /// Out of range, an integer result clamps, and a float one stops at its largest finite value. Without it integers
  /// keep their low bits, and floats overflow as their format does. NaN gives the integer 0, and so does an infinity
  /// that is not clamped.
  bool saturate = false;
};

struct Storage {
  /// Otherwise the contents are undefined, and the program writes whatever it reads.
  bool zeroed = false;
  /// From `plan_scratch`: small enough for the stack, or living in the memory of a tensor that is no longer used.
  bool on_stack = false;
  TensorId reuses = TensorId::None;
};

struct Mapping {
  std::vector<Sym> index;  ///< One for each dim of the input, over the result's axes. Always inside its valid corner.
  Shape valid;             ///< The result's valid extents, each from 0 to its dim.
};

struct Along {
  int axis = 0;
  bool descending = false;  ///< For Sort.
};

struct Reduction {
  Combiner combiner = Combiner::Sum;
  std::vector<int> axes;  ///< Ascending.
};

struct Access {
  std::vector<Sym> index;  ///< One for each dim of the memory, over the axes of the value or the block.
  int indirect_dim = -1;   ///< The dim to whose index the op's second input is added.
  Combiner combiner = Combiner::None;
  Sym count;                ///< For SortInto.
  bool descending = false;  ///< For SortInto.
  Sym adds;                 ///< For MatmulInto: if not zero, the product is added to the target.
};

struct Binding {
  std::vector<Sym> symbols;
  std::vector<Sym> values;
};

struct Assertion {
  Sym condition = 1;
  int message = 0;          ///< A position in `Program::messages`.
  std::vector<Sym> values;  ///< For the message's `{}` fields: at most `tl::kFaultValues`, with the witness.
};

struct Probe {
  int id = 0;
  std::vector<Sym> values;
};

struct Loop {
  /// Each iteration of a Phase is a branch with a different task.
  enum class Origin : std::uint8_t { User, Tiling, Phase };

  Sym index;                 ///< A symbol that runs from 0 to `trips - 1`, and has those bounds.
  Sym trips;                 ///< May be negative, which is the same as 0.
  bool independent = false;  ///< No iteration touches what another writes.
  bool inspected = false;    ///< Not shown to be independent, but its offsets can be compared at run time.
  Origin origin = Origin::User;
  bool parallel = false;  ///< From `schedule`: its iterations are offered to the workers.
  Sym work;               ///< From `schedule`: an estimate for one iteration, in element operations.
  Sym inner_trips;        ///< From `schedule`: an estimate of how many ways one iteration can itself be split.

  [[nodiscard]] bool is_phase() const { return origin == Origin::Phase; }
  [[nodiscard]] bool may_be_shared() const { return independent || inspected; }
};

struct Domain {
  static constexpr std::int64_t kWhole = std::int64_t{1} << 40;  ///< As a tile's length.

  Shape extents;                ///< Never negative.
  unsigned reduction_axes = 0;  ///< Bit `n` is set if the block reduces, scans or sorts along axis `n`.
  /// Empty, or for each axis the length that its tiles must have. 0 leaves the choice to the passes.
  std::vector<std::int64_t> forced_tile;

  [[nodiscard]] bool reduces(std::size_t axis) const { return ((reduction_axes >> axis) & 1U) != 0; }
  [[nodiscard]] std::int64_t forced(std::size_t axis) const {
    return axis < forced_tile.size() ? forced_tile[axis] : 0;
  }
};

using Attributes = std::variant<std::monostate, Literal, Formula, Conversion, Storage, Mapping, Along, Reduction,
                                Access, Binding, Assertion, Probe, Loop, Domain>;

}  // namespace tw
