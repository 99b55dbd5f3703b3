// A block that is neither a matmul nor a sort: loops over its tiles, and its body on each.
#include <algorithm>

#include "passes/analysis/addressing.h"
#include "passes/common/editing.h"
#include "targets/ascend/lowering/block_tiling.h"
#include "targets/ascend/lowering/transfers.h"

namespace tw::ascend {
namespace {

class VectorBlock {
 public:
  VectorBlock(Context& context, const Op& block)
      : context_(context),
        program_(context.program),
        out_(context.out),
        domain_(block.as<Domain>()),
        body_(block.regions[0]),
        tiling_(choose_tiling(context, block)),
        math_(out_, shape_),
        transfers_(context, math_, context.budgets[&block].limit.value_or(INT64_MAX) > TileBudget::kLeast),
        point_(domain_.extents.size()) {
    for (const Span side : {kByRow, kByColumn}) {
      const int axis = tiling_.axes[side - 1];
      if (axis >= 0 && domain_.reduces(axis)) reduced_ = reduced_ | side;
    }
  }

  void run() {
    open(0, false, [&] {
      start_accumulators();
      open(0, true, [&] {
        for (const Op& op : body_) evaluate(op);
      });
      for (const Op& op : body_) {
        if (op.code == OpCode::ReduceInto) store(op, accumulators_.at(&op), without(tiling_.present(), reduced_));
      }
    });
  }

 private:
  /// Loops over the axes from this one on that are reduced, or that are not.
  void open(int axis, bool reduced, const Assembler::Body& inside) {
    if (axis == std::ssize(point_)) {
      inside();
      return;
    }
    if (domain_.reduces(axis) != reduced) {
      open(axis + 1, reduced, inside);
      return;
    }
    const auto side = std::ranges::find(tiling_.axes, axis) - tiling_.axes.begin();
    context_.for_each_chunk(tiling_.extents[axis], length_of(axis), side == 1 ? "columns" : "rows", !tiling_.is_ordered,
                            [&](const Sym& start, const TileDim& chunk) {
                              point_[axis] = side < 2 ? start + Sym::axis(static_cast<int>(side)) : start;
                              if (side < 2) (side == 0 ? shape_.rows : shape_.columns) = chunk;
                              open(axis + 1, reduced, inside);
                            });
  }

  [[nodiscard]] std::int64_t length_of(int axis) const {
    return axis == tiling_.axes[0] ? tiling_.lengths[0] : axis == tiling_.axes[1] ? tiling_.lengths[1] : 1;
  }

  /// A reduction over exactly one tile needs none.
  void start_accumulators() {
    bool is_one_tile = true;
    for (int axis = 0; axis < std::ssize(point_); ++axis) {
      const Sym& extent = tiling_.extents[axis];
      is_one_tile &= !domain_.reduces(axis) || (provably_le(1, extent) && provably_le(extent, length_of(axis)));
    }
    for (const Op& op : body_) {
      if (op.code != OpCode::ScanInto && (op.code != OpCode::ReduceInto || is_one_tile)) continue;
      accumulators_[&op] =
          math_.identity(op.as<Access>().combiner, program_[op.target].dtype, without(tiling_.present(), reduced_));
    }
  }

  void evaluate(const Op& op) {
    out_.locate(op.where);
    std::vector<Value> inputs;
    for (const TensorId input : std::span(op.inputs).subspan(op.code == OpCode::Load ? 1 : 0)) {
      inputs.push_back(values_.at(input));
    }
    const Span present = tiling_.present();
    switch (op.code) {
      case OpCode::Store: store(op, inputs[0], present); break;
      case OpCode::CheckEach: check(op, inputs); break;
      case OpCode::ScanInto:
        store(op, math_.scan(op.as<Access>().combiner, inputs[0], present, accumulators_.at(&op)), present);
        break;
      case OpCode::ReduceInto: {
        const Value* const so_far = accumulators_.contains(&op) ? &accumulators_[&op] : nullptr;
        const Value total = math_.reduce(op.as<Access>().combiner, inputs[0], present, reduced_, so_far);
        accumulators_[&op] = total;
        break;
      }
      default: values_[op.result] = compute(op, program_[op.result].dtype, inputs);
    }
  }

  Value compute(const Op& op, DType dtype, const std::vector<Value>& inputs) {
    switch (op.code) {
      case OpCode::Constant: return TileMath::constant(dtype, op.as<Literal>());
      case OpCode::IndexValue: return math_.index(substitute_axes(op.as<Formula>().value, point_), dtype);
      case OpCode::Load: return math_.cast(transfers_.load(place_of(op)), dtype);
      case OpCode::Cast: return math_.cast(inputs[0], dtype, op.as<Conversion>());
      case OpCode::Bitcast: return math_.bitcast(inputs[0], dtype);
      case OpCode::Exp: {
        Value power = math_.apply(op.code, dtype, inputs);
        if (std::holds_alternative<Literal>(op.attributes)) power.bound = 1;  // From `bound_exponents`.
        return power;
      }
      default: return math_.apply(op.code, dtype, inputs);
    }
  }

  [[nodiscard]] Place place_of(const Op& op) const {
    const auto& access = op.as<Access>();
    Place place{op.code == OpCode::Load ? op.inputs[0] : op.target, substitute_axes(address(program_, op), point_)};
    if (!tiling_.has_merged_columns) place.index = compose(access.index, point_);
    for (std::size_t index = 0; index < access.indirect_dims.size(); ++index) {
      place.indirect.emplace_back(values_.at(op.indirect_inputs()[index]),
                                  strides_of(program_[place.tensor])[access.indirect_dims[index]]);
    }
    return place;
  }

  void store(const Op& op, Value value, Span present) {
    const DType dtype = program_[op.target].dtype;
    const Place place = place_of(op);
    if (op.code == OpCode::Store && op.as<Access>().combiner != Combiner::None) {
      value = math_.apply(op_of(op.as<Access>().combiner), compute_type(dtype), {transfers_.load(place), value});
    }
    transfers_.store(place, math_.cast(value, dtype), present);
  }

  /// The vector unit finds whether any element fails, and only then does the scalar unit look for the first.
  void check(const Op& op, const std::vector<Value>& inputs) {
    const Value& holds = inputs[0];
    math_.if_any(math_.apply(OpCode::Not, DType::Bool, {holds}), [&] {
      Statement search;
      search.text = cat("i64 a0 = 0, a1 = 0;\nwhile (", math_.element(search, holds), ") {\n  a1 = (a1 + 1) % (",
                        out_.text_of(shape_.columns.extent), ");\n  if (a1 == 0) ++a0;\n}");
      out_.add(std::move(search));
      Statement report;
      std::vector<std::string> values;
      if (inputs.size() == 2) values.push_back(math_.element(report, inputs[1]));
      for (const Sym& value : op.as<Assertion>().values) values.push_back(out_.text_of(substitute_axes(value, point_)));
      context_.fail(op.as<Assertion>().message, values, std::move(report));
    });
  }

  Context& context_;
  const Program& program_;
  Assembler& out_;
  const Domain& domain_;
  const Region& body_;
  BlockTiling tiling_;
  TileShape shape_;
  TileMath math_;
  Transfers transfers_;
  Span reduced_ = kUniform;
  Index point_;  ///< Where the tile's (a0, a1) is in the block.
  std::map<TensorId, Value> values_;
  std::map<const Op*, Value> accumulators_;
};

}  // namespace

void lower_vector_block(Context& context, const Op& block) { VectorBlock(context, block).run(); }

}  // namespace tw::ascend
