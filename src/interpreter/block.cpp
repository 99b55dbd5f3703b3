#include "interpreter/block.h"

#include <algorithm>
#include <bit>
#include <optional>
#include <unordered_map>

#include "interpreter/arithmetic.h"
#include "interpreter/index_map.h"
#include "interpreter/packed.h"
#include "interpreter/tensor_ops.h"
#include "support/text.h"

namespace tw::interpreter {
namespace {

/// One op of the body, with what it needs at each point.
struct Step {
  const Op* op = nullptr;
  std::vector<const Step*> inputs;  ///< Those that are elements: the memory of a Load is not.
  Element result;
  Array* memory = nullptr;
  std::optional<IndexMap> index;
  std::vector<Accumulator> totals;  ///< One for each line of the domain.
  std::optional<Array> unsorted;
  std::optional<PackedBlock> packed;
};

class BlockRun {
 public:
  BlockRun(const Op& block, State& state)
      : state_(&state),
        extents_(state.values(block.as<Domain>().extents)),
        reduced_(block.as<Domain>().reduction_axes),
        lines_(collapsed(extents_, reduced_)) {
    if (std::ranges::any_of(extents_, [](std::int64_t extent) { return extent < 0; })) {
      throw Violation(cat("has the extents [", join(extents_), "]"));
    }
    steps_.reserve(block.regions[0].size());  // Steps point to each other.
    for (const Op& op : block.regions[0]) prepare(op);
  }

  void run() {
    for_each_point(extents_, [&](Point point) {
      for (Step& step : steps_) run_step(step, point);
      state_->tick(std::ssize(steps_));
    });
    for (Step& step : steps_) {
      if (step.op->code == OpCode::ReduceInto || step.op->code == OpCode::MatmulInto || step.packed) write_totals(step);
      if (step.unsorted) write_order(step, *step.unsorted);
    }
  }

 private:
  void prepare(const Op& op) {
    Step& step = steps_.emplace_back(Step{&op});
    for (const TensorId input : std::span(op.inputs).subspan(op.code == OpCode::Load ? 1 : 0)) {
      const auto found = producers_.find(input);
      if (found == producers_.end()) throw Violation(cat("has a ", info(op.code).name, " of an element from outside"));
      step.inputs.push_back(found->second);
    }
    if (op.result != TensorId::None) {
      producers_[op.result] = &step;
      step.result.dtype = state_->program()[op.result].dtype;
    }
    if (op.code == OpCode::Load) step.memory = &state_->tensor(op.inputs[0]);
    if (op.target != TensorId::None) step.memory = &state_->writable(op.target);
    if (const auto* access = std::get_if<Access>(&op.attributes)) {
      step.index.emplace(access->index, *state_, extents_.size());
    } else if (const auto* formula = std::get_if<Formula>(&op.attributes)) {
      step.index.emplace(std::span(&formula->value, 1), *state_, extents_.size());
    } else if (const auto* literal = std::get_if<Literal>(&op.attributes)) {
      step.result = literal_element(step.result.dtype, *literal);
    }
    if (op.code == OpCode::SortInto) {
      step.unsorted.emplace(step.inputs[0]->result.dtype, extents_, extents_);
    } else if (info(op.code).group == OpGroup::Reduction) {
      if (op.code == OpCode::PackedMatmulInto) step.packed.emplace(*op.as<Access>().packing);
      const Combiner combiner = op.code == OpCode::MatmulInto || step.packed ? Combiner::Sum : op.as<Access>().combiner;
      step.totals.assign(static_cast<std::size_t>(volume(lines_)), Accumulator(combiner, step.memory->dtype()));
    }
  }

  // NOLINTBEGIN(bugprone-unchecked-optional-access): `prepare` sets what each kind of op uses.
  void run_step(Step& step, Point point) {
    const Op& op = *step.op;
    Operands in;
    for (std::size_t input = 0; input < std::min(step.inputs.size(), in.size()); ++input)
      in[input] = step.inputs[input]->result;
    switch (op.code) {
      case OpCode::Constant: break;
      case OpCode::IndexValue:
        step.result = wrapped(step.result.dtype, static_cast<std::uint64_t>((*step.index)(point)[0]));
        break;
      case OpCode::Load: step.result = convert(step.memory->read(position(step, point)), step.result.dtype); break;
      case OpCode::Store: store_element(*step.memory, position(step, point), in[0], op.as<Access>().combiner); break;
      case OpCode::ReduceInto: total(step, point).add(in[0]); break;
      case OpCode::MatmulInto: total(step, point).add_product(in[0], in[1]); break;
      case OpCode::PackedMatmulInto: gather_block(step, point, in); break;
      case OpCode::ScanInto:
        total(step, point).add(in[0]);
        step.memory->write((*step.index)(point), total(step, point).result());
        break;
      case OpCode::SortInto: step.unsorted->write(point, in[0]); break;
      case OpCode::CheckEach:
        if (in[0].bits == 0) fail_check(op, *state_, op.inputs.size() > 1 ? Extents{integer_value(in[1])} : Extents{});
        break;
      default:
        if (info(op.code).group != OpGroup::Elementwise) throw Violation(cat("holds a ", info(op.code).name));
        step.result = apply(op, step.result.dtype, in);
    }
  }

  /// Multiplies at a block's last point, when all its words have been loaded.
  void gather_block(Step& step, Point point, const Operands& in) const {
    PackedBlock& block = *step.packed;
    const std::int64_t k = point[point.size() - 2];
    const std::int64_t points = std::int64_t{Packing::kPanel} * block.length();
    const std::int64_t done = Packing::kPanel * k + point.back();
    block.set_word(done * step.op->as<Access>().packing->words() / points, in[1]);
    block.set_left(k, in[0], step.inputs.size() > 2 ? std::optional(in[2]) : std::nullopt);
    if (done + 1 < points) return;
    Extents line(point.begin(), point.end());
    for (int row = 0; row < Packing::kPanel; ++row) {
      line.back() = row;
      block.add_products(row, total(step, line));
    }
  }

  /// Where a Load or a Store goes.
  static Point position(Step& step, Point point) {
    const std::vector<int>& dims = step.op->as<Access>().indirect_dims;
    const auto indices = std::span(step.inputs).last(dims.size());
    return (*step.index)(point, dims, [&](std::size_t index) { return indices[index]->result; });
  }

  Accumulator& total(Step& step, Point point) const {
    std::int64_t line = 0;
    for (std::size_t axis = 0; axis < point.size(); ++axis) {
      if (!contains(reduced_, axis)) line = line * lines_[axis] + point[axis];
    }
    return step.totals[static_cast<std::size_t>(line)];
  }

  void write_totals(Step& step) const {
    const bool adds = state_->value(step.op->as<Access>().adds) != 0;
    for_each_point(lines_, [&](Point start) {
      if (adds) total(step, start).add(step.memory->read((*step.index)(start)));
      step.memory->write((*step.index)(start), total(step, start).result());
    });
  }

  void write_order(Step& step, const Array& unsorted) const {
    const auto& access = step.op->as<Access>();
    const auto axis = static_cast<std::size_t>(std::countr_zero(reduced_));
    const std::int64_t count = std::min(state_->value(access.count), extents_.at(axis));
    for_each_point(lines_, [&](Point start) {
      const std::vector<std::int64_t> order = sorted_positions(unsorted, start, axis, access.descending);
      Extents point(start.begin(), start.end());
      for (; point[axis] < count; ++point[axis]) {
        step.memory->write((*step.index)(point), {DType::I64, static_cast<std::uint64_t>(order[point[axis]])});
      }
    });
  }
  // NOLINTEND(bugprone-unchecked-optional-access)

  State* state_;
  Extents extents_;
  Axes reduced_;
  Extents lines_;  ///< The extents, with 1 on each reduced axis.
  std::vector<Step> steps_;
  std::unordered_map<TensorId, const Step*> producers_;
};

}  // namespace

void run_block(const Op& block, State& state) { BlockRun(block, state).run(); }

}  // namespace tw::interpreter
