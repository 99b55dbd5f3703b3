#include "ir/op_table.h"

#include <algorithm>
#include <array>

namespace tw {
namespace {

constexpr OpInfo elementwise(OpCode code, std::string_view name, int inputs, Accepts accepts, int cost = 1) {
  return {code, name, OpGroup::Elementwise, inputs, inputs, accepts, false, cost};
}

constexpr OpInfo comparison(OpCode code, std::string_view name) {
  return {code, name, OpGroup::Elementwise, 2, 2, kNumbers, true};
}

constexpr int kMostIndices = 8;
constexpr int kAnyNumber = 1 << 30;

using enum OpCode;
constexpr auto kOps = std::to_array<OpInfo>({
    elementwise(Copy, "copy", 1, kAny, 0),
    elementwise(Neg, "neg", 1, kNumbers),
    elementwise(Abs, "abs", 1, kNumbers),
    elementwise(Not, "bit_not", 1, kBits),
    elementwise(Floor, "floor", 1, kFloats),
    elementwise(Ceil, "ceil", 1, kFloats),
    elementwise(Trunc, "trunc", 1, kFloats),
    elementwise(Rint, "rint", 1, kFloats),
    elementwise(Sqrt, "sqrt", 1, kFloats, 8),
    elementwise(Rsqrt, "rsqrt", 1, kFloats, 14),
    elementwise(Cbrt, "cbrt", 1, kFloats, 30),
    elementwise(Exp, "exp", 1, kFloats, 16),
    elementwise(Exp2, "exp2", 1, kFloats, 16),
    elementwise(Expm1, "expm1", 1, kFloats, 20),
    elementwise(Log, "log", 1, kFloats, 20),
    elementwise(Log2, "log2", 1, kFloats, 20),
    elementwise(Log10, "log10", 1, kFloats, 20),
    elementwise(Log1p, "log1p", 1, kFloats, 24),
    elementwise(Sin, "sin", 1, kFloats, 24),
    elementwise(Cos, "cos", 1, kFloats, 24),
    elementwise(Tan, "tan", 1, kFloats, 30),
    elementwise(Asin, "asin", 1, kFloats, 24),
    elementwise(Acos, "acos", 1, kFloats, 24),
    elementwise(Atan, "atan", 1, kFloats, 24),
    elementwise(Sinh, "sinh", 1, kFloats, 30),
    elementwise(Cosh, "cosh", 1, kFloats, 30),
    elementwise(Tanh, "tanh", 1, kFloats, 24),
    elementwise(Asinh, "asinh", 1, kFloats, 40),
    elementwise(Acosh, "acosh", 1, kFloats, 40),
    elementwise(Atanh, "atanh", 1, kFloats, 30),
    elementwise(Erf, "erf", 1, kFloats, 30),
    elementwise(Erfc, "erfc", 1, kFloats, 40),
    elementwise(Sigmoid, "sigmoid", 1, kFloats, 24),
    elementwise(Add, "add", 2, kNumbers),
    elementwise(Sub, "sub", 2, kNumbers),
    elementwise(Mul, "mul", 2, kNumbers),
    elementwise(Div, "div", 2, kFloats, 6),
    elementwise(FloorDiv, "floor_div", 2, kNumbers, 40),
    elementwise(Mod, "mod", 2, kNumbers, 40),
    elementwise(Fmod, "fmod", 2, kNumbers, 40),
    elementwise(Pow, "pow", 2, kNumbers, 60),
    elementwise(Max, "maximum", 2, kNumbers, 2),
    elementwise(Min, "minimum", 2, kNumbers, 2),
    elementwise(Atan2, "atan2", 2, kFloats, 40),
    elementwise(Hypot, "hypot", 2, kFloats, 20),
    elementwise(Gcd, "gcd", 2, kIntegers, 200),
    elementwise(And, "bit_and", 2, kBits),
    elementwise(Or, "bit_or", 2, kBits),
    elementwise(Xor, "bit_xor", 2, kBits),
    elementwise(Shl, "shift_left", 2, kIntegers),
    elementwise(Shr, "shift_right", 2, kIntegers),
    comparison(Eq, "eq"),
    comparison(Ne, "ne"),
    comparison(Lt, "lt"),
    comparison(Le, "le"),
    elementwise(Select, "select", 3, kAny),
    elementwise(Cast, "cast", 1, kAny, 2),
    elementwise(Bitcast, "bitcast", 1, kNumbers),
    {Constant, "constant", OpGroup::Source, 0, 0, kAny, false, 0},
    {IndexValue, "index_value", OpGroup::Source, 0, 0},
    {Declare, "declare", OpGroup::Source, 0, 0},
    {Empty, "empty", OpGroup::Source, 0, 0, kAny, false, 0},
    {Remap, "remap", OpGroup::Whole, 1, 1, kAny, false, 0},
    {Gather, "gather", OpGroup::Whole, 2, 1 + kMostIndices, kAny, false, 8},
    {Insert, "insert", OpGroup::Whole, 2, 2 + kMostIndices},
    {Reduce, "reduce", OpGroup::Whole, 1, 1, kNumbers},
    {Scan, "scan", OpGroup::Whole, 1, 1, kNumbers},
    {Sort, "sort", OpGroup::Whole, 1, 1, kNumbers},
    {Matmul, "matmul", OpGroup::Whole, 2, 2, kNumbers},
    {PackedMatmul, "packed_matmul", OpGroup::Whole, 2, 4, kNumbers},
    {Detach, "detach", OpGroup::Whole, 1, 2, kFloats, false, 0},
    {Cotangent, "cotangent", OpGroup::Whole, 1, 1, kFloats, false, 0},
    {Load, "load", OpGroup::Memory, 1, 1 + kMostIndices},
    {Store, "store", OpGroup::Memory, 1, 1 + kMostIndices},
    {Assign, "assign", OpGroup::Memory, 1, 1},
    {ReduceInto, "reduce_into", OpGroup::Reduction, 1, 1, kNumbers},
    {ScanInto, "scan_into", OpGroup::Reduction, 1, 1, kNumbers, false, 8},
    {SortInto, "sort_into", OpGroup::Reduction, 1, 1, kNumbers, false, 60},
    {MatmulInto, "matmul_into", OpGroup::Reduction, 2, 2, kNumbers},
    {PackedMatmulInto, "packed_matmul_into", OpGroup::Reduction, 2, 3, kNumbers},
    {Let, "let", OpGroup::Scalar, 0, 0},
    {ReadScalar, "read_scalar", OpGroup::Scalar, 1, 1, kBits},
    {ValidShape, "valid_shape", OpGroup::Scalar, 1, 1},
    {Check, "check", OpGroup::Effect, 0, 0},
    {CheckEach, "check_each", OpGroup::Effect, 1, 2, kBits},
    {Observe, "observe", OpGroup::Effect, 0, 64},
    {Backpropagate, "backpropagate", OpGroup::Effect, 2, 2, kFloats},
    {Yield, "yield", OpGroup::Control, 1, kAnyNumber},
    {Condition, "condition", OpGroup::Control, 0, 0},
    {Barrier, "barrier", OpGroup::Control, 0, 0},
    {For, "for", OpGroup::Structure, 0, kAnyNumber},
    {If, "if", OpGroup::Structure, 0, 0},
    {Block, "block", OpGroup::Structure, 0, 0},
});

constexpr bool rows_follow_the_enum() {
  for (std::size_t row = 0; row < kOps.size(); ++row) {
    if (static_cast<std::size_t>(kOps[row].code) != row) return false;
  }
  return kOps.back().code == Block;
}
static_assert(rows_follow_the_enum());

}  // namespace

std::span<const OpInfo> all_ops() { return kOps; }
const OpInfo& info(OpCode code) { return kOps[static_cast<std::size_t>(code)]; }

std::optional<OpCode> find_op(std::string_view name) {
  const auto* row = std::ranges::find(kOps, name, &OpInfo::name);
  return row == kOps.end() ? std::nullopt : std::optional(row->code);
}

bool accepts(OpCode code, DType dtype) {
  if (dtype == DType::Bool) return (info(code).accepts & kBools) != 0;
  return (info(code).accepts & (is_float(dtype) ? kFloats : kIntegers)) != 0;
}

}  // namespace tw
