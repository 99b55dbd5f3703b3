// A sort or a top-k. Short rows are sorted several to a tile. A long row goes through UB in chunks, each of which is
// sorted and merged into the best so far. Where the vector unit's keys fall short, the scalar unit does the row again.
#include <algorithm>
#include <bit>
#include <cmath>

#include "passes/analysis/addressing.h"
#include "passes/common/editing.h"
#include "targets/ascend/lowering/scalar_text.h"
#include "targets/ascend/lowering/sorted_records.h"
#include "targets/ascend/lowering/terms.h"
#include "targets/ascend/lowering/transfers.h"

namespace tw::ascend {
namespace {

using enum DType;
using namespace terms;

/// Runs of 32 merge in fours.
std::int64_t sortable_length(std::int64_t wanted, std::int64_t most) {
  std::int64_t length = 32;
  while (length < wanted && 4 * length <= most) length *= 4;
  return length;
}

class Sorter {
 public:
  Sorter(Context& context, const Op& block)
      : context_(context),
        out_(context.out),
        extents_(block.as<Domain>().extents),
        axis_(std::countr_zero(block.as<Domain>().reduction_axes)),
        keys_(block.regions[0][0]),
        sink_(sink_of(block)),
        dtype_(context.program[keys_.inputs[0]].dtype),
        length_(extents_[axis_]),
        count_(min(sink_.as<Access>().count, length_)),
        elements_(context.budgets[&block].limit.value_or(2048)),
        point_(extents_.size()) {
    context.budgets[&block].columns = elements_;
    for (int axis = 0; axis < std::ssize(extents_); ++axis) {
      if (axis != axis_ && !provably_le(extents_[axis], 1)) row_axis_ = axis;
    }
  }

  void run() {
    if (provably_le(count_, 0)) return;
    out_.branch(cat(out_.text_of(count_), " > 0"), [&] { sort(); });
  }

 private:
  using RowsVisitor = std::function<void(const TileDim& rows)>;

  /// The key and the position of the last element that a pass over a row has given.
  struct Last {
    Value key, position;
  };

  void sort() {
    if (!SortKeys::exist_for(dtype_)) {
      out_.remark(cat("the scalar unit sorts ", dtype_));
      for_each_rows(0, 1, [&](const TileDim& /*one*/) { select_by_scalar(); });
      return;
    }
    const std::int64_t chunk = sortable_length(elements_, elements_);
    const std::int64_t likely =
        provably_le(length_, chunk) ? bounds(length_).high.value_or(chunk) : context_.sizes.typical(length_, 2 * chunk);
    const std::int64_t pitch = sortable_length(likely, elements_);
    if (provably_le(length_, pitch)) {
      sort_short_rows(pitch);
    } else if (likely > chunk || provably_le(pitch + 1, length_)) {
      sort_long_rows(chunk);
    } else {
      out_.branch(out_.text_of(le(length_, pitch)), [&] { sort_short_rows(pitch); }, [&] { sort_long_rows(chunk); });
    }
  }

  /// Loops over the other axes from this one on, with up to `height` rows at a time.
  void for_each_rows(int axis, std::int64_t height, const RowsVisitor& visit, const TileDim& rows = {}) {
    if (axis == std::ssize(extents_)) {
      visit(rows);
    } else if (axis == axis_) {
      for_each_rows(axis + 1, height, visit, rows);
    } else {
      context_.for_each_chunk(extents_[axis], axis == row_axis_ ? height : 1, "rows", true,
                              [&](const Sym& start, const TileDim& chunk) {
                                point_[axis] = start;
                                for_each_rows(axis + 1, height, visit, axis == row_axis_ ? chunk : rows);
                              });
    }
  }

  static Span span_of(const TileShape& shape) { return shape.rows.capacity > 1 ? kFull : kByColumn; }

  [[nodiscard]] Place place_of(const Op& access, const Sym& start, Span span = kByColumn) const {
    Index point = point_;
    point[axis_] = start + Sym::axis(1);
    if (span == kFull) point[row_axis_] = point[row_axis_] + Sym::axis(0);
    return {access.code == OpCode::Load ? access.inputs[0] : access.target,
            substitute_axes(address(context_.program, access), point), compose(access.as<Access>().index, point)};
  }

  void store(const Tile& order, const Sym& start, const TileShape& shape) {
    TileMath math(out_, shape);
    const Value positions{.dtype = I32, .span = span_of(shape), .buffer = order.buffer, .held = I32};
    Transfers(context_, math, false)
        .store(place_of(sink_, start, positions.span), math.cast(positions, context_.program[sink_.target].dtype),
               positions.span);
  }

  /// How many of a row's elements one pass over it gives.
  [[nodiscard]] std::int64_t most_wanted() const {
    return round_up(std::min(bounds(count_).high.value_or(elements_), elements_), 32);
  }

  Value count_up_to(std::int64_t pitch) {
    const TileShape shape{.columns = {pitch, pitch}};
    return TileMath(out_, shape).index(Sym::axis(1), I32);
  }

  /// Sorts a tile of the rows' elements from `start` on. Those that an earlier pass has given become padding.
  Records sort_tile(SortKeys& keys, const TileShape& shape, const Value& columns, const Sym& start,
                    const std::optional<Last>& last = {}) {
    const Span span = span_of(shape);
    TileMath given(out_, shape);
    Term key = keys.make(given, Transfers(context_, given, false).load(place_of(keys_, start, span)), span);
    const std::int64_t pitch = shape.columns.capacity;
    const TileShape whole{shape.rows, {pitch, pitch}};
    TileMath math(out_, whole);
    const Term position = start == 0 ? Term(columns) : Term(columns) + math.index(start, I32);
    if (shape.columns.extent != pitch)
      key = choose(Term(columns) < math.index(shape.columns.extent, I32), key, -INFINITY);
    if (last) {
      const Term ties_later = op(OpCode::And, {equal(key, last->key), Term(last->position) < position});
      key = choose(op(OpCode::Or, {key < last->key, ties_later}), key, -INFINITY);
    }
    const Tile padded = math.tile(key.value(math));
    return Records::sort(out_, padded, math.tile(math.spread(position.value(math), span)));
  }

  void sort_short_rows(std::int64_t pitch) {
    const std::int64_t most_rows = row_axis_ < 0 ? 1 : bounds(extents_[row_axis_]).high.value_or(elements_);
    const Value columns = count_up_to(pitch);
    for_each_rows(0, std::min(elements_ / pitch, most_rows), [&](const TileDim& rows) {
      SortKeys keys(out_, dtype_, sink_.as<Access>().descending);
      store(sort_tile(keys, {rows, {length_, pitch}}, columns, 0).positions(out_), 0, {rows, {count_, pitch}});
      keys.if_inexact([&] {
        const Index first = point_;
        out_.for_each_chunk(rows.extent, 1, "rows", true, [&](const Sym& row, const TileDim& /*one*/) {
          if (row_axis_ >= 0) point_[row_axis_] = first[row_axis_] + row;
          select_by_scalar();
        });
      });
    });
  }

  void sort_long_rows(std::int64_t chunk) {
    const Value columns = count_up_to(chunk);
    for_each_rows(0, 1, [&](const TileDim& /*one*/) {
      SortKeys keys(out_, dtype_, sink_.as<Access>().descending);
      const std::optional<Last> last =
          provably_le(count_, most_wanted()) ? std::nullopt : std::optional(declare_last());
      out_.for_each_chunk(count_, most_wanted(), "wanted", true, [&](const Sym& first, const TileDim& wanted) {
        const Records best = Records::make(out_, {wanted.capacity, wanted.capacity});
        out_.call(Pipe::V, "TEXPANDS", best.words, {}, TileMath::real(-INFINITY).text);
        out_.for_each_chunk(length_, chunk, "columns", true, [&](const Sym& start, const TileDim& part) {
          best.merge(out_, sort_tile(keys, {.columns = part}, columns, start, last).first(wanted.capacity));
        });
        store(best.positions(out_), first, {.columns = wanted});
        if (last) read_last(*last, best);
      });
      keys.if_inexact([&] { select_by_scalar(); });
    });
  }

  Last declare_last() {
    Last last{{.dtype = F32, .text = out_.names().fresh("last_key")},
              {.dtype = I32, .text = out_.names().fresh("last_position")}};
    out_.add(cat("float ", last.key.text, " = ", TileMath::real(INFINITY).text, ';'), last.key.text);
    out_.add(cat("int32_t ", last.position.text, " = 0;"), last.position.text);
    return last;
  }

  void read_last(const Last& last, const Records& best) {
    std::int64_t word = best.words.columns.capacity - 2;
    for (const Value* field : {&last.key, &last.position}) {
      Statement statement{.defines = field->text};
      statement.text = cat(field->text, " = ", out_.use(statement, best.words.as(field->dtype), Pipe::S, false),
                           ".GetValue(", word++, ");");
      out_.add(std::move(statement));
    }
  }

  void select_by_scalar() {
    const std::string last = out_.names().fresh("last");
    out_.add(cat("Ranked ", last, ';'), last);
    out_.for_each_chunk(count_, most_wanted(), "wanted", true, [&](const Sym& start, const TileDim& wanted) {
      const Tile order = out_.new_tile(DType::I32, {}, wanted);
      Statement pass;
      const std::string positions = out_.use(pass, order, Pipe::S, true);
      const std::string heap = out_.use(pass, out_.new_tile(DType::I64, {}, wanted), Pipe::S, true);
      const std::string code = scalar_read(context_, pass, keys_.inputs[0], out_.text_of(place_of(keys_, 0).offset));
      const std::string best = out_.names().fresh("best");
      pass.text = cat("Selection<decltype(", heap, "), decltype(", positions, ")> ", best, '(', heap, ", ", positions,
                      ", ", out_.text_of(wanted.extent), ", ", last, ");\nfor (i64 a1 = 0; a1 < ",
                      out_.text_of(length_), "; ++a1)\n  ", best, ".offer(", sink_.as<Access>().descending ? "~" : "",
                      "sort_key(", decoded_text(code, dtype_, dtype_), "), a1);\n", last, " = ", best, ".finish();");
      out_.add(std::move(pass));
      store(order, start, {.columns = wanted});
    });
  }

  Context& context_;
  Assembler& out_;
  const Shape& extents_;
  int axis_;
  int row_axis_ = -1;  ///< The one of which a tile may have several rows.
  const Op& keys_;
  const Op& sink_;
  DType dtype_;
  Sym length_, count_;
  std::int64_t elements_;  ///< In a tile.
  Index point_;
};

}  // namespace

void lower_sort(Context& context, const Op& block) {
  context.cache.forget_all();
  Sorter(context, block).run();
}

}  // namespace tw::ascend
