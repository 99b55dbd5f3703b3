#include <algorithm>
#include <map>
#include <utility>

#include "ir/printer.h"
#include "passes/analysis/addressing.h"
#include "passes/analysis/dependence.h"
#include "targets/common/statements.h"
#include "targets/cpu/blocks.h"
#include "targets/cpu/lane_groups.h"

namespace tw::cpu {
namespace {

/// Points of a block: some hundredths of a second. As a multiple of any unrolled step, it changes no order of a sum.
constexpr std::int64_t kMostUninterrupted = 1 << 24;
/// A tile's rows, if they are no longer than this, are within that too. A check in each would slow them by a tenth.
constexpr std::int64_t kShortSide = 1 << 12;

Sym points_of(const std::vector<LoopNest::Axis>& axes) {
  Sym count = 1;
  for (const LoopNest::Axis& axis : axes) count = count * axis.extent;
  return count;
}

std::string lanes_loop(int unroll, const Sym& extent) {
  const std::int64_t multiple = known_multiple(extent);
  return cat("for_lanes<", unroll, multiple > 2 ? cat(", ", multiple) : "", '>');
}

/// A reduction keeps whole rows, since it has work to do after each.
std::optional<LoopNest::Axis> group_lanes(const Op& block, LoopNest& nest) {
  const bool reduces =
      std::ranges::any_of(block.regions[0], [](const Op& op) { return info(op.code).group == OpGroup::Reduction; });
  const std::optional<Sym> length = reduces || nest.across ? std::nullopt : find_group_length(nest);
  return length ? std::optional(split_into_groups(nest, *length)) : std::nullopt;
}

class VectorBlock {
 public:
  VectorBlock(const Program& program, const Op& block, const Output& output)
      : program_(program),
        block_(block),
        body_(block.regions[0]),
        output_(output),
        out_(output.writer),
        names_(output.names),
        nest_(lower_to_loops(program, block, vector_axis(program, block))),
        groups_(group_lanes(block, nest_)),
        elements_(program, block, nest_, output.names, output.needs),
        cost_(point_cost(block)) {
    for (const Op& op : body_) {
      if (info(op.code).group == OpGroup::Reduction) reductions_.push_back(&op);
    }
  }

  void emit() {
    const int depth = out_.depth();
    out_.open();
    const bool in_registers = !nest_.across && !reductions_.empty() && !along_lanes() && is_short_reduction();
    // Neighbouring windows share what they read, which stays in the cache if one strip does them all.
    const bool slides = in_registers && nest_.reduction_axes.size() > 1 && !nest_.outer.empty() &&
                        provably_le(nest_.outer.back().extent, kShortSide);
    const std::span<const LoopNest::Axis> outer = nest_.outer;
    for (const LoopNest::Axis& axis : outer.first(outer.size() - (slides ? 1 : 0))) output_.open_loop(axis);
    if (!provably_le(points_of(nest_.outer), kShortSide)) check_for_interrupt();
    if (groups_) output_.open_loop(*groups_);
    if (!nest_.lanes) out_.line("constexpr Few lanes{1};");
    if (nest_.across) {
      emit_transposing();
    } else if (reductions_.empty()) {
      emit_row();
    } else if (along_lanes()) {
      emit_reduction_along_lanes();
    } else if (in_registers) {
      emit_reduction_in_registers(outer.last(slides ? 1 : 0));
    } else {
      emit_reduction_across_rows();
    }
    out_.close_to(depth);
  }

 private:
  [[nodiscard]] bool along_lanes() const { return !nest_.lanes || nest_.lanes->is_reduction; }
  [[nodiscard]] DType dtype_of(const Op& op) const { return program_[op.inputs[0]].dtype; }

  void check_for_interrupt(const std::string& guard = "") {
    if (!provably_le(product(block_.as<Domain>().extents), kMostUninterrupted)) out_.line(guard, kInterruptCheck);
  }

  /// Short bodies are bound by the loop and by the latency of their accumulators; long ones only grow the code.
  [[nodiscard]] int unroll() const {
    constexpr int kShortBody = 12;
    constexpr int kLongBody = 48;
    if (!nest_.lanes || provably_le(nest_.lanes->extent, 31) || cost_ > kLongBody) return 1;
    const auto is_uneven = [&](const auto& entry) {
      return !nest_.lane_step(*entry.first) && !lane_offsets(entry.second, lanes().index);
    };
    if (std::ranges::any_of(nest_.positions, is_uneven)) return 1;
    // A strip shares each row's scalar work.
    if (!reductions_.empty() && !along_lanes() && is_short_reduction() && cost_ <= 2 * kShortBody) return 4;
    return cost_ <= kShortBody && !(groups_ && provably_le(lanes().extent, 63)) ? 4 : 2;
  }

  /// Whether a float sum may take so many steps that one accumulator would lose precision.
  [[nodiscard]] bool needs_flushes(const Op& op) const {
    if (op.code != OpCode::ReduceInto || op.as<Access>().combiner != Combiner::Sum || !is_float(dtype_of(op)) ||
        !nest_.lanes)
      return false;
    return !provably_le(nest_.lanes->extent * points_of(nest_.reduction_axes), 8192);
  }

  void declare_state(std::string_view kind, const Op& op, const std::string& more_parameters,
                     const std::string& more_arguments) {
    const SourceWriter::OnBehalf owner(out_, op);
    const Combiner combiner = op.as<Access>().combiner;
    const std::string& name = states_[&op] = names_.fresh(op.code == OpCode::ScanInto ? "scan" : "reduction");
    out_.line(kind, op.code == OpCode::ScanInto ? "Scan<" : "Reduction<", combiner, ", ", compute_type(dtype_of(op)),
              more_parameters, "> ", name, '(', identity_of(combiner, dtype_of(op)), more_arguments, ");");
  }

  void emit_reduction_along_lanes() {
    std::vector<const Op*> flushed;
    for (const Op* op : reductions_) {
      declare_state("Row", *op, op->code == OpCode::ScanInto ? "" : cat(", ", unroll()), "");
      if (needs_flushes(*op)) flushed.push_back(op);
    }
    const int depth = out_.depth();
    for (const LoopNest::Axis& axis : nest_.reduction_axes) output_.open_loop(axis);
    if (!flushed.empty()) {
      open_chunks(cat(states_[flushed[0]], ".kChunk"));
    } else if (nest_.lanes && !provably_le(lanes().extent, kMostUninterrupted)) {
      open_chunks(cat(kMostUninterrupted));
    }
    if (!nest_.reduction_axes.empty()) {
      check_for_interrupt();
    } else if (in_chunks_) {
      check_for_interrupt(cat("if (", names_(lanes().extent), " > ", kShortSide, ") "));
    }
    emit_row();
    for (const Op* op : flushed) out_.line(states_[op], ".flush();");
    out_.close_to(depth);
    for (const Op* op : reductions_) {
      if (op->code != OpCode::ReduceInto) continue;
      const SourceWriter::OnBehalf owner(out_, *op);
      out_.line(elements_.store(*op, cat(states_[op], needs_flushes(*op) ? ".flushed_result()" : ".result()")));
    }
  }

  void emit_reduction_across_rows() {
    open_chunks("kStrip");
    for (const Op* op : reductions_) declare_state("Column", *op, "", ", width");
    const int depth = out_.depth();
    for (const LoopNest::Axis& axis : nest_.reduction_axes) output_.open_loop(axis);
    check_for_interrupt();
    emit_row();
    if (reductions_[0]->code == OpCode::ScanInto) return;
    for (const Op* op : reductions_) out_.line(states_[op], ".end_row();");
    out_.close_to(depth);
    store_columns();
  }

  /// Few enough rows to read side by side. Those of a window are few streams, since they lie close together.
  [[nodiscard]] bool is_short_reduction() const {
    constexpr std::size_t kMostReductions = 4;
    constexpr std::int64_t kMostStreams = 8;
    constexpr std::int64_t kLargestWindow = 128;
    return reductions_.size() <= kMostReductions && reductions_[0]->code == OpCode::ReduceInto &&
           provably_le(points_of(nest_.reduction_axes),
                       nest_.reduction_axes.size() > 1 ? kLargestWindow : kMostStreams);
  }

  /// A few vectors at a time go down all the rows.
  void emit_reduction_in_registers(std::span<const LoopNest::Axis> within_strip) {
    out_.open("for_strips<", unroll(), ", ", known_multiple(lanes().extent), ">(", names_(lanes().extent),
              ", [&](i64 start, auto width) TL_LAMBDA");
    in_chunks_ = true;
    const int strip_depth = out_.depth();
    for (const LoopNest::Axis& axis : within_strip) output_.open_loop(axis);
    for (const Op* op : reductions_) declare_state("Strip", *op, "", "");
    const int depth = out_.depth();
    for (const LoopNest::Axis& axis : nest_.reduction_axes) output_.open_loop(axis);
    emit_row();
    out_.close_to(depth);
    store_columns();
    out_.close_to(strip_depth);
    out_.close(");");
  }

  void store_columns() {
    open_lanes(lanes_loop(1, lanes().extent));
    for (const Op* op : reductions_) out_.line(elements_.store(*op, cat(states_[op], ".result(column)")));
    out_.close(");");
  }

  /// Opens a loop that cuts the lanes' axis into chunks, each with a `start` and a `width`.
  void open_chunks(const std::string& longest) {
    const std::string extent = names_(lanes().extent);
    out_.open("for (i64 start = 0; start < ", extent, "; start += ", longest, ')');
    out_.line("const i64 width = min(", extent, " - start, ", longest, ");");
    in_chunks_ = true;
  }

  void open_lanes(const std::string& loop) {
    const std::string index = names_(lanes().index);
    out_.open(loop, '(', in_chunks_ ? "width" : names_(lanes().extent), ", [&](i64 ", in_chunks_ ? "column" : index,
              ", auto lanes) TL_LAMBDA");
    if (in_chunks_) out_.line("const i64 ", index, " = start + column;");
  }

  void emit_row() {
    const int depth = out_.depth();
    // What is computed once for a row may be out of bounds when the row is empty.
    const auto hoists_a_load = [&](const Op& op) { return op.code == OpCode::Load && !elements_.varies(op); };
    if (nest_.lanes && !in_chunks_ && !provably_le(1, lanes().extent) && std::ranges::any_of(body_, hoists_a_load)) {
      out_.open("if (", names_(lanes().extent), " > 0)");
    }
    for (const Op& op : body_) {
      elements_.varies(op) ? emit_row_prefetch(op) : emit(op);
    }
    if (const std::vector<std::span<const Op>> stages = cut_into_stages(); stages.size() > 1) {
      emit_stages(stages);
    } else {
      const bool checks = body_.back().code == OpCode::CheckEach;
      if (nest_.lanes) open_lanes(checks ? "if (!all_lanes" : lanes_loop(unroll(), lanes().extent));
      emit_prefetches(unroll());
      pair_stores();
      emit_varying(body_);
      if (nest_.lanes && checks) out_.line("return true;");
      if (nest_.lanes) out_.close(checks ? ")) return false;" : ");");
    }
    out_.close_to(depth);
  }

  void emit_varying(std::span<const Op> ops) {
    for (const Op& op : ops) {
      if (elements_.varies(op)) emit(op);
    }
  }

  [[nodiscard]] bool is_just_after(const Op& odds, const Op& evens) const {
    return nest_.positions.at(&odds) == nest_.positions.at(&evens) + 1;
  }

  /// Finds the stores that fill the even and the odd places of one row. The earlier one waits for the later.
  void pair_stores() {
    const Op* waiting = nullptr;
    for (const Op& op : body_) {
      if (!std::holds_alternative<Access>(op.attributes)) continue;
      const bool alternates = op.code == OpCode::Store && op.inputs.size() == 1 &&
                              op.as<Access>().combiner == Combiner::None && nest_.lane_step(op) == Sym(2);
      if (alternates && waiting != nullptr && waiting->target == op.target &&
          (is_just_after(op, *waiting) || is_just_after(*waiting, op))) {
        partners_[&op] = std::exchange(waiting, nullptr);
      } else if (alternates) {
        waiting = &op;
      } else if (waiting != nullptr && memory_of(program_, op.code == OpCode::Load ? op.inputs[0] : op.target) ==
                                           memory_of(program_, waiting->target)) {
        waiting = nullptr;
      }
    }
  }

  /// The processor cannot guess which rows a tensor of indices picks next.
  void emit_row_prefetch(const Op& op) {
    const std::vector<LoopNest::Axis>& loops = nest_.reduction_axes.empty() ? nest_.outer : nest_.reduction_axes;
    if (op.code != OpCode::Load || op.inputs.size() != 2 || loops.empty() || groups_ || nest_.lane_step(op) != Sym(1))
      return;
    const Op& index = *std::ranges::find(body_, op.inputs[1], &Op::result);
    if (index.code != OpCode::Load || index.inputs.size() != 1 || elements_.varies(index)) return;
    const LoopNest::Axis& rows = loops.back();
    const std::optional<Sym> step = slope(nest_.positions.at(&index), rows.index);
    if (!step || *step == 0 || mentions(nest_.positions.at(&op), rows.index)) return;
    const Sym first = substitute(nest_.positions.at(&op), {{lanes().index.id(), 0}});
    // The indices after this block's are most likely the next iteration's.
    const Tensor& indices = program_[index.inputs[0]];
    const bool is_list = strides_of(indices) == Shape{1} && *step == 1;
    const Sym left = is_list ? indices.shape[0] - nest_.positions.at(&index) : rows.extent - rows.index;
    out_.line("prefetch_rows(", names_(op.inputs[0]), ", ", names_(first), ", ",
              names_(elements_.indirect_stride(op, 0)), ", ", names_(lanes().extent), ", ", elements_.pointer(index),
              ", ", names_(*step), ", ", is_list ? "false" : cat(names_(rows.index), " == 0"), ", ", names_(left),
              ");");
  }

  void emit_prefetches(int unrolled) {
    const auto planned = output_.prefetches.find(&block_);
    if (planned == output_.prefetches.end()) return;
    for (const auto& [tensor, address] : planned->second) {
      out_.line("prefetch<", unrolled, ">(", names_(tensor), ", ", names_(substitute_axes(address, nest_.point)), ", ",
                in_chunks_ ? "column" : names_(lanes().index), ");");
    }
  }

  /// A processor overlaps only the few vectors whose instructions fit its scheduler, so a long chain of dependent ones
  /// leaves it waiting. Cut after each math function, SwiGLU's chain ran a third faster on Zen 3.
  [[nodiscard]] std::vector<std::span<const Op>> cut_into_stages() const {
    constexpr int kMathFunction = 16;
    constexpr int kShortestStage = 4;
    constexpr std::size_t kMostStages = 8;
    const Op& sink = body_.back();
    const bool unordered = reductions_.empty() && sink.code == OpCode::Store && sink.inputs.size() == 1;
    std::vector<std::span<const Op>> stages{body_};
    if (!unordered || !nest_.lanes || provably_le(nest_.lanes->extent, 63) || elements_.has_lookups()) return stages;
    int left = cost_;
    for (const Op& op : body_) {
      left -= info(op.code).cost;
      if (info(op.code).cost < kMathFunction || !elements_.varies(op) || left < kShortestStage ||
          stages.size() == kMostStages)
        continue;
      const std::span<const Op> rest = stages.back();
      stages.back() = rest.first(&op + 1 - rest.data());
      stages.push_back(rest.subspan(stages.back().size()));
    }
    return stages;
  }

  /// Each stage runs over a short burst of the row, and leaves what later ones need on the stack.
  void emit_stages(std::span<const std::span<const Op>> stages) {
    const auto reads = [](std::span<const Op> ops, TensorId value) {
      return std::ranges::any_of(ops, [&](const Op& op) { return std::ranges::count(op.inputs, value) > 0; });
    };
    open_chunks("kBurst");
    std::map<TensorId, std::string> kept;
    for (const std::span<const Op> stage : stages) {
      const std::span<const Op> later(stage.data() + stage.size(), body_.data() + body_.size());
      std::map<TensorId, std::string> added;
      for (const Op& op : stage) {
        if (op.result == TensorId::None || !elements_.varies(op) || !reads(later, op.result)) continue;
        const std::string& burst = added[op.result] = names_.fresh("burst");
        out_.line("Burst<", compute_type(program_[op.result].dtype), "> ", burst, ';');
      }
      open_lanes(lanes_loop(1, lanes().extent));
      if (stage.data() == body_.data()) emit_prefetches(1);
      for (const auto& [value, burst] : kept) {
        if (reads(stage, value)) out_.line("const auto ", names_(value), " = ", burst, "[column];");
      }
      emit_varying(stage);
      for (const auto& [value, burst] : added) out_.line(burst, "[column] = ", names_(value), ';');
      out_.close(");");
      kept.merge(added);
    }
  }

  /// A square at a time: loads that are contiguous down the columns are transposed, and then each row is computed.
  void emit_transposing() {
    const LoopNest::Axis across = nest_.across.value_or(LoopNest::Axis());
    const std::string row = names_(across.index);
    // Squares go in groups that use up whole cache lines on both sides.
    const std::string rows = names_(across.extent);
    out_.open("for (i64 band = 0; band < ", rows, "; band += kBand)");
    open_chunks("kBand");
    out_.open(lanes_loop(1, across.extent), "(min(", rows, " - band, kBand), [&](i64 top, auto height) TL_LAMBDA");
    open_lanes(lanes_loop(1, lanes().extent));
    out_.line("i64 ", row, " = band + top;");
    std::map<const Op*, std::string> squares;
    for (const Op& op : body_) {
      if (op.code != OpCode::Load || op.inputs.size() != 1 || info(program_[op.result].dtype).bytes > 4) continue;
      const std::optional<Sym> step = nest_.lane_step(op);
      const bool written = std::ranges::count(body_, op.inputs[0], &Op::target) > 0;
      if (written || !step || *step == 0 || mentions(*step, across.index) ||
          slope(nest_.positions.at(&op), across.index) != Sym(1))
        continue;
      const std::string& square = squares[&op] = names_.fresh("square");
      const std::string corner = elements_.pointer(op);
      out_.line("const Transposed<", program_[op.inputs[0]].dtype, "> ", square, '(', corner, ", ", names_(*step),
                ", height, lanes);");
    }
    if (unroll() == 4) out_.line("#pragma GCC unroll 8");  // The square then stays in registers.
    out_.open("for (i64 below = 0; below < height.count; ++below, ++", row, ')');
    for (const Op& op : body_) {
      if (squares.contains(&op)) {
        out_.line("const auto ", names_(op.result), " = ", squares[&op], ".rows[below];");
      } else {
        emit(op);
      }
    }
    out_.close();
    out_.close(");");
    out_.close(");");
  }

  void emit(const Op& op) {
    if (op.result != TensorId::None) {
      elements_.define(op, out_);
      return;
    }
    const SourceWriter::OnBehalf owner(out_, op);
    const std::string value = names_(op.inputs[0]);
    if (std::ranges::any_of(partners_, [&](const auto& pair) { return pair.second == &op; })) return;
    if (const auto partner = partners_.find(&op); partner != partners_.end()) {
      const Op& evens = is_just_after(op, *partner->second) ? *partner->second : op;
      const Op& odds = &evens == &op ? *partner->second : op;
      const std::string start = elements_.pointer(evens);
      out_.line("store_interleaved(", start, ", ", names_(evens.inputs[0]), ", ", names_(odds.inputs[0]), ", lanes);");
    } else if (op.code == OpCode::Store) {
      out_.line(elements_.store(op, value, dtype_of(op) == program_[op.target].dtype));
    } else if (op.code == OpCode::ReduceInto) {
      out_.line(states_[&op], along_lanes() ? cat(".add(", value, ", lanes);") : cat(".add(column, ", value, ");"));
    } else if (op.code == OpCode::ScanInto) {
      out_.line(elements_.store(op, cat(states_[&op], along_lanes() ? ".add(" : ".add(column, ", value, ')')));
    } else {
      const std::string witness = op.inputs.size() == 2 ? cat(names_(op.inputs[1]), "[bad]") : "";
      out_.line("if (const i64 bad = first_false(", value, ", lanes); bad >= 0) return ",
                failure_call(op.as<Assertion>(), names_, witness), ';');
    }
  }

  [[nodiscard]] LoopNest::Axis lanes() const { return nest_.lanes.value_or(LoopNest::Axis()); }

  const Program& program_;
  const Op& block_;
  const Region& body_;
  const Output& output_;
  SourceWriter& out_;
  Names& names_;
  LoopNest nest_;
  std::optional<LoopNest::Axis> groups_;
  Elements elements_;
  int cost_;
  std::vector<const Op*> reductions_;
  std::map<const Op*, std::string> states_;
  std::map<const Op*, const Op*> partners_;  ///< For the later of a pair of stores, the earlier.
  bool in_chunks_ = false;
};

}  // namespace

std::int64_t known_multiple(const Sym& extent) {
  // Strips and chunks are multiples of this too, so a part of a row is no more ragged than the row.
  constexpr std::int64_t kLargestMultiple = 64;
  std::int64_t multiple = kLargestMultiple;
  while (!is_multiple(extent, multiple)) multiple /= 2;
  return multiple;
}

void Output::open_loop(const LoopNest::Axis& axis) const { writer.open(loop_header(axis.index, axis.extent, names)); }

void emit_vector_block(const Program& program, const Op& block, const Output& out) {
  VectorBlock(program, block, out).emit();
}

}  // namespace tw::cpu
