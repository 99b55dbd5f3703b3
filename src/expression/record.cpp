#include "expression/record.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <map>
#include <utility>

#include "builder/ops/cast.h"
#include "builder/ops/creation.h"
#include "builder/ops/elementwise.h"
#include "builder/ops/layout.h"
#include "builder/ops/reduction.h"
#include "builder/ops/window.h"
#include "builder/signature.h"
#include "support/text.h"

namespace tw::expression {
namespace {

using ops::Operand;

OpCode primitive_for(Code code) {
  static const std::map<Code, OpCode> kPrimitives = {
      {Code::Add, OpCode::Add},     {Code::Subtract, OpCode::Sub}, {Code::Multiply, OpCode::Mul},
      {Code::Divide, OpCode::Div},  {Code::Max, OpCode::Max},      {Code::Min, OpCode::Min},
      {Code::Less, OpCode::Lt},     {Code::LessEqual, OpCode::Le}, {Code::Equal, OpCode::Eq},
      {Code::NotEqual, OpCode::Ne}, {Code::And, OpCode::And},      {Code::Or, OpCode::Or},
      {Code::Not, OpCode::Not},     {Code::Negate, OpCode::Neg},   {Code::Abs, OpCode::Abs},
      {Code::Exp, OpCode::Exp},     {Code::Log, OpCode::Log},      {Code::Sqrt, OpCode::Sqrt},
      {Code::Rsqrt, OpCode::Rsqrt}, {Code::Tanh, OpCode::Tanh},    {Code::Sigmoid, OpCode::Sigmoid}};
  const auto found = kPrimitives.find(code);
  if (found == kPrimitives.end())
    throw Error(ErrorKind::Unsupported, "the program was compiled against a newer Tilewright");
  return found->second;
}

DType dtype_of(const Node& node) { return static_cast<DType>(node.dtype); }

class Recorder {
 public:
  Recorder(std::span<const Node> nodes, std::span<const Dims> dims) : nodes_(nodes), builder_("expression") {
    for (std::size_t position = 0; position < dims.size(); ++position) add_parameter(position, dims[position]);
    whole_ = builder_.describe(std::get<Value>(parameters_[0])).shape;
  }

  Program finish_program() {
    for (const Node& node : nodes_) values_.push_back(node.is_target != 0 ? Operand(false) : evaluate(node));
    for (const auto& [name, value] : assigned_) {
      if (name.first == Code::Output || name.first == Code::InOut)
        ops::move(builder_, std::get<Value>(parameters_[name.second]), value);
    }
    return finish(builder_);
  }

 private:
  void add_parameter(std::size_t position, const Dims& dims) {
    const Node& node = *std::ranges::find_if(nodes_, [&](const Node& each) {
      return each.code <= Code::Scalar && each.integer == static_cast<std::int64_t>(position);
    });
    const std::string name = cat("argument", position + 1);
    if (node.code == Code::Scalar) {
      parameters_.push_back(is_float(dtype_of(node)) ? Operand(add_float_parameter(builder_, name))
                                                     : add_integer_parameter(builder_, name));
      return;
    }
    std::vector<std::optional<Sym>> sizes;
    for (const std::int64_t size : dims) sizes.push_back(size == kDynamic ? std::nullopt : std::optional<Sym>(size));
    parameters_.emplace_back(add_tensor_parameter(builder_, name, dtype_of(node), sizes));
  }

  Value apply(OpCode code, std::initializer_list<Operand> operands) {
    return ops::elementwise(builder_, code, operands);
  }

  [[nodiscard]] const Operand& operand(const Node& node, int slot) const { return values_[node.operands[slot]]; }
  [[nodiscard]] Value tensor(const Node& node) const { return std::get<Value>(operand(node, 0)); }
  [[nodiscard]] bool is_tensor(const Node& node, int slot) const {
    const Code code = nodes_[node.operands[slot]].code;
    return code != Code::Scalar && code != Code::Literal;
  }

  /// An operand as a tensor of the node's own element type.
  Value typed(const Node& node, int slot) {
    const Operand& value = operand(node, slot);
    return is_tensor(node, slot) ? std::get<Value>(value)
                                 : ops::full(builder_, Shape(whole_.size(), 1), value, {dtype_of(node)}, {});
  }

  Operand evaluate(const Node& node) {
    switch (node.code) {
      case Code::Input:
      case Code::Output:
      case Code::InOut:
      case Code::Temporary: return read(node);
      case Code::Scalar: return parameters_[node.integer];
      case Code::Literal:
        return is_float(dtype_of(node))        ? Operand(node.real)
               : dtype_of(node) == DType::Bool ? Operand(node.integer != 0)
                                               : Operand(Sym(node.integer));
      case Code::Assign: {
        const Node& target = nodes_[node.operands[0]];
        return assigned_[{target.code, target.integer}] = ops::cast(builder_, typed(node, 1), {dtype_of(node)}, {});
      }
      case Code::Select: return ops::where(builder_, operand(node, 0), typed(node, 1), typed(node, 2));
      case Code::Power: return power(node);
      case Code::Cast: return cast(node);
      case Code::ReduceSum: {
        // As in C++, the sum has its operand's type.
        const Value total = reduce(node, Combiner::Sum);
        return is_integer(dtype_of(node)) ? ops::cast(builder_, total, {dtype_of(node)}, {}) : total;
      }
      case Code::ReduceMax: return reduce(node, Combiner::Max);
      case Code::ReduceMin: return reduce(node, Combiner::Min);
      case Code::ReduceMean:
        return apply(OpCode::Div,
                     {reduce(node, Combiner::Sum), builder_.describe(tensor(node)).shape[1 + node.integer]});
      case Code::Broadcast: return broadcast(node);
      case Code::Divide:
        if (is_float(dtype_of(node))) break;
        // As in C++, the quotient is truncated.
        return apply(OpCode::FloorDiv,
                     {apply(OpCode::Sub, {operand(node, 0), apply(OpCode::Fmod, {operand(node, 0), operand(node, 1)})}),
                      operand(node, 1)});
      default: break;
    }
    const OpCode code = primitive_for(node.code);
    return node.operands[1] < 0 ? apply(code, {operand(node, 0)}) : apply(code, {operand(node, 0), operand(node, 1)});
  }

  Value read(const Node& node) {
    if (const auto found = assigned_.find({node.code, node.integer}); found != assigned_.end()) return found->second;
    if (node.code == Code::Input || node.code == Code::InOut)
      return ops::clone(builder_, std::get<Value>(parameters_[node.integer]));
    throw Error(ErrorKind::Value, cat(node.code == Code::Output ? "the OUT placeholder " : "the temporary ",
                                      node.integer + 1, " is read before it is assigned"));
  }

  Value power(const Node& node) {
    constexpr double kMostMultiplied = 4;  // Beyond this, products lose more than the function does.
    const bool is_whole = node.real == std::trunc(node.real);
    if (!is_whole || node.real < 1 || node.real > kMostMultiplied) {
      return apply(OpCode::Pow,
                   {tensor(node), is_float(dtype_of(node)) ? Operand(node.real) : Sym(std::llround(node.real))});
    }
    Value product = tensor(node);
    for (int factors = 1; factors < node.real; ++factors) product = apply(OpCode::Mul, {product, tensor(node)});
    return product;
  }

  Value cast(const Node& node) {
    constexpr std::array kRoundings = {Rounding::NearestEven, Rounding::NearestEven, Rounding::Floor, Rounding::Ceil,
                                       Rounding::NearestAway, Rounding::Trunc,       Rounding::Odd};
    const DType from = dtype_of(nodes_[node.operands[0]]);
    const DType to = dtype_of(node);
    Rounding rounding = kRoundings.at(node.integer);
    // Between equal floats, any mode but CAST_NONE rounds to a whole number.
    const bool is_plain =
        from == to ? node.integer == 0
                   : rounding == Rounding::NearestEven || (is_float(from) && info(to).bytes > info(from).bytes);
    if (is_float(to) ? is_plain : !is_float(from)) rounding = Rounding::Default;
    return ops::cast(builder_, tensor(node), {to}, {.rounding = rounding, .saturate = is_integer(to)});
  }

  Value reduce(const Node& node, Combiner combiner) {
    return ops::reduce(builder_, combiner, tensor(node), {1 + node.integer}, true);
  }

  /// Of a value that was not reduced, it takes the first row or column.
  Value broadcast(const Node& node) {
    const std::size_t axis = 1 + node.integer;
    Shape shape = builder_.describe(tensor(node)).shape;
    const bool is_reduced = std::exchange(shape[axis], 1) == Sym(1);
    const Value first = is_reduced ? tensor(node) : ops::view(builder_, tensor(node), shape, Shape(3, 0), {});
    shape[axis] = whole_[axis];
    return ops::expand(builder_, first, shape, {});
  }

  std::span<const Node> nodes_;
  Builder builder_;
  std::vector<Operand> parameters_;
  Shape whole_;
  std::vector<Operand> values_;
  std::map<std::pair<Code, std::int64_t>, Value> assigned_;
};

}  // namespace

Program record(std::span<const Node> nodes, std::span<const Dims> dims) {
  return Recorder(nodes, dims).finish_program();
}

}  // namespace tw::expression
