#include "autodiff/combiners.h"

#include <algorithm>
#include <functional>
#include <utility>

#include "autodiff/emitter.h"
#include "passes/analysis/addressing.h"

namespace tw::autodiff {
namespace {

using enum OpCode;

Combiner combiner_of(const Op& op) {
  if (const auto* access = std::get_if<Access>(&op.attributes)) return access->combiner;
  const auto* reduction = std::get_if<Reduction>(&op.attributes);
  return reduction != nullptr ? reduction->combiner : Combiner::None;
}

/// A Reduce, a Scan or an Insert, with its result already made.
class Surrogate {
 public:
  Surrogate(Emitter& emitter, const Op& op) : emitter_(emitter), op_(op) {}

  Value make() {
    if (combiner_of(op_) == Combiner::Prod) return of_product();
    return op_.code == Scan ? of_running_extremum() : of_extremum();
  }

 private:
  /// Of some elements, and of the part of the result that each goes into.
  using Term = std::function<Value(Value elements, Value results)>;

  /// The same op on a function of its elements, which for an Insert include the destination's.
  Value combine(Combiner combiner, const Term& term) {
    Op op = op_;
    const Shape shape = emitter_.shape(op.inputs[0]);
    TensorId results = op.result;
    if (op.code == Insert) {
      results = emitter_.read(op.result, false, op.as<Access>(), op.indirect_inputs(), shape);
      op.inputs.back() = term(value(op.inputs.back()), value(op.result)).id;
      op.as<Access>().combiner = combiner;
    } else {
      Index index = identity_index(shape.size());
      for (const int axis : op.as<Reduction>().axes) index[axis] = op.code == Reduce ? Sym(0) : index[axis];
      results = emitter_.remap(op.result, index, shape);
      op.as<Reduction>().combiner = combiner;
    }
    op.inputs[0] = term(value(op.inputs[0]), value(results)).id;
    const DType dtype = emitter_.dtype(op.inputs[0]);
    return value(emitter_.make(std::move(op), dtype, emitter_.shape(op_.result)));
  }

  Value sum(const Term& term) { return combine(Combiner::Sum, term); }

  static Value attains(Value x, Value extremum) { return x.apply(Eq, extremum).apply(Or, x.apply(Ne, x)); }

  Value of_extremum() {
    const Value count = sum([](Value x, Value y) { return select(attains(x, y), x.like(1), x.like(0)); });
    return sum([](Value x, Value y) { return select(attains(x, y), x, x.like(0)); }) / count.apply(Max, 1);
  }

  Value of_running_extremum() {
    const Shape shape = emitter_.shape(op_.result);
    const int axis = op_.as<Reduction>().axes[0];
    const Value positions = value(emitter_.index_value(shape, Sym::axis(axis)));
    const Value last =
        combine(Combiner::Max, [&](Value x, Value y) { return select(attains(x, y), positions, positions.like(0)); });
    Access access{.index = identity_index(shape.size()), .indirect_dims = {axis}};
    access.index[axis] = 0;
    return value(emitter_.read(op_.inputs[0], false, access, std::span(&last.id, 1), shape));
  }

  /// The factors that are not zero enter through their logarithms. Those that are enter as a polynomial.
  Value of_product() {
    const auto unless_zero = [](Value x) { return select(x.apply(Eq, 0), x.like(1), x); };
    const auto if_zero = [](Value x, Value term) { return select(x.apply(Eq, 0), term, x.like(0)); };
    const Value logarithm = sum([&](Value x, Value) { return unless_zero(x).apply(Abs).apply(Log); });
    const Value product = combine(Combiner::Prod, [&](Value x, Value) { return unless_zero(x); }).detached();
    const Value count = sum([&](Value x, Value) { return if_zero(x, x.like(1)); });
    const Value zeros = sum([&](Value x, Value) { return if_zero(x, x); });
    const Value pair = (zeros * zeros - sum([&](Value x, Value) { return if_zero(x, x * x); })) * 0.5;
    const Value vanishing = select(count.apply(Eq, 0), count.like(1),
                                   select(count.apply(Eq, 1), zeros, select(count.apply(Eq, 2), pair, count.like(0))));
    return product * (logarithm - logarithm.detached()).apply(Exp) * vanishing;
  }

  Value value(TensorId id) { return {&emitter_, id}; }

  Emitter& emitter_;
  const Op& op_;
};

TensorId with_surrogate(Emitter& emitter, Op op, const Tensor& result) {
  op.result = emitter.make(op, result.dtype, result.shape);
  return emitter.detach(op.result, Surrogate(emitter, op).make().id);
}

void linearise_store(Emitter& emitter, Op op) {
  const TensorId memory = std::exchange(op.target, TensorId::None);
  Access access = op.as<Access>();
  if (access.indirect_dims.empty()) {
    const Combiner combiner = std::exchange(access.combiner, Combiner::None);
    const OpCode code = combiner == Combiner::Prod ? Mul : combiner == Combiner::Max ? Max : Min;
    const TensorId old = emitter.load(memory, access.index, emitter.shape(op.inputs[0]));
    emitter.store(memory, emitter.apply(code, {old, op.inputs[0]}), access);
    return;
  }
  op.code = Insert;
  op.inputs.push_back(emitter.load(memory));
  const Tensor like = emitter.program()[memory];
  emitter.store(memory, with_surrogate(emitter, std::move(op), like));
}

/// What a store leaves where all the elements along some axes go to one place.
TensorId merged(Emitter& emitter, TensorId value, Combiner combiner, const std::vector<int>& axes) {
  Shape shape = emitter.shape(value);
  Index index = identity_index(shape.size());
  if (combiner == Combiner::None) {
    for (const int axis : axes) index[axis] = shape[axis] - 1;
  } else {
    const DType dtype = compute_type(emitter.dtype(value));
    Shape reduced = shape;
    for (const int axis : axes) reduced[axis] = 1;
    value =
        emitter.make({.code = Reduce, .inputs = {emitter.cast(value, dtype)}, .attributes = Reduction{combiner, axes}},
                     dtype, reduced);
  }
  for (const int axis : axes) shape[axis] = min(shape[axis], 1);
  return emitter.remap(value, index, shape);
}

}  // namespace

void merge_colliding_stores(Program& program) {
  for_each_region(program.body, [&](Region& region) {
    Region out;
    for (Op& op : region) {
      if (op.code == Store && op.inputs.size() == 1 && is_float(program[op.target].dtype)) {
        const Shape& shape = program[op.inputs[0]].shape;
        std::vector<int> axes;
        for (int axis = 0; axis < std::ssize(shape); ++axis) {
          if (dims_along(op.as<Access>().index, axis) == 0 && !provably_le(shape[axis], 1)) axes.push_back(axis);
        }
        Emitter emitter(program, out, op.where);
        if (!axes.empty()) op.inputs[0] = merged(emitter, op.inputs[0], op.as<Access>().combiner, axes);
      }
      out.push_back(std::move(op));
    }
    region = std::move(out);
  });
}

void linearise_combiners(Program& program) {
  for_each_region(program.body, [&](Region& region) {
    Region out;
    for (Op& op : region) {
      const Combiner combiner = combiner_of(op);
      Emitter emitter(program, out, op.where);
      if (combiner == Combiner::None || combiner == Combiner::Sum || !is_float(emitter.dtype(op.inputs[0]))) {
        out.push_back(std::move(op));
      } else if (op.code == Store) {
        linearise_store(emitter, std::move(op));
      } else {
        const TensorId result = op.result;
        with_surrogate(emitter, std::move(op), Tensor(program[result]));
        out.back().result = result;
      }
    }
    region = std::move(out);
  });
}

}  // namespace tw::autodiff
