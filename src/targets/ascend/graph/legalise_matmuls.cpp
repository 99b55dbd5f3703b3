#include <algorithm>
#include <set>
#include <utility>

#include "ir/walk.h"
#include "passes/analysis/addressing.h"
#include "passes/analysis/matmuls.h"
#include "passes/common/editing.h"
#include "passes/common/remove_dead_code.h"
#include "targets/ascend/graph/matrices.h"
#include "targets/ascend/graph/passes.h"

namespace tw::ascend {
namespace {

class Legaliser {
 public:
  Legaliser(Program& program, const Chip& chip, Op block, Region& out)
      : program_(program),
        chip_(chip),
        block_(std::move(block)),
        body_(block_.regions[0]),
        extents_(block_.as<Domain>().extents),
        rows_(static_cast<int>(extents_.size()) - 3),
        columns_(rows_ + 1),
        k_(rows_ + 2),
        where_(block_.where),
        out_(out) {}

  void run() {
    const DType sum_type = compute_type(program_[body_.back().inputs[0]].dtype);
    const std::array sources{narrowest(body_.back().inputs[0]), narrowest(body_.back().inputs[1])};
    const DType dtype = common_type(program_[sources[0]].dtype, program_[sources[1]].dtype, sum_type);
    const bool on_cube = multiplies(dtype, chip_) && compute_type(dtype) == sum_type;
    Op sink = body_.back();
    body_.pop_back();
    Region after;
    if (on_cube ? !is_stored_directly(sink, sum_type) : sink.as<Access>().adds != 0) redirect(sink, sum_type, after);
    if (on_cube) {
      sink.inputs = {operand(sources[0], dtype, rows_), operand(sources[1], dtype, columns_)};
    } else {
      sink.inputs = {append(program_, body_, {.code = OpCode::Mul, .inputs = sink.inputs, .where = where_}, sum_type)};
      sink.code = OpCode::ReduceInto;
      sink.as<Access>().combiner = Combiner::Sum;
      block_.as<Domain>().forced_tile.clear();
    }
    body_.push_back(std::move(sink));
    out_.push_back(std::move(block_));
    std::ranges::move(after, std::back_inserter(out_));
  }

 private:
  [[nodiscard]] const Op& definition(TensorId value) const { return *std::ranges::find(body_, value, &Op::result); }

  /// The value before any casts that only widened it.
  [[nodiscard]] TensorId narrowest(TensorId value) const {
    const Op& op = definition(value);
    if (op.code != OpCode::Cast || op.as<Conversion>().saturate) return value;
    const DType from = program_[op.inputs[0]].dtype;
    const DType to = program_[value].dtype;
    return from != to && from != DType::Bool && to != DType::Bool && fits_in(from, to) ? narrowest(op.inputs[0])
                                                                                       : value;
  }

  /// The narrowest dtype that holds both exactly, and that the cube unit sums in the right type.
  [[nodiscard]] DType common_type(DType a, DType b, DType sum_type) const {
    for (const DType dtype : {a, DType::F16, DType::BF16}) {
      if (multiplies(dtype, chip_) && compute_type(dtype) == sum_type && fits_in(a, dtype) && fits_in(b, dtype)) {
        return dtype;
      }
    }
    return sum_type;
  }

  [[nodiscard]] bool is_stored_directly(const Op& sink, DType sum_type) const {
    const DType dtype = program_[sink.target].dtype;
    const bool rounds = (dtype == DType::F16 || dtype == DType::BF16) && sink.as<Access>().adds == 0;
    return (dtype == sum_type || rounds) && moves_in_runs(program_, sink, extents_, columns_, rows_);
  }

  TensorId load(Region& body, TensorId memory, Index index) {
    const Op op{
        .code = OpCode::Load, .inputs = {memory}, .attributes = Access{.index = std::move(index)}, .where = where_};
    return append(program_, body, op, program_[memory].dtype);
  }

  [[nodiscard]] Op block_of(Shape extents, Region body) const {
    return {
        .code = OpCode::Block, .attributes = Domain{std::move(extents)}, .regions = {std::move(body)}, .where = where_};
  }

  /// Lets the matmul write a temporary, from which the vector unit stores or adds.
  void redirect(Op& sink, DType sum_type, Region& after) {
    const Shape shape(extents_.begin(), extents_.end() - 1);
    const Index point = identity_index(shape.size());
    const TensorId sums = declare(program_, out_, sum_type, shape, where_);
    const auto copy = [&](Combiner combiner) {
      Region body;
      const TensorId value = load(body, sums, point);
      body.push_back(make_store(sink.target, value, sink.as<Access>().index, where_));
      body.back().as<Access>().combiner = combiner;
      return Region{block_of(shape, std::move(body))};
    };
    const Sym adds = sink.as<Access>().adds;
    if (adds.constant()) {
      after = copy(adds == 0 ? Combiner::None : Combiner::Sum);
    } else {
      after.push_back({.code = OpCode::If,
                       .attributes = Formula{adds},
                       .regions = {copy(Combiner::Sum), copy(Combiner::None)},
                       .where = where_});
    }
    sink.target = sums;
    sink.attributes = Access{.index = point};
  }

  /// A load of the value that the cube unit can make, from a copy if need be. `side` is its axis besides K.
  TensorId operand(TensorId value, DType dtype, int side) {
    const Op source = definition(value);
    if (source.code == OpCode::Load && source.inputs.size() == 1 && program_[source.inputs[0]].dtype == dtype &&
        (moves_in_runs(program_, source, extents_, k_, side) || moves_in_runs(program_, source, extents_, side, k_))) {
      return load(body_, source.inputs[0], source.as<Access>().index);
    }
    Region fill = ops_behind(value);
    std::vector<int> axes;
    const unsigned used = dependent_axes(fill).back();
    for (int batch = 0; batch < rows_; ++batch) {
      if (((used >> batch) & 1U) != 0) axes.push_back(batch);
    }
    const bool along_side = std::ranges::any_of(fill, [&](const Op& op) { return runs_along(op, side); });
    axes.insert(axes.end(), {along_side ? k_ : side, along_side ? side : k_});

    Shape shape;
    Index in_matmul;
    Index in_fill(extents_.size(), 0);
    for (const int axis : axes) {
      in_fill[axis] = Sym::axis(static_cast<int>(shape.size()));
      in_matmul.push_back(Sym::axis(axis));
      shape.push_back(extents_[axis]);
    }
    for (Op& op : fill) rewrite_expressions(op, [&](const Sym& index) { return substitute_axes(index, in_fill); });
    const Op cast{.code = OpCode::Cast, .inputs = {fill.back().result}, .attributes = Conversion{}, .where = where_};
    const TensorId converted = append(program_, fill, cast, dtype);
    const TensorId copy = declare(program_, out_, dtype, shape, where_);
    fill.push_back(make_store(copy, converted, identity_index(shape.size()), where_));
    out_.push_back(block_of(shape, std::move(fill)));
    remark(program_, where_, "the vector unit prepares an operand of this matmul in the workspace");
    return load(body_, copy, in_matmul);
  }

  /// Whether it loads a whole matrix that is contiguous along the axis, so that a copy which is too needs no transpose.
  [[nodiscard]] bool runs_along(const Op& op, int axis) const {
    if (op.code != OpCode::Load) return false;
    const Sym offset = address(program_, op);
    return stride_along(offset, axis) == Sym(1) && !provably_le(extents_[axis], 1) &&
           (op.inputs.size() > 1 || mentions(offset, Sym::axis(k_)));
  }

  /// A copy, with new results, of the ops that compute a value.
  Region ops_behind(TensorId value) {
    std::set<TensorId> needed{value};
    for (auto op = body_.rbegin(); op != body_.rend(); ++op) {
      if (needed.contains(op->result)) needed.insert(op->inputs.begin(), op->inputs.end());
    }
    Region ops;
    Rebinder rebinder(program_);
    for (Op op : body_) {
      if (!needed.contains(op.result)) continue;
      rebinder.apply(op);
      const TensorId renewed = program_.add(program_[op.result]);
      rebinder.replace(std::exchange(op.result, renewed), renewed);
      ops.push_back(std::move(op));
    }
    return ops;
  }

  Program& program_;
  const Chip& chip_;
  Op block_;
  Region& body_;
  Shape extents_;
  int rows_, columns_, k_;
  Location where_;
  Region& out_;
};

}  // namespace

void legalise_matmuls(Program& program, const Chip& chip) {
  for_each_region(program.body, [&](Region& region) {
    for (Op& op : std::exchange(region, {})) {
      if (is_matmul(op)) {
        Legaliser(program, chip, std::move(op), region).run();
      } else {
        region.push_back(std::move(op));
      }
    }
  });
  remove_dead_code(program);
}

}  // namespace tw::ascend
