// Scans within a tile. The vector unit can only shift by whole blocks, so a scan always runs down rows: one along the
// columns is transposed first, and a long one is cut into segments that are scanned side by side.
#include <algorithm>
#include <bit>

#include "targets/ascend/lowering/tile_math.h"

namespace tw::ascend {
namespace {

/// TTRANS is fast only if its result's pitch is a multiple of this.
constexpr std::int64_t kPitchUnit = 16;
/// A row up to this long is one segment, and is combined strictly in order.
constexpr std::int64_t kLongestSegment = 128;

class Scanner {
 public:
  Scanner(Assembler& out, Combiner combiner) : out_(out), operation_(mnemonic(op_of(combiner))) {}

  /// `running` may be `values`.
  void down(const Tile& running, const Tile& values, const Tile& total) {
    combine(running.row(0), total, values.row(0));
    continue_down(running, values);
    copy_row(total, last_row(running));
  }

  Tile across(const Tile& values, const Tile& total) {
    if (values.pitch() > kLongestSegment) return by_segments(values, total, true);
    const Tile running = transposed(values);
    down(running, running, total);
    return transposed_back(running, values);
  }

 private:
  static Tile last_row(const Tile& tile) { return tile.row(tile.rows.extent - 1); }

  void combine(const Tile& result, const Tile& a, const Tile& b) {
    out_.call(Pipe::V, cat('T', operation_), result, {a, b});
  }

  /// TMOV wants one capacity on both sides, and this does not.
  void copy_row(const Tile& result, const Tile& row) { out_.call(Pipe::V, "TCOLEXPAND", result, {row}); }

  void continue_down(const Tile& running, const Tile& values) {
    if (provably_le(values.rows.extent, 1)) return;
    const Sym row = Sym::symbol("row", 0, values.rows.extent - 2);
    out_.loop(row, values.rows.extent - 1, true,
              [&] { combine(running.row(row + 1), running.row(row), values.row(row + 1)); });
  }

  Tile transposed(const Tile& tile) {
    Tile result = out_.new_tile(tile.dtype, tile.columns, {tile.rows.extent, round_up(tile.rows.capacity, kPitchUnit)});
    out_.transpose(result, tile);
    return result;
  }

  Tile transposed_back(const Tile& tile, const Tile& original) {
    Tile result = out_.new_tile(tile.dtype, original.rows, original.columns);
    out_.transpose(result, tile);
    return result;
  }

  /// Each segment is scanned on its own, and then joined to its start, which an exclusive scan of the segments' totals
  /// gives. What lies past a row's end affects only the total, which then has no more use.
  Tile by_segments(const Tile& values, const Tile& total, bool is_inclusive) {
    const std::int64_t pitch = values.pitch();
    const bool is_one_segment = pitch <= kLongestSegment;
    const std::int64_t length = pitch == 1024 || pitch == 2048 ? 32 : 16;  // So that the next level is short.
    const TileDim in_row{ceil_div(values.columns.extent, length), pitch / length};
    const TileDim in_tile{(values.rows.extent - 1) * in_row.capacity + in_row.extent,
                          values.rows.capacity * in_row.capacity};
    const Tile segments = is_one_segment ? values : values.reshaped(in_tile, {length, length});

    const Tile local = transposed(segments);
    continue_down(local, local);
    const Tile starts =
        is_one_segment ? total
                       : by_segments(last_row(local).reshaped(values.rows, in_row), total, false).reshaped({}, in_tile);
    const Tile joined = out_.new_tile(local.dtype, local.rows, local.columns);
    if (is_inclusive) {
      out_.call(Pipe::V, cat("TCOLEXPAND", operation_), joined, {local, starts});
    } else {
      join_exclusively(joined, local, starts);
    }
    if (is_one_segment) combine(total, total, last_row(local));
    return transposed_back(joined, segments).reshaped(values.rows, values.columns);
  }

  void join_exclusively(const Tile& joined, const Tile& local, const Tile& starts) {
    copy_row(joined.row(0), starts);
    const TileDim others{local.rows.extent - 1, local.rows.capacity - 1};
    out_.branch(cat(out_.text_of(others.extent), " > 0"), [&] {
      out_.call(Pipe::V, cat("TCOLEXPAND", operation_), joined.row(1).reshaped(others, local.columns),
                {local.reshaped(others, local.columns), starts});
    });
  }

  Assembler& out_;
  std::string_view operation_;
};

}  // namespace

std::int64_t TileMath::columns_for_scan(std::int64_t wanted, std::int64_t most) {
  if (wanted <= kLongestSegment) return round_up(wanted, kPitchUnit);
  const auto length = static_cast<std::uint64_t>(wanted);
  return static_cast<std::int64_t>(std::min(std::bit_ceil(length), std::bit_floor(static_cast<std::uint64_t>(most))));
}

Value TileMath::scan(Combiner combiner, const Value& value, Span present, const Value& total) {
  const DType type = total.held;
  if (type == DType::I64 && combiner == Combiner::Sum && repays_words(present)) {
    const std::vector<Value> sums = sum_by_parts(value, [&](const Value& part) {
      const Value last = identity(combiner, DType::I32, total.span);
      return std::vector{scan(combiner, part, present, last), last};
    });
    Value running = apply(OpCode::Add, type, {sums[0], total});
    add_to_total(total, sums[1]);
    return running;
  }
  if (type != DType::F32 && type != DType::I32) {
    out_.remark(cat("the scalar unit computes this scan of ", type, ", an element at a time"));
    const Value running = new_value(total.dtype, type, present);
    fold(combiner, value, present, total, &running);
    return running;
  }
  const Value values = retyped(spread(value, present), type);
  Scanner scanner(out_, combiner);
  if (without(present, total.span) == kByRow) {
    const Value running = new_value(type, type, present);
    scanner.down(tile(running), tile(values), tile(total));
    return running;
  }
  const bool may_overflow = combiner == Combiner::Prod && type == DType::F32 && tile(values).pitch() > kLongestSegment;
  const std::optional<Value> start =
      may_overflow ? std::optional(call("TMOV", type, total.span, {tile(total)})) : std::nullopt;
  const Value running{
      .dtype = type, .span = present, .buffer = scanner.across(tile(values), tile(total)).buffer, .held = type};
  if (!start) return running;
  // A segment's product can leave FP32's range where the running one does not. That shows as a large result or NaN, or
  // does no harm. Such a tile is done again, in order.
  const auto is_moderate = [&](const Value& products) {
    return apply(OpCode::Lt, DType::Bool, {apply(OpCode::Abs, type, {products}), real(0x1p24F)});
  };
  const Value is_safe = apply(OpCode::And, DType::Bool, {is_moderate(running), is_moderate(*start)});
  if_any(apply(OpCode::Not, DType::Bool, {is_safe}), [&] {
    out_.call(Pipe::V, "TMOV", tile(total), {tile(*start)});
    fold(combiner, values, present, total, &running);
  });
  return running;
}

}  // namespace tw::ascend
