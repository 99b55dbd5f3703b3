#include <algorithm>

#include "passes/analysis/addressing.h"
#include "passes/analysis/matmuls.h"
#include "targets/cpu/blocks.h"

namespace tw::cpu {
namespace {

std::string type_of(const Packing& packing) {
  const auto product = [](const std::vector<Packing::Factor>& factors) {
    const auto each = [](const Packing::Factor& factor) {
      return cat("Factor<", factor.dtype, ", ", factor.group, '>');
    };
    return cat("Product<", join(factors, ", ", each), '>');
  };
  return cat("Packing<", packing.bits, ", ", packing.zero_point, ", ", product(packing.scale), ", ",
             product(packing.offset), packing.table.empty() ? "" : ", ", join(packing.table), '>');
}

class EngineBlock {
 public:
  EngineBlock(const Program& program, const Op& block, const Output& out)
      : program_(program),
        body_(block.regions[0]),
        sink_(sink_of(block)),
        out_(out),
        nest_(lower_to_loops(program, block, -1)),
        matmul_(is_matmul(block) ? std::optional(MatmulOperands(program, block)) : std::nullopt) {}

  void emit() {
    std::vector<LoopNest::Axis> loops = nest_.outer;
    const auto take = [&] {
      const LoopNest::Axis axis = inner_.emplace_back(loops.back());
      loops.pop_back();
      return axis;
    };
    inner_ = nest_.reduction_axes;
    const int depth = out_.writer.depth();
    if (sink_.code == OpCode::SortInto) {
      for (const LoopNest::Axis& axis : loops) out_.open_loop(axis);
      emit_sort(nest_.reduction_axes[0]);
    } else if (sink_.code == OpCode::PackedMatmulInto) {
      const LoopNest::Axis columns = take();
      const LoopNest::Axis panels = take();
      const LoopNest::Axis rows = take();
      for (const LoopNest::Axis& axis : loops) out_.open_loop(axis);
      emit_packed_matmul(rows, panels, columns);
    } else {
      const LoopNest::Axis columns = take();
      const LoopNest::Axis rows = take();
      const auto more_rows = adds_rows(loops) ? std::optional(take()) : std::nullopt;
      for (const LoopNest::Axis& axis : loops) out_.open_loop(axis);
      emit_matmul(more_rows, rows, columns, nest_.reduction_axes[0]);
    }
    out_.writer.close_to(depth);
  }

 private:
  [[nodiscard]] const Op& operand(std::size_t position) const {
    if (matmul_ && position == 1) return *matmul_->right;
    return *std::ranges::find(body_, sink_.inputs[position], &Op::result);
  }
  [[nodiscard]] static TensorId memory(const Op& op) { return op.code == OpCode::Load ? op.inputs[0] : op.target; }
  [[nodiscard]] DType dtype(const Op& op) const { return program_[memory(op)].dtype; }

  /// Whether the innermost of these loops has one right operand throughout, and fixed strides in the others.
  [[nodiscard]] bool adds_rows(const std::vector<LoopNest::Axis>& loops) const {
    const auto step = [&](const Op& op) { return slope(nest_.positions.at(&op), loops.back().index); };
    return !loops.empty() && loops.back().extent != 1 && step(operand(1)) == Sym(0) && step(operand(0)) && step(sink_);
  }

  /// A pointer to the first element, and the strides along the axes.
  std::string strided(const Op& op, std::initializer_list<LoopNest::Axis> axes) {
    Substitution first;
    for (const LoopNest::Axis& axis : inner_) first[axis.index.id()] = 0;
    std::string text = out_.names(memory(op));
    text += cat(" + (", out_.names(substitute(nest_.positions.at(&op), first)), ')');
    for (const LoopNest::Axis& axis : axes) {
      const std::optional<Sym> step = slope(nest_.positions.at(&op), axis.index);
      if (!step) internal_error(cat("an operand of ", info(sink_.code).name, " has no fixed stride"));
      text += cat(", ", out_.names(*step));
    }
    return text;
  }

  void link(std::string_view engine, const std::string& function, const std::string& parameters) {
    out_.needs.headers.insert(cat("cpu/", engine, ".h"));
    out_.needs.support.insert(cat("#include \"cpu/", engine, "_engine.h\"\n\nnamespace tl {\ntemplate bool ", function,
                                  "(Context*, ", parameters, ");\n}\n"));
  }

  void call(const std::string& function, const std::vector<std::string>& arguments) {
    const SourceWriter::OnBehalf owner(out_.writer, sink_);
    out_.writer.line("if (!", function, "(context, ", join(arguments), ")) return false;");
  }

  void emit_matmul(const std::optional<LoopNest::Axis>& more_rows, const LoopNest::Axis& rows,
                   const LoopNest::Axis& columns, const LoopNest::Axis& k) {
    const DType a = dtype(operand(0));
    const bool widens_bytes = matmul_ && matmul_->widens_bytes;
    const std::string b = widens_bytes ? "real_i8" : cat(dtype(operand(1)));
    const DType c = dtype(sink_);
    const std::string types = cat('<', a, ", ", b, ", ", c, '>');
    link("matmul", "matmul" + types,
         cat("i64, i64, i64, Matrix<const ", a, ">, Matrix<const ", b, ">, Matrix<", c, ">, bool"));
    std::vector<std::string> arguments{
        out_.names(rows.extent),
        out_.names(columns.extent),
        out_.names(k.extent),
        cat('{', strided(operand(0), {rows, k}), '}'),
        cat(widens_bytes ? "{(const real_i8*)" : "{", strided(operand(1), {k, columns}), '}'),
        cat('{', strided(sink_, {rows, columns}), '}'),
        out_.names(ne(sink_.as<Access>().adds, 0))};
    if (more_rows) {
      const auto step = [&](const Op& op) {
        return out_.names(slope(nest_.positions.at(&op), more_rows->index).value_or(0));
      };
      arguments.insert(arguments.begin(),
                       cat('{', out_.names(more_rows->extent), ", ", step(operand(0)), ", ", step(sink_), '}'));
    }
    call(cat(more_rows ? "stacked_matmul" : "matmul", types), arguments);
  }

  void emit_packed_matmul(const LoopNest::Axis& rows, const LoopNest::Axis& panels, const LoopNest::Axis& columns) {
    const LoopNest::Axis& blocks = nest_.reduction_axes[0];
    const LoopNest::Axis& within = nest_.reduction_axes[1];
    std::string scales;
    if (sink_.inputs.size() > 2) {
      const auto at = [&](int k) { return substitute(nest_.positions.at(&operand(2)), {{within.index.id(), k}}); };
      scales = within.extent == Packing::kRun
                   ? strided(operand(2), {rows, blocks})
                   : cat(strided(operand(2), {rows}), ", ", out_.names(at(Packing::kRun) - at(0)));
    }
    const std::string types = cat('<', type_of(*sink_.as<Access>().packing), ", ", dtype(operand(0)), '>');
    link(
        "packed_matmul", "packed_matmul" + types,
        cat("i64, i64, i64, Matrix<const ", dtype(operand(0)), ">, Matrix<const f32>, Matrix<const i32>, Matrix<f32>"));
    call("packed_matmul" + types,
         {out_.names(rows.extent), out_.names(panels.extent), out_.names(blocks.extent),
          cat('{', strided(operand(0), {rows, within}), '}'), cat('{', scales, '}'),
          cat('{', strided(operand(1), {panels, blocks}), '}'), cat('{', strided(sink_, {rows, columns}), '}')});
  }

  void emit_sort(const LoopNest::Axis& along) {
    const DType keys = dtype(operand(0));
    const auto& access = sink_.as<Access>();
    const std::string function = cat("sort_positions<", keys, '>');
    link("sort", function, cat("const ", keys, "*, i64, i64, i64, bool, i32*, i64"));
    call(function, {strided(operand(0), {along}), out_.names(along.extent), out_.names(access.count),
                    access.descending ? "true" : "false", strided(sink_, {along})});
  }

  const Program& program_;
  const Region& body_;
  const Op& sink_;
  const Output& out_;
  LoopNest nest_;
  std::optional<MatmulOperands> matmul_;
  std::vector<LoopNest::Axis> inner_;  ///< The axes that the engine loops over.
};

}  // namespace

void emit_engine_block(const Program& program, const Op& block, const Output& out) {
  EngineBlock(program, block, out).emit();
}

}  // namespace tw::cpu
