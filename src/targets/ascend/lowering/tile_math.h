// The values of a block, a tile at a time. Each operation becomes vector instructions if the chip has them, several if
// it has others that will do, and otherwise a loop on the scalar unit.
#pragma once

#include <limits>
#include <tuple>

#include "targets/ascend/lowering/assembler.h"

namespace tw::ascend {

/// The sides of the tile that a block is working on. Expressions call them `Sym::axis(0)` and `Sym::axis(1)`.
struct TileShape {
  TileDim rows, columns;
};

/// The sides along which a value varies, as `Sym::axes` gives them.
enum Span : std::uint8_t { kUniform = 0, kByRow = 1, kByColumn = 2, kFull = 3 };
inline Span operator|(Span a, Span b) { return static_cast<Span>(static_cast<unsigned>(a) | b); }
inline Span without(Span a, Span b) { return static_cast<Span>(a & ~b); }

/// A scalar, or a tile. One that varies along only one side is kept as one row.
struct Value {
  DType dtype = DType::F32;
  Span span = kUniform;
  int buffer = -1;
  /// The tile's elements, which may be any that hold these values exactly. Bool is a mask of bits. A Bool value may
  /// also be held as F32, 0 or 1, or as U8, where anything but 0 is true.
  DType held = DType::F32;
  std::string text;                     ///< Of a scalar: a name or a literal.
  std::optional<std::int64_t> integer;  ///< Of an integer constant.
  /// No element but NaN has a greater magnitude. It spares a cast the check for overflow.
  double bound = std::numeric_limits<double>::infinity();

  [[nodiscard]] bool is_tile() const { return buffer >= 0; }
};

class TileMath {
 public:
  TileMath(Assembler& out, const TileShape& shape) : out_(out), shape_(shape) {}

  Assembler& out() { return out_; }
  [[nodiscard]] const TileShape& shape() const { return shape_; }

  static Value constant(DType dtype, const Literal& literal);
  static Value real(float value) { return constant(DType::F32, {.real = value}); }
  static Value integer(std::int32_t value) { return constant(DType::I32, {.integer = value}); }
  Value index(const Sym& formula, DType dtype);

  // arithmetic.cpp
  Value apply(OpCode code, DType result, std::vector<Value> inputs);

  // conversions.cpp
  Value cast(const Value& value, DType to, Conversion conversion = {});
  Value bitcast(const Value& value, DType to);
  /// The same values, in a tile of these elements.
  Value hold(const Value& value, DType held);

  // reductions.cpp
  /// Combines along the reduced sides, into `total` if it is given.
  Value reduce(Combiner combiner, const Value& value, Span present, Span reduced, const Value* total = nullptr);
  /// A new total, that has combined nothing.
  Value identity(Combiner combiner, DType dtype, Span span);
  /// Runs `body` if any element of a Bool value is true.
  void if_any(const Value& condition, const Assembler::Body& body);

  // scans.cpp
  /// The running results along the side that `total` lacks. It starts them, and is left as the last.
  Value scan(Combiner combiner, const Value& value, Span present, const Value& total);
  /// The capacity, near this one, that a tile needs for a scan along its columns.
  static std::int64_t columns_for_scan(std::int64_t wanted, std::int64_t most);

  // tile_math.cpp
  Value new_value(DType dtype, DType held, Span span);
  [[nodiscard]] Tile tile(const Value& value) const;
  /// A tile that varies along at least these sides, held in the compute type or, for Bool, as F32.
  Value spread(const Value& value, Span span);
  /// A scalar in place of a tile of one element.
  Value as_scalar(const Value& value);

  /// Lets a statement read a value at (a0, a1), and returns the expression.
  std::string element(Statement& statement, const Value& value);
  /// The offset of (a0, a1) in a value's tile.
  [[nodiscard]] std::string position(const Value& value) const;
  /// Loops over a0 and a1, as far as the span has them.
  std::string for_each_element(Span span, const std::string& body);
  /// Has the scalar unit write the code of each element of a new value.
  Value fill_by_scalar(DType dtype, DType held, Span span, const std::function<std::string(Statement&)>& code);

 private:
  using Operation = std::function<std::string(const std::vector<std::string>&)>;

  /// On scalars, or on each element of tiles.
  Value on_scalar_unit(DType result, const std::vector<Value>& inputs, std::string_view what,
                       const Operation& operation);
  Value call(std::string_view name, DType dtype, Span span, const std::vector<Tile>& sources,
             const std::string& rest = "", const std::optional<Tile>& scratch = {});
  Value count_along(Span side, const Sym& first);
  Tile scratch_like(const Value& value);

  Value compute(OpCode code, DType result, std::vector<Value> inputs);
  std::optional<Value> on_vector_unit(OpCode code, DType type, std::vector<Value>& inputs, Span span);
  Value unary(std::string_view name, const Value& value);
  Value binary(OpCode code, Value a, Value b, Span span);
  Value bitwise(OpCode code, const Value& a, const Value& b, Span span);
  Value shift(OpCode code, const Value& value, std::int64_t count);
  Value compare(OpCode code, Value a, Value b, Span span);
  Value select(const Value& condition, const Value& a, const Value& b, Span span);
  /// Of like tiles, though the second may be a scalar.
  Value select_tiles(const Tile& bits, const Value& a, const Value& b);
  Value mask(const Value& value, Span span);
  std::optional<Value> by_constant(OpCode code, const Value& a, const Value& b, Span span);
  Value wrap(Value value, DType dtype);

  Value convert(const Value& value, DType held, Rounding rounding, bool saturate);
  Value narrow(const Value& value, DType held, Rounding rounding);
  Value restore_infinities(const Value& value, const Value& rounded, Rounding rounding);
  Value cast_anew(const Value& given, DType to, Conversion conversion);
  Value hold_anew(const Value& value, DType held);
  std::optional<Value> cast_float(Value value, DType to, Conversion conversion);
  Value cast_to_integer(const Value& value, DType to, Conversion conversion);
  std::optional<Value> cast_integer(const Value& value, DType to, Conversion conversion);

  // wide_integers.cpp
  using Words = std::array<Value, 2>;  ///< Of an INT64, the low one first.
  [[nodiscard]] bool repays_words(Span span) const;
  Words split(const Value& value);
  Value join(const Words& words, Span span);
  std::optional<Value> apply_to_words(OpCode code, const std::vector<Value>& inputs, Span span);
  /// The INT64 sums of a value, from a way to make INT32 ones. It returns the sums, and maybe some totals.
  std::vector<Value> sum_by_parts(const Value& value, const std::function<std::vector<Value>(const Value&)>& sum);
  void add_to_total(const Value& total, const Value& addend);

  void reduce_rows(Combiner combiner, const Value& value, const Value& result);
  void fold(Combiner combiner, const Value& value, Span present, const Value& total, const Value* running);

  Assembler& out_;
  const TileShape& shape_;
  std::map<std::tuple<int, DType, bool, DType>, Value> conversions_;
  std::map<int, Words> words_;  ///< Of the INT64 tiles that have been split or joined.
};

/// An FP32 function that neither unit has, from those that they do. Nothing if it is not such a function.
std::optional<Value> expand_function(TileMath& math, OpCode code, const std::vector<Value>& inputs);

/// Sin, Cos or Tan of a tile of floats.
Value expand_trigonometric(TileMath& math, OpCode code, const Value& x);

inline Value retyped(Value value, DType dtype) {
  value.dtype = dtype;
  return value;
}

/// A tile that holds another's values in some other way.
inline Value same_values(Value tile, const Value& original) {
  tile.dtype = original.dtype;
  tile.bound = original.bound;
  return tile;
}

OpCode op_of(Combiner combiner);
/// Of an operation of two tiles, as in the names of its instructions.
std::string_view mnemonic(OpCode code);

}  // namespace tw::ascend
