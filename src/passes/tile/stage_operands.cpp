#include "passes/tile/stage_operands.h"

#include <algorithm>
#include <utility>

#include "ir/walk.h"
#include "passes/analysis/addressing.h"
#include "passes/analysis/matmuls.h"
#include "passes/common/editing.h"
#include "passes/common/remove_dead_code.h"

namespace tw {
namespace {

/// With fewer rows than this, the time goes on reading the operand, and so panels follow its order in memory.
constexpr std::int64_t kFewRows = 16;
constexpr std::int64_t kShortSide = 16;
constexpr std::int64_t kLongSide = 1024;
/// With more, a panel and the engine's packed copy of it share the second-level cache.
constexpr std::int64_t kPanelColumns = 128;
constexpr std::int64_t kPanelK = 256;

class Stager {
 public:
  Stager(Program& program, const Op& block)
      : program_(program),
        block_(block),
        matmul_(program, block),
        sink_(sink_of(block)),
        sum_type_(compute_type(program[sink_.inputs[0]].dtype)),
        where_(block.where) {}

  void rewrite(Region& out) {
    const Shape& extents = block_.as<Domain>().extents;
    Sym rows = 1;
    for (int axis = 0; axis <= matmul_.rows; ++axis) rows = moves_right(axis) ? rows : rows * extents[axis];
    Op choice{.code = OpCode::If,
              .attributes = Formula{accumulates() ? Sym(0) : le(rows, 1)},
              .regions = {Region(), Region()},
              .where = where_};
    const Sym single = choice.as<Formula>().value;
    if (single != 0) add_reduction(single == 1 ? out : choice.regions[0]);
    if (single != 1) add_panels(rows, single == 0 ? out : choice.regions[1]);
    if (!single.constant()) out.push_back(std::move(choice));
  }

 private:
  [[nodiscard]] bool accumulates() const { return sink_.as<Access>().adds != 0; }
  [[nodiscard]] bool moves_right(int axis) const { return (matmul_.right_axes & Sym::axis(axis).axes()) != 0; }

  /// The body with new results, at other positions. The sink comes last, and dead ops are removed afterwards.
  Region body_at(const Index& at) {
    Region body = block_.regions[0];
    Rebinder rebinder(program_);
    for (Op& op : body) {
      rebinder.apply(op);
      rewrite_expressions(op, [&](const Sym& value) { return substitute_axes(value, at); });
      if (op.result == TensorId::None) continue;
      const TensorId copy = program_.add(program_[op.result]);
      rebinder.replace(std::exchange(op.result, copy), copy);
    }
    return body;
  }

  void add_block(Region& out, Domain domain, Region body) const {
    out.push_back(
        {.code = OpCode::Block, .attributes = std::move(domain), .regions = {std::move(body)}, .where = where_});
  }

  /// One row uses each element of the operand once, so that never has to leave the registers.
  void add_reduction(Region& out) {
    Domain domain = block_.as<Domain>();
    domain.forced_tile.clear();
    for (int axis = 0; axis <= matmul_.rows; ++axis) {
      if (!moves_right(axis)) domain.extents[axis] = min(domain.extents[axis], 1);
    }
    Region body = body_at(identity_index(domain.extents.size()));
    Op sink = body.back();
    body.pop_back();
    sink.inputs = {append(program_, body, {.code = OpCode::Mul, .inputs = sink.inputs, .where = where_}, sum_type_)};
    sink.code = OpCode::ReduceInto;
    sink.as<Access>().combiner = Combiner::Sum;
    body.push_back(std::move(sink));
    add_block(out, std::move(domain), std::move(body));
  }

  /// Each worker takes some columns, and goes down K a panel at a time.
  void add_panels(const Sym& rows, Region& out) {
    Shape extents = block_.as<Domain>().extents;
    Index at = identity_index(extents.size());
    const bool along_k = runs_along_k();
    const Sym few = lt(rows, kFewRows);
    // In this form, a panel is seen to start at a whole vector.
    const auto side = [&](std::int64_t if_few, std::int64_t otherwise) {
      return kShortSide * name_value(out, "side", select(few, if_few / kShortSide, otherwise / kShortSide), where_);
    };
    const Sym width = side(along_k ? kShortSide : kLongSide, kPanelColumns);
    const Sym slice = side(along_k ? kLongSide : kShortSide, kPanelK);

    Region* inner = &out;
    const auto open = [&](int axis, const Sym& length, const Sym& trips) {
      Op& loop = inner->emplace_back(make_independent_loop("panel", trips, where_));
      loop.as<Loop>().independent = axis != matmul_.k;
      const Sym start = loop.as<Loop>().index * length;
      at[axis] = at[axis] + start;
      extents[axis] = clamp(extents[axis] - start, 0, length);
      inner = loop.regions.data();
      return loop.as<Loop>().index;
    };
    for (int axis = 0; axis < matmul_.rows; ++axis) {
      if (moves_right(axis)) open(axis, 1, extents[axis]);
    }
    open(matmul_.columns, width, ceil_div(extents[matmul_.columns], width));
    if (accumulates()) {
      open(matmul_.k, slice, max(ceil_div(extents[matmul_.k], slice), 1));
      add_panel(*inner, extents, at);
      return;
    }
    Region& strip = *inner;
    const Shape sums_shape(extents.begin(), extents.end() - 1);
    const TensorId sums = declare(program_, strip, sum_type_, sums_shape, where_);
    // An empty K still has to write its zeros.
    const Sym step = open(matmul_.k, slice, max(ceil_div(extents[matmul_.k], slice), 1));
    Op& sink = add_panel(*inner, extents, at);
    sink.target = sums;
    sink.attributes = Access{.index = identity_index(extents.size() - 1), .adds = step};

    const Index point = identity_index(sums_shape.size());
    Region body;
    const TensorId total = load(body, sums, point);
    body.push_back(make_store(sink_.target, total, compose(sink_.as<Access>().index, at), where_));
    add_block(strip, whole(sums_shape), std::move(body));
  }

  /// Returns the sink of the panel's matmul.
  Op& add_panel(Region& out, const Shape& extents, const Index& at) {
    const bool along_k = runs_along_k();
    const int outer = along_k ? matmul_.columns : matmul_.k;
    const int inner = along_k ? matmul_.k : matmul_.columns;
    const DType dtype = is_float(sum_type_) ? sum_type_ : program_[matmul_.right->result].dtype;
    const Shape shape{extents[outer], extents[inner]};
    const TensorId panel = declare(program_, out, dtype, shape, where_);

    Index in_panel(extents.size(), 0);
    in_panel[outer] = Sym::axis(0);
    in_panel[inner] = Sym::axis(1);
    Region fill = body_at(compose(at, in_panel));
    fill.back() = make_store(panel, fill.back().inputs[1], identity_index(2), where_);
    add_block(out, whole(shape), std::move(fill));

    Region body = body_at(at);
    Op sink = body.back();
    body.pop_back();
    sink.inputs[1] = load(body, panel, {Sym::axis(outer), Sym::axis(inner)});
    body.push_back(std::move(sink));
    add_block(out, {extents, block_.as<Domain>().reduction_axes}, std::move(body));
    return out.back().regions[0].back();
  }

  /// Whether the operand is cheaper to compute along K than across the columns.
  [[nodiscard]] bool runs_along_k() const {
    Op operand = block_;
    Shape& extents = operand.as<Domain>().extents;
    std::fill_n(extents.begin(), matmul_.columns, 1);
    std::ranges::fill(operand.regions[0][matmul_.left - block_.regions[0].data()].as<Access>().index, 0);
    operand.regions[0].back().code = OpCode::ReduceInto;
    return vector_axis(program_, operand) != matmul_.columns;
  }

  TensorId load(Region& body, TensorId memory, Index index) {
    const Op op{
        .code = OpCode::Load, .inputs = {memory}, .attributes = Access{.index = std::move(index)}, .where = where_};
    return append(program_, body, op, program_[memory].dtype);
  }

  /// A domain that is one tile already.
  static Domain whole(const Shape& extents) {
    return {.extents = extents, .forced_tile = std::vector(extents.size(), Domain::kWhole)};
  }

  Program& program_;
  const Op& block_;
  MatmulOperands matmul_;
  const Op& sink_;
  DType sum_type_;
  Location where_;
};

}  // namespace

void stage_operands(Program& program) {
  for_each_region(program.body, [&](Region& region) {
    Region out;
    for (Op& op : region) {
      if (is_matmul(op) && MatmulOperands(program, op).computes_right) {
        remark(program, op.where, "the right operand is computed a panel at a time, and never stored whole");
        Stager(program, op).rewrite(out);
      } else {
        out.push_back(std::move(op));
      }
    }
    region = std::move(out);
  });
  remove_dead_code(program);
}

}  // namespace tw
