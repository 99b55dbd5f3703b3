#include <algorithm>

#include "passes/analysis/addressing.h"
#include "passes/analysis/lane_offsets.h"
#include "passes/analysis/matmuls.h"
#include "targets/cpu/blocks.h"
#include "targets/cpu/lane_groups.h"

namespace tw::cpu {
namespace {

/// Where the operand has no groups, a step of the loop along K is still this long, and prefetches once.
constexpr std::int64_t kUsualGroup = 128;

/// The rows of all the batch axes that share the right operand are counted together.
LoopNest lower_with_flat_rows(const Program& program, const Op& block, const MatmulOperands& matmul) {
  const Shape& extents = block.as<Domain>().extents;
  const auto axis = [](const char* name, const Sym& extent) {
    return LoopNest::Axis{Sym::symbol(name, 0, extent - 1), extent};
  };
  const LoopNest::Axis rows = axis("row", matmul.all_rows(block));
  const LoopNest::Axis columns = axis("column", extents[matmul.columns]);
  LoopNest nest{.outer = {rows, columns}, .lanes = axis("i", extents[matmul.k])};
  nest.point.resize(extents.size());
  nest.point[matmul.columns] = columns.index;
  nest.point[matmul.k] = nest.lanes->index;
  Sym rest = rows.index;
  for (int number = matmul.rows; number >= 0; --number) {
    if (extents[number] == 1) continue;
    if (matmul.moves_right(number)) internal_error("a matmul in registers has several right operands");
    const bool is_outermost =
        std::all_of(extents.begin(), extents.begin() + number, [](const Sym& extent) { return extent == 1; });
    nest.point[number] = is_outermost ? rest : floor_mod(rest, extents[number]);
    rest = floor_div(rest, extents[number]);
  }
  locate_accesses(program, block, nest);
  return nest;
}

class DotBlock {
 public:
  DotBlock(const Program& program, const Op& block, const Output& output)
      : block_(block),
        out_(output.writer),
        names_(output.names),
        nest_(lower_with_flat_rows(program, block, MatmulOperands(program, block))),
        length_(find_group_length(nest_).value_or(kUsualGroup)),
        groups_(split_into_groups(nest_, length_)),
        lanes_(nest_.lanes.value_or(LoopNest::Axis())),
        elements_(program, block, nest_, output.names, output.needs) {
    output.needs.headers.insert("cpu/matmul_in_registers.h");
  }

  void emit() {
    constexpr int kLongBody = 64;
    const LoopNest::Axis& rows = nest_.outer[0];
    const LoopNest::Axis& columns = nest_.outer[1];
    const std::string row = names_(rows.index);
    const std::string column = names_(columns.index);
    const std::string group = names_(groups_.index);
    const Op& sink = sink_of(block_);
    out_.open();
    emit_operand("left", row, sink.inputs[0]);
    emit_operand("right", column, sink.inputs[1]);
    out_.open("const auto fetch = [&](i64 ", column, ", i64 ", group, ") TL_LAMBDA");
    for (const Op* op : cone_of(sink.inputs[1])) emit_prefetch(*op);
    out_.close(";");
    out_.line("const auto length = [&](i64 ", group, ") TL_LAMBDA { return ", names_(lanes_.extent), "; };");
    out_.open("const auto finish = [&](i64 ", row, ", i64 ", column, ", Vec<f32> sum) TL_LAMBDA");
    const std::string target = elements_.pointer(sink);
    if (const Sym& adds = sink.as<Access>().adds; adds != 0)
      out_.line("if (", names_(ne(adds, 0)), ") sum += load_one(", target, ");");
    out_.line("store_one(", target, ", sum);");
    out_.close(";");
    const SourceWriter::OnBehalf owner(out_, sink);
    const Interval range = bounds(rows.extent);
    out_.line("multiply_in_registers<", std::clamp<std::int64_t>(range.low.value_or(0), 0, kMostLanes), ", ",
              std::min<std::int64_t>(range.high.value_or(kMostLanes), kMostLanes), ", ", known_multiple(lanes_.extent),
              ", ", point_cost(block_) > kLongBody ? 2 : 4, ">(",
              join(std::vector{rows.extent, columns.extent, groups_.extent}, ", ",
                   [&](const Sym& extent) { return names_(extent); }),
              ", length, left, right, fetch, finish);");
    out_.close();
  }

 private:
  /// The ops that compute a value, in order.
  [[nodiscard]] std::vector<const Op*> cone_of(TensorId value) const {
    std::set<TensorId> needed{value};
    std::vector<const Op*> ops;
    for (auto op = block_.regions[0].rbegin(); op != block_.regions[0].rend(); ++op) {
      if (!needed.contains(op->result)) continue;
      needed.insert(op->inputs.begin(), op->inputs.end());
      ops.push_back(&*op);
    }
    std::ranges::reverse(ops);
    return ops;
  }

  void emit_operand(std::string_view name, const std::string& line, TensorId value) {
    const std::string group = names_(groups_.index);
    out_.open("const auto ", name, " = [&](i64 ", line, ", i64 ", group, ", i64 ", names_(lanes_.index),
              ", auto lanes) TL_LAMBDA");
    for (const Op* op : cone_of(value)) elements_.define(*op, out_);
    out_.line("return ", names_(value), ';');
    out_.close(";");
  }

  /// For what a group reads in order.
  void emit_prefetch(const Op& op) {
    if (op.code != OpCode::Load || op.inputs.size() != 1 || !length_.constant()) return;
    const auto at = [&](const Sym& lane) { return substitute(nest_.positions.at(&op), {{lanes_.index.id(), lane}}); };
    const std::optional<std::int64_t> reach = (at(length_ - 1) - at(0)).constant();
    if (!reach || *reach <= 0 || *reach > 2 * length_.offset()) return;
    const std::string tensor = names_(op.inputs[0]);
    out_.line("prefetch_run<", *reach + 1, ">(", tensor, ", ", names_(at(0)), ");");
  }

  const Op& block_;
  SourceWriter& out_;
  Names& names_;
  LoopNest nest_;
  Sym length_;
  LoopNest::Axis groups_;
  LoopNest::Axis lanes_;
  Elements elements_;
};

}  // namespace

void emit_dot_block(const Program& program, const Op& block, const Output& out) {
  DotBlock(program, block, out).emit();
}

}  // namespace tw::cpu
