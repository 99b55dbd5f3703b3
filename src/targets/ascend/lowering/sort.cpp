// A sort, a row at a time. The vector unit takes rows of floats that fit a tile and have no NaN.
#include <bit>
#include <cmath>

#include "passes/analysis/addressing.h"
#include "passes/common/editing.h"
#include "targets/ascend/lowering/scalar_text.h"
#include "targets/ascend/lowering/transfers.h"

namespace tw::ascend {
namespace {

class Sorter {
 public:
  Sorter(Context& context, const Op& block)
      : context_(context),
        out_(context.out),
        extents_(block.as<Domain>().extents),
        axis_(std::countr_zero(block.as<Domain>().reduction_axes)),
        keys_(block.regions[0][0]),
        sink_(sink_of(block)),
        count_(min(sink_.as<Access>().count, extents_[axis_])),
        point_(extents_.size()) {
    // Runs of 32 merge in fours.
    TileBudget& budget = context.budgets[&block];
    const std::int64_t longest = bounds(extents_[axis_]).high.value_or(INT64_MAX);
    while (capacity_ < longest && 4 * capacity_ <= budget.limit.value_or(2048)) capacity_ *= 4;
    budget.columns = capacity_;
  }

  void open(int axis) {
    if (axis == std::ssize(extents_)) {
      out_.branch(cat(out_.text_of(count_), " > 0"), [&] { sort_row(); });
    } else if (axis == axis_) {
      open(axis + 1);
    } else {
      context_.for_each_chunk(extents_[axis], 1, "rows", true, [&](const Sym& start, const TileDim& /*one*/) {
        point_[axis] = start;
        open(axis + 1);
      });
    }
  }

 private:
  [[nodiscard]] Place place_of(const Op& access, const Sym& start) const {
    Index point = point_;
    point[axis_] = start + Sym::axis(1);
    return {access.code == OpCode::Load ? access.inputs[0] : access.target,
            substitute_axes(address(context_.program, access), point)};
  }

  void store(int buffer, const Sym& start, const TileDim& length) {
    const TileShape shape{.columns = length};
    TileMath math(out_, shape);
    const Value positions{.dtype = DType::I32, .span = kByColumn, .buffer = buffer, .held = DType::I32};
    Transfers(context_, math, false)
        .store(place_of(sink_, start), math.cast(positions, context_.program[sink_.target].dtype), kByColumn);
  }

  void sort_row() {
    const DType dtype = context_.program[keys_.inputs[0]].dtype;
    if (compute_type(dtype) != DType::F32) {
      out_.remark(cat("the scalar unit sorts ", dtype));
      select_by_scalar();
      return;
    }
    const std::string sorted = out_.names().fresh("is_sorted");
    out_.add(cat("bool ", sorted, " = false;"), sorted);
    out_.branch(out_.text_of(le(extents_[axis_], capacity_)), [&] {
      const TileShape shape{.columns = {extents_[axis_], capacity_}};
      TileMath math(out_, shape);
      Value keys = math.hold(Transfers(context_, math, false).load(place_of(keys_, 0)), DType::F32);
      keys = math.spread(retyped(keys, DType::F32), kByColumn);
      if (!sink_.as<Access>().descending) keys = math.apply(OpCode::Neg, DType::F32, {keys});
      const std::string top = math.as_scalar(math.reduce(Combiner::Max, keys, kByColumn, kByColumn)).text;
      out_.branch(cat(top, " == ", top), [&] {
        sort_by_vector(keys);
        out_.add(cat(sorted, " = true;"), sorted);
      });
    });
    out_.branch(cat('!', sorted), [&] { select_by_scalar(); });
  }

  /// The padding comes last, since it is the least value and has the highest positions.
  void sort_by_vector(const Value& keys) {
    const TileDim whole{capacity_, capacity_};
    const TileShape shape{.columns = whole};
    TileMath math(out_, shape);
    const Value positions = math.index(Sym::axis(1), DType::I32);
    const Value is_given = math.apply(OpCode::Lt, DType::Bool, {positions, math.index(extents_[axis_], DType::I32)});
    const Value padded = math.apply(OpCode::Select, DType::F32, {is_given, keys, TileMath::real(-INFINITY)});
    const auto new_records = [&] { return out_.new_tile(DType::F32, {}, {2 * capacity_, 2 * capacity_}); };
    Tile records = new_records();
    out_.call(Pipe::V, "TSORT32", records, {math.tile(padded), math.tile(positions).as(DType::U32)});
    for (std::int64_t run = 32; run < capacity_; run *= 4) {
      const Tile merged = new_records();
      out_.call(Pipe::V, "TMRGSORT", merged, {records}, cat(2 * run));
      records = merged;
    }
    const Tile order = out_.new_tile(DType::I32, {}, whole);
    out_.call(Pipe::V, "TGATHER<decltype($0), decltype($1), MaskPattern::P1010>", order, {records.as(DType::I32)});
    store(order.buffer, 0, {count_, capacity_});
  }

  void select_by_scalar() {
    const std::string last = out_.names().fresh("last");
    out_.add(cat("Ranked ", last, ';'), last);
    out_.for_each_chunk(count_, capacity_, "wanted", true, [&](const Sym& start, const TileDim& wanted) {
      const DType dtype = context_.program[keys_.inputs[0]].dtype;
      const Tile order = out_.new_tile(DType::I32, {}, wanted);
      Statement pass;
      const std::string positions = out_.use(pass, order, Pipe::S, true);
      const std::string heap = out_.use(pass, out_.new_tile(DType::I64, {}, wanted), Pipe::S, true);
      const std::string code = scalar_read(context_, pass, keys_.inputs[0], out_.text_of(place_of(keys_, 0).offset));
      const std::string best = out_.names().fresh("best");
      pass.text =
          cat("Selection<decltype(", heap, "), decltype(", positions, ")> ", best, '(', heap, ", ", positions, ", ",
              out_.text_of(wanted.extent), ", ", last, ");\nfor (i64 a1 = 0; a1 < ", out_.text_of(extents_[axis_]),
              "; ++a1)\n  ", best, ".offer(", sink_.as<Access>().descending ? "~" : "", "sort_key(",
              decoded_text(code, dtype, dtype), "), a1);\n", last, " = ", best, ".finish();");
      out_.add(std::move(pass));
      store(order.buffer, start, wanted);
    });
  }

  Context& context_;
  Assembler& out_;
  const Shape& extents_;
  int axis_;
  const Op& keys_;
  const Op& sink_;
  Sym count_;
  Index point_;
  std::int64_t capacity_ = 32;
};

}  // namespace

void lower_sort(Context& context, const Op& block) {
  context.cache.forget_all();
  Sorter(context, block).open(0);
}

}  // namespace tw::ascend
