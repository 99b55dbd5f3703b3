#include "targets/ascend/lowering/tile_math.h"

#include <cmath>
#include <utility>

#include "targets/ascend/graph/matrices.h"
#include "targets/ascend/lowering/scalar_text.h"

namespace tw::ascend {

using enum DType;

Value TileMath::constant(DType dtype, const Literal& literal) {
  Value value{.dtype = dtype, .text = literal_text(dtype, literal)};
  if (is_integer(dtype)) value.integer = literal.integer;
  if (is_float(dtype)) value.bound = std::isnan(literal.real) ? 0 : std::abs(literal.real);
  return value;
}

Value TileMath::index(const Sym& formula, DType dtype) {
  const auto span = static_cast<Span>(formula.axes());
  const auto text = [&] { return cat(scalar_type(dtype), '(', out_.text_of(formula), ')'); };
  if (span == kUniform) {
    const std::optional<std::int64_t> known = formula.constant();
    if (known && dtype == I32) return integer(static_cast<std::int32_t>(*known));
    return {.dtype = dtype, .text = out_.define(dtype, text())};
  }
  const std::array steps{stride_along(formula, 0), stride_along(formula, 1)};
  if ((dtype != I32 && !(dtype == I64 && repays_words(span))) || !steps[0] || !steps[1]) {
    return fill_by_scalar(dtype, dtype, span, [&](Statement&) { return text(); });
  }
  Sym start = substitute_axes(formula, std::array<Sym, 2>{});
  std::optional<Value> total;
  for (const Span side : {kByRow, kByColumn}) {
    const Sym& step = *steps[side - 1];
    if (step == 0) continue;
    Value count = retyped(count_along(side, step == 1 && dtype == I32 ? std::exchange(start, 0) : 0), dtype);
    if (step != 1) count = apply(OpCode::Mul, dtype, {count, index(step, dtype)});
    total = total ? apply(OpCode::Add, dtype, {*total, count}) : count;
  }
  return start == 0 ? *total : apply(OpCode::Add, dtype, {*total, index(start, dtype)});
}

/// TCI runs on the scalar unit, so a long count is made as a square, from two short ones.
Value TileMath::count_along(Span side, const Sym& first) {
  constexpr std::int64_t kWidth = 64;
  const std::int64_t capacity = (side == kByRow ? shape_.rows : shape_.columns).capacity;
  const std::int64_t rows = capacity / kWidth;
  if (capacity % kWidth == 0 && rows >= 8 && rows <= 128) {
    const TileShape square{{rows, rows}, {kWidth, kWidth}};
    Value count = TileMath(out_, square).index(first + Sym::axis(0) * kWidth + Sym::axis(1), I32);
    count.span = side;
    return count;
  }
  Value count = new_value(I32, I32, side);
  out_.call(Pipe::S, "TCI<decltype($0), int32_t, 0>", tile(count), {}, cat("int32_t(", out_.text_of(first), ')'));
  return count;
}

Tile TileMath::tile(const Value& value) const {
  const TileDim rows = value.span == kFull ? shape_.rows : TileDim{};
  const TileDim columns = value.span == kUniform ? TileDim{} : value.span == kByRow ? shape_.rows : shape_.columns;
  if (value.held != Bool) return {.dtype = value.held, .rows = rows, .columns = columns, .buffer = value.buffer};
  const TileDim bytes{ceil_div(columns.extent, 8), round_up(columns.capacity, 8) / 8};
  return {.dtype = U8, .rows = rows, .columns = bytes, .buffer = value.buffer};
}

Value TileMath::new_value(DType dtype, DType held, Span span) {
  Value value{.dtype = dtype, .span = span, .held = held};
  const Tile shape = tile(value);
  value.buffer = out_.new_tile(shape.dtype, shape.rows, shape.columns).buffer;
  return value;
}

Tile TileMath::scratch_like(const Value& value) { return tile(new_value(value.dtype, value.held, value.span)); }

Value TileMath::call(std::string_view name, DType dtype, Span span, const std::vector<Tile>& sources,
                     const std::string& rest, const std::optional<Tile>& scratch) {
  Value result = new_value(dtype, dtype, span);
  out_.call(Pipe::V, name, tile(result), sources, rest, scratch);
  return result;
}

Value TileMath::spread(const Value& value, Span span) {
  const DType type = value.dtype == Bool ? F32 : compute_type(value.dtype);
  span = span | value.span;
  if (value.is_tile() && value.span == span) return hold(value, type);
  if (info(type).bytes == 8) {
    return fill_by_scalar(value.dtype, type, span,
                          [&](Statement& statement) { return encoded_text(element(statement, value), type); });
  }
  if (value.span == kUniform) return same_values(call("TEXPANDS", type, span, {}, as_scalar(value).text), value);
  // Multiplying by ones changes no bit of a number. TROWEXPAND itself wants a block for each row.
  const DType vector_type = type == U32 ? I32 : type;
  const Tile line = tile(hold(value, type)).as(vector_type);
  Value result = value.span == kByColumn ? call("TCOLEXPAND", vector_type, span, {line})
                                         : call("TROWEXPANDMUL", vector_type, span,
                                                {tile(call("TEXPANDS", vector_type, span, {}, "1")), line.as_column()});
  result.held = type;
  return same_values(result, value);
}

Value TileMath::as_scalar(const Value& value) {
  if (!value.is_tile() || value.span != kUniform) return value;
  Statement statement;
  const std::string text = element(statement, value);
  return {.dtype = value.dtype, .text = out_.define(value.dtype, text, std::move(statement))};
}

std::string TileMath::position(const Value& value) const {
  if (value.span == kFull) return cat("a0 * ", tile(value).pitch() * (value.held == Bool ? 8 : 1), " + a1");
  return value.span == kUniform ? "0" : value.span == kByRow ? "a0" : "a1";
}

std::string TileMath::element(Statement& statement, const Value& value) {
  if (!value.is_tile()) return value.text;
  const std::string name = out_.use(statement, tile(value).as(code_type(value.held)), Pipe::S, false);
  const std::string at = position(value);
  const std::string code = value.held == Bool ? cat('(', name, ".GetValue((", at, ") / 8) >> (", at, ") % 8 & 1)")
                                              : cat(name, ".GetValue(", at, ')');
  return decoded_text(code, value.held, value.dtype);
}

std::string TileMath::for_each_element(Span span, const std::string& body) {
  std::string text;
  std::string indent;
  for (const Span side : {kByRow, kByColumn}) {
    if ((span & side) == 0) continue;
    const std::string name = cat('a', side - 1);
    const Sym& extent = (side == kByRow ? shape_.rows : shape_.columns).extent;
    text += cat(indent, "for (i64 ", name, " = 0; ", name, " < ", out_.text_of(extent), "; ++", name, ")\n");
    indent += "  ";
  }
  return cat(text, indent, body);
}

Value TileMath::fill_by_scalar(DType dtype, DType held, Span span, const std::function<std::string(Statement&)>& code) {
  Value result = new_value(dtype, held, span);
  Statement statement;
  const std::string name = out_.use(statement, tile(result).as(code_type(held)), Pipe::S, true);
  statement.text = for_each_element(span, cat(name, ".SetValue(", position(result), ", ", code(statement), ");"));
  out_.add(std::move(statement));
  return result;
}

Value TileMath::on_scalar_unit(DType result, const std::vector<Value>& inputs, std::string_view what,
                               const Operation& operation) {
  Span span = kUniform;
  for (const Value& input : inputs) span = span | input.span;
  const auto text = [&](Statement& statement) {
    std::vector<std::string> operands;
    for (const Value& input : inputs) operands.push_back(element(statement, input));
    return operation(operands);
  };
  if (span == kUniform) {
    Statement statement;
    const std::string value = text(statement);
    return {.dtype = result, .text = out_.define(result, value, std::move(statement))};
  }
  out_.remark(cat("the scalar unit computes ", what, ", an element at a time"));
  const DType held = result == Bool ? F32 : compute_type(result);
  return fill_by_scalar(result, held, span, [&](Statement& statement) { return encoded_text(text(statement), held); });
}

OpCode op_of(Combiner combiner) {
  return combiner == Combiner::Sum    ? OpCode::Add
         : combiner == Combiner::Prod ? OpCode::Mul
         : combiner == Combiner::Max  ? OpCode::Max
                                      : OpCode::Min;
}

}  // namespace tw::ascend
