// Reductions within a tile.
#include <limits>

#include "targets/ascend/lowering/scalar_text.h"
#include "targets/ascend/lowering/tile_math.h"

namespace tw::ascend {

namespace {

constexpr std::array kReductions{"", "SUM", "PROD", "MAX", "MIN"};

/// A2A3 has quicker row reductions for FP32 tiles from 8 x 1024 to 64 x 128, if their valid shapes are static.
bool has_fast_reduction(const Chip& chip, const Tile& tile) {
  const std::int64_t rows = tile.rows.capacity;
  return !chip.family->has_registers && tile.dtype == DType::F32 && rows * tile.columns.capacity == 8192 && rows >= 8 &&
         rows <= 64;
}

}  // namespace

Value TileMath::identity(Combiner combiner, DType dtype, Span span) {
  Literal literal{.real = combiner == Combiner::Prod ? 1.0 : 0.0, .integer = combiner == Combiner::Prod ? 1 : 0};
  if (combiner == Combiner::Max || combiner == Combiner::Min) {
    const bool is_signed = info(dtype).kind == NumberKind::Signed;
    const auto greatest =
        static_cast<std::int64_t>(~std::uint64_t{0} >> (64 - 8 * info(dtype).bytes + (is_signed ? 1 : 0)));
    constexpr double kInfinity = std::numeric_limits<double>::infinity();
    literal = combiner == Combiner::Min ? Literal{kInfinity, greatest} : Literal{-kInfinity, is_signed ? ~greatest : 0};
  }
  Value total = spread(constant(compute_type(dtype), literal), span);
  total.bound = Value().bound;  // It changes in place.
  return total;
}

void TileMath::fold(Combiner combiner, const Value& value, Span present, const Value& total, const Value* running) {
  const auto write = [&](Statement& statement, const Value& target, const std::string& text) {
    const std::string name = out_.use(statement, tile(target).as(code_type(target.held)), Pipe::S, true);
    return cat(name, ".SetValue(", position(target), ", ", encoded_text(text, target.held), ')');
  };
  Statement statement;
  const std::string so_far = element(statement, total);
  const std::string copy = running != nullptr ? cat(", ", write(statement, *running, so_far)) : "";
  const std::string next = operation_text(op_of(combiner), total.dtype, {so_far, element(statement, value)});
  statement.text = for_each_element(present, cat(write(statement, total, next), copy, ';'));
  out_.add(std::move(statement));
}

void TileMath::if_any(const Value& condition, const Assembler::Body& body) {
  const Value ones = apply(OpCode::Select, DType::F32, {condition, real(1), real(0)});
  const Value any = ones.span == kUniform ? ones : reduce(Combiner::Max, ones, ones.span, ones.span);
  out_.branch(cat(as_scalar(any).text, " != 0"), body);
}

/// PTO-ISA's host build wants one capacity in rows on both sides of TROWSUM, and that of a column is a multiple of 8.
void TileMath::reduce_rows(Combiner combiner, const Value& value, const Value& result) {
  const auto run = [&](const Tile& to, const Tile& from) {
    const std::string name = cat("TROW", kReductions[static_cast<std::size_t>(combiner)]);
    Tile scratch = out_.new_tile(from.dtype, from.rows, from.columns);
    scratch.is_whole = from.is_whole;
    out_.call(Pipe::V, name, to, {from}, "", scratch);
  };
  const Tile source = tile(value);
  const Tile column = tile(result).as_column();
  if (has_fast_reduction(out_.chip(), source) && combiner != Combiner::Prod) {
    const auto run_whole = [&] {
      std::array tiles{column, source};
      for (Tile& each : tiles) each.is_whole = true;
      run(tiles[0], tiles[1]);
    };
    const Sym is_whole =
        min(le(source.rows.capacity, source.rows.extent), le(source.columns.capacity, source.columns.extent));
    is_whole == 1 ? run_whole() : out_.branch(out_.text_of(is_whole), run_whole, [&] { run(column, source); });
  } else if (combiner != Combiner::Sum || source.rows.capacity == column.pitch()) {
    run(column, source);
  } else if (source.rows.capacity == 1) {
    run(tile(result), source);
  } else {
    const Tile sums = out_.new_tile(source.dtype, {source.rows.extent, column.pitch()}, {});
    Tile as_many = sums;
    as_many.rows = source.rows;
    run(as_many, source);
    run(column, sums);
  }
}

Value TileMath::reduce(Combiner combiner, const Value& value, Span present, Span reduced, const Value* total) {
  const DType type = compute_type(value.dtype);
  if (type == DType::I64 && combiner == Combiner::Sum && repays_words(present)) {
    Value sums = sum_by_parts(
        value, [&](const Value& part) { return std::vector{reduce(combiner, part, present, reduced)}; })[0];
    if (total == nullptr) return sums;
    add_to_total(*total, sums);
    return *total;
  }
  const bool multiplies_rows = combiner == Combiner::Prod && present == kFull && reduced == kByRow;
  if ((type != DType::F32 && type != DType::I32) || multiplies_rows) {
    Value result = total != nullptr ? *total : identity(combiner, type, without(present, reduced));
    out_.remark("the scalar unit computes this reduction, an element at a time");
    fold(combiner, value, present, result, nullptr);
    return result;
  }
  const auto row = static_cast<std::size_t>(combiner);
  Value partial = retyped(spread(value, present), type);
  for (const Span side : {kByColumn, kByRow}) {
    if ((reduced & side) == 0) continue;
    const Value rest = new_value(type, type, without(partial.span, side));
    if (side == kByRow && partial.span == kFull) {
      out_.call(Pipe::V, cat("TCOL", kReductions[row]), tile(rest), {tile(partial)});
    } else {
      reduce_rows(combiner, partial, rest);
    }
    partial = rest;
  }
  if (total == nullptr) return partial;
  out_.call(Pipe::V, cat('T', mnemonic(op_of(combiner))), tile(*total), {tile(*total), tile(partial)});
  return *total;
}

}  // namespace tw::ascend
