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
constexpr std::int64_t kMostPairedRows = 64;
constexpr std::int64_t kShortSide = 16;
constexpr std::int64_t kLongSide = 1024;
/// With more, a panel and the engine's packed copy of it share the second-level cache.
constexpr std::int64_t kPanelColumns = 128;
constexpr std::int64_t kPanelK = 256;
/// For each worker, where the operand stays in registers.
constexpr std::int64_t kDotColumns = 32;

class Stager {
 public:
  Stager(Program& program, const Machine& machine, const Op& block)
      : program_(program),
        bf16_dots_(machine.bf16_dots),
        block_(block),
        matmul_(program, block),
        sink_(sink_of(block)),
        sum_type_(compute_type(program[sink_.inputs[0]].dtype)),
        where_(block.where),
        along_k_(runs_along_k()) {}

  void rewrite(Region& out) {
    const Sym rows = matmul_.all_rows(block_);
    const bool has_dots = suits_dots();
    const Sym in_registers = has_dots ? le(rows, most_rows_in_registers()) : accumulates() ? 0 : le(rows, 1);
    Op choice{
        .code = OpCode::If, .attributes = Formula{in_registers}, .regions = {Region(), Region()}, .where = where_};
    Region& few = in_registers == 1 ? out : choice.regions[0];
    if (in_registers != 0) has_dots ? add_dots(few) : add_reduction(few);
    if (in_registers != 1) add_panels(rows, in_registers == 0 ? out : choice.regions[1]);
    if (!in_registers.constant()) out.push_back(std::move(choice));
  }

 private:
  /// A part of the matmul, inside the loops that have been opened so far.
  struct Part {
    Region* region;
    Shape extents;
    Index at;
  };

  [[nodiscard]] bool accumulates() const { return sink_.as<Access>().adds != 0; }

  /// Rows that a tensor of indices picks are better prefetched by a panel.
  [[nodiscard]] bool suits_dots() const {
    const Region& body = block_.regions[0];
    const auto picks_rows = [&](const Op& op) {
      return op.code == OpCode::Load && (indirect_axes(body, op) & Sym::axis(matmul_.k).axes()) == 0 &&
             op.inputs.size() > 1;
    };
    return sum_type_ == DType::F32 && along_k_ && std::ranges::none_of(body, picks_rows);
  }

  /// The operand is computed again for every four rows.
  [[nodiscard]] std::int64_t most_rows_in_registers() const {
    constexpr int kLongBody = 64;
    return point_cost(block_) > kLongBody || streams_pairs() ? 4 : panel_type() == DType::BF16 ? 12 : kFewRows;
  }

  /// Whether the engine multiplies a panel by a few dozen rows at its best speed, with no packing.
  [[nodiscard]] bool streams_pairs() const {
    return along_k_ && panel_type() == DType::BF16 && bf16_dots_ == Machine::Bf16Dots::Vectors;
  }

  /// Two operands that bf16 holds exactly can use its dot-product instructions.
  [[nodiscard]] DType panel_type() const {
    if (!is_float(sum_type_)) return program_[matmul_.right->result].dtype;
    const bool fits = bf16_dots_ != Machine::Bf16Dots::None && sum_type_ == DType::F32 &&
                      program_[matmul_.left->inputs[0]].dtype == DType::BF16 && is_exact_in_bf16(matmul_.right->result);
    return fits ? DType::BF16 : sum_type_;
  }

  [[nodiscard]] bool is_exact_in_bf16(TensorId value) const {
    using enum DType;
    const Op& op = *std::ranges::find(block_.regions[0], value, &Op::result);
    const DType dtype = program_[op.code == OpCode::Load ? op.inputs[0] : value].dtype;
    if (std::ranges::count(std::array{Bool, I8, U8, F8E4M3, F8E5M2, BF16}, dtype) > 0) return true;
    if (op.code == OpCode::Select) return is_exact_in_bf16(op.inputs[1]) && is_exact_in_bf16(op.inputs[2]);
    const bool widens = op.code == OpCode::Cast && dtype == F32 && !op.as<Conversion>().saturate;
    return (op.code == OpCode::Copy || widens) && is_exact_in_bf16(op.inputs[0]);
  }

  /// Returns the loop's index.
  Sym open(Part& part, int axis, const Sym& length, const Sym& trips) const {
    Op& loop = part.region->emplace_back(make_independent_loop("panel", trips, where_));
    loop.as<Loop>().independent = axis != matmul_.k;
    const Sym start = loop.as<Loop>().index * length;
    part.at[axis] = part.at[axis] + start;
    part.extents[axis] = length == 1 ? length : clamp(part.extents[axis] - start, 0, length);
    part.region = loop.regions.data();
    return loop.as<Loop>().index;
  }

  /// Each worker takes some columns of one right operand.
  Part open_columns(Region& out, const Sym& width) const {
    const Shape& extents = block_.as<Domain>().extents;
    Part part{&out, extents, identity_index(extents.size())};
    for (int axis = 0; axis < matmul_.rows; ++axis) {
      if (matmul_.moves_right(axis)) open(part, axis, 1, extents[axis]);
    }
    open(part, matmul_.columns, width, ceil_div(extents[matmul_.columns], width));
    return part;
  }

  void add_dots(Region& out) {
    const Part part = open_columns(out, kDotColumns);
    add_block(*part.region, {part.extents, block_.as<Domain>().reduction_axes}, body_at(part.at));
  }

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
      if (!matmul_.moves_right(axis)) domain.extents[axis] = min(domain.extents[axis], 1);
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

  /// Each worker goes down K a panel at a time.
  void add_panels(const Sym& rows, Region& out) {
    const Sym few = streams_pairs()                                  ? le(rows, kMostPairedRows)
                    : suits_dots() && most_rows_in_registers() >= 12 ? 0
                                                                     : lt(rows, kFewRows);
    // In this form, a panel is seen to start at a whole vector, and at a whole group of weights.
    const auto side = [&](std::int64_t if_few, std::int64_t otherwise) {
      const std::int64_t unit = std::min(if_few, otherwise);
      return unit * name_value(out, "side", select(few, if_few / unit, otherwise / unit), where_);
    };
    const Sym width = side(streams_pairs() ? 2 * kShortSide : along_k_ ? kShortSide : kLongSide, kPanelColumns);
    const Sym slice = side(streams_pairs() ? 2 * kLongSide
                           : along_k_      ? kLongSide
                                           : kShortSide,
                           panel_type() == DType::BF16 ? 4 * kPanelK : kPanelK);
    Part part = open_columns(out, width);
    Region& strip = *part.region;
    const Shape sums_shape(part.extents.begin(), part.extents.end() - 1);
    const TensorId sums = accumulates() ? TensorId::None : declare(program_, strip, sum_type_, sums_shape, where_);
    // An empty K still has to write its zeros.
    const Sym step = open(part, matmul_.k, slice, max(ceil_div(part.extents[matmul_.k], slice), 1));
    Op& sink = add_panel(*part.region, part.extents, part.at);
    if (accumulates()) return;
    sink.target = sums;
    sink.attributes = Access{.index = identity_index(sums_shape.size()), .adds = step};

    const Index point = identity_index(sums_shape.size());
    Region body;
    const TensorId total = load(body, sums, point);
    body.push_back(make_store(sink_.target, total, compose(sink_.as<Access>().index, part.at), where_));
    add_block(strip, whole(sums_shape), std::move(body));
  }

  /// Returns the sink of the panel's matmul.
  Op& add_panel(Region& out, const Shape& extents, const Index& at) {
    const int outer = along_k_ ? matmul_.columns : matmul_.k;
    const int inner = along_k_ ? matmul_.k : matmul_.columns;
    const Shape shape{extents[outer], extents[inner]};
    const TensorId panel = declare(program_, out, panel_type(), shape, where_);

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
  Machine::Bf16Dots bf16_dots_;
  const Op& block_;
  MatmulOperands matmul_;
  const Op& sink_;
  DType sum_type_;
  Location where_;
  bool along_k_;
};

/// A cast of 8-bit elements to a 16-bit float that holds them all is no more than the engine's own widening.
void skip_exact_cast(Program& program, Op& block) {
  using enum DType;
  Region& body = block.regions[0];
  TensorId& right = body.back().inputs[1];
  const Op& cast = *std::ranges::find(body, right, &Op::result);
  const DType to = program[right].dtype;
  if (cast.code != OpCode::Cast || (to != BF16 && to != F16) || cast.as<Conversion>().saturate) return;
  const DType from = program[cast.inputs[0]].dtype;
  if (from == I8) program[right].dtype = F32;
  if (from == F8E4M3 || from == F8E5M2) right = cast.inputs[0];
}

}  // namespace

void stage_operands(Program& program, const Machine& machine) {
  for_each_region(program.body, [&](Region& region) {
    Region out;
    for (Op& op : region) {
      if (is_matmul(op)) skip_exact_cast(program, op);
      if (is_matmul(op) && MatmulOperands(program, op).computes_right) {
        remark(program, op.where,
               "the right operand is computed in registers or a panel at a time, and never stored whole");
        Stager(program, machine, op).rewrite(out);
      } else {
        out.push_back(std::move(op));
      }
    }
    region = std::move(out);
  });
  remove_dead_code(program);
}

}  // namespace tw
