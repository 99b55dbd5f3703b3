#include "targets/ascend/lowering/sorted_records.h"

#include <algorithm>
#include <cfloat>
#include <cmath>

#include "targets/ascend/lowering/terms.h"

namespace tw::ascend {
namespace {

using enum DType;
using namespace terms;

/// The key of an infinity. That of NaN is FLT_MAX, the next float.
constexpr float kInfiniteKey = 0x1.fffffcp127F;
/// From here on, FP32 lacks some integers.
constexpr float kExactIntegers = 0x1p24F;

}  // namespace

SortKeys::SortKeys(Assembler& out, DType dtype, bool is_descending)
    : out_(out), dtype_(dtype), is_descending_(is_descending) {
  TileMath math(out, one_);
  if (info(dtype).bytes >= 4) largest_ = math.identity(Combiner::Max, F32, kUniform);
  if (dtype == F32) has_special_ = math.identity(Combiner::Max, F32, kUniform);
}

bool SortKeys::exist_for(DType dtype) {
  const DType type = compute_type(dtype);
  return type == F32 || type == I32 || type == I64;
}

Value SortKeys::make(TileMath& math, const Value& elements, Span span) {
  const Term x = math.spread(math.cast(elements, F32), span);
  const auto note = [&](const std::optional<Value>& total, const Term& term) {
    if (total) math.reduce(Combiner::Max, term.value(math), span, span, &*total);
  };
  const Term magnitude = size(x);
  const Term is_finite = magnitude < INFINITY;
  note(largest_, is_float(dtype_) ? choose(is_finite, magnitude, 0) : magnitude);
  note(has_special_, choose(is_finite, 0, 1));
  const Term special = choose(equal(x, x), between(x, -kInfiniteKey, kInfiniteKey), FLT_MAX);
  const Term key = is_float(dtype_) ? choose(is_finite, x, special) : x;
  // The sum has only one zero.
  return ((is_descending_ ? key : -key) + 0).value(math);
}

void SortKeys::if_inexact(const Assembler::Body& body) {
  if (!largest_) return;
  TileMath math(out_, one_);
  std::string condition =
      cat(math.as_scalar(*largest_).text, " >= ", TileMath::real(has_special_ ? kInfiniteKey : kExactIntegers).text);
  if (has_special_) condition += cat(" && ", math.as_scalar(*has_special_).text, " > 0");
  out_.branch(condition, body);
}

Records Records::make(Assembler& out, const TileDim& count) {
  return {out.new_tile(F32, {}, {count.extent * 2, count.capacity * 2})};
}

Records Records::sort(Assembler& out, const Tile& keys, const Tile& positions) {
  const TileDim count{keys.rows.extent * keys.pitch(), keys.rows.capacity * keys.pitch()};
  Records sorted = make(out, count);
  out.call(Pipe::V, "TSORT32", sorted.words, {keys.reshaped({}, count), positions.reshaped({}, count).as(U32)});
  for (std::int64_t run = 32; run < keys.pitch(); run *= 4) {
    const Records merged = make(out, count);
    out.call(Pipe::V, "TMRGSORT", merged.words, {sorted.words}, cat(2 * run));
    sorted = merged;
  }
  return sorted;
}

Records Records::first(std::int64_t count) const {
  const std::int64_t length = std::min(2 * count, words.columns.capacity);
  return {words.reshaped({}, {length, length})};
}

void Records::merge(Assembler& out, const Records& later) const {
  const std::int64_t both = words.columns.capacity + later.words.columns.capacity;
  const Tile merged = out.new_tile(F32, {}, words.columns);
  Statement statement;
  out.use(statement, merged, Pipe::V, true);
  out.use(statement, out.new_tile(F32, {}, {both, both}), Pipe::V, true);
  out.use(statement, words, Pipe::V, false);
  out.use(statement, later.words, Pipe::V, false);
  const std::string taken = out.names().fresh("taken");
  statement.text =
      cat("MrgSortExecutedNumList ", taken,
          ";\nTMRGSORT<decltype($0), decltype($1), decltype($2), decltype($3), false>($0, ", taken, ", $1, $2, $3);");
  out.add(std::move(statement));
  out.call(Pipe::V, "TMOV", words, {merged});
}

Tile Records::positions(Assembler& out) const {
  const std::int64_t count = words.columns.capacity / 2;
  Tile result = out.new_tile(I32, {}, {count, count});
  out.gather_pattern("P1010", result, words.as(I32));
  return result;
}

}  // namespace tw::ascend
