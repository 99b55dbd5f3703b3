#include <set>

#include "cuda/abi.h"
#include "passes/analysis/addressing.h"
#include "targets/cuda/blocks.h"
#include "targets/cuda/graph/epilogues.h"
#include "targets/cuda/matmul_method.h"

namespace tw::cuda {
namespace {

class MatmulBlock {
 public:
  MatmulBlock(const Output& output, const Op& block)
      : output_(output),
        out_(output.writer),
        names_(output.names),
        block_(block),
        method_(output.program, block),
        nest_(lower_to_loops(output.program, block, -1)),
        batches_(nest_.outer.begin(), nest_.outer.end() - 2),
        rows_(nest_.outer.end()[-2]),
        columns_(nest_.outer.back()),
        k_(nest_.reduction_axes[0]) {}

  void emit(const Op* epilogue) {
    out_.open();
    out_.line("using Matmul = ", method_.type(), ';');
    out_.line("const MatmulShape shape{", names_(rows_.extent), ", ", names_(columns_.extent), ", ", names_(k_.extent),
              "};");
    out_.line("const i64 tiles = Matmul::tiles(shape);");
    out_.open("for (i64 item = group.rank; item < (", names_(point_count(batches_)), ") * tiles; item += group.size)");
    out_.line("i64 batch = item;");
    out_.line("const i64 tile = take_coordinate(batch, tiles);");
    output_.unravel("batch", batches_);
    emit_operand("left", method_.left, rows_);
    emit_operand("right", method_.right, columns_);
    out_.open("const auto finish = [&](i64 ", names_(rows_.index), ", i64 ", names_(columns_.index), ", ",
              method_.total, " sum)");
    epilogue != nullptr ? emit_epilogue(*epilogue) : emit_store();
    out_.close(";");
    out_.line("Matmul::run(gpu::shared_memory() + ", tl::gpu::kExchangeBytes, ", tile, shape, left, right, finish);");
    out_.close();
    out_.close();
  }

 private:
  void emit_operand(std::string_view name, const MatmulOperand& operand, const LoopNest::Axis& outer) {
    const std::string type = cat('<', operand.dtype, ", Along::", operand.along, '>');
    if (operand.is_in_memory) {
      const Sym& position = nest_.positions.at(operand.op);
      const Sym first = substitute(position, {{outer.index.id(), 0}, {k_.index.id(), 0}});
      out_.line("const Strided", type, ' ', name, '{', names_(accessed(*operand.op)), " + (", names_(first), "), ",
                names_(slope(position, outer.index).value()), ", ", names_(slope(position, k_.index).value()), "};");
      return;
    }
    const Region& body = block_.regions[0];
    std::set<TensorId> needed{operand.op->result};
    for (auto op = body.rbegin(); op != body.rend(); ++op) {
      if (needed.contains(op->result)) needed.insert(op->inputs.begin(), op->inputs.end());
    }
    out_.open("const auto ", name, " = computed", type, "([&](i64 ", names_(outer.index), ", i64 ", names_(k_.index),
              ')');
    Elements elements(output_, nest_.positions);
    for (const Op& op : body) {
      if (needed.contains(op.result)) elements.emit(op);
    }
    out_.line("return ", names_(operand.op->result), ';');
    out_.close(");");
  }

  void emit_store() {
    const Op& sink = sink_of(block_);
    Elements elements(output_, nest_.positions);
    if (const Sym& adds = sink.as<Access>().adds; adds != 0) {
      out_.line("if (", names_(adds), ") sum = add<", method_.total, ">(sum, widen(", elements.element(sink), "));");
    }
    elements.store(sink, "sum");
  }

  void emit_epilogue(const Op& block) {
    const Epilogue fusion = match_epilogue(block_, block).value();
    std::vector<Sym> point;
    for (const int axis : fusion.axes) point.push_back(nest_.point[axis]);
    Elements::Positions positions;
    for (const Op& op : block.regions[0]) {
      if (op.code == OpCode::IndexValue) positions[&op] = substitute_axes(op.as<Formula>().value, point);
      if (std::holds_alternative<Access>(op.attributes))
        positions[&op] = substitute_axes(address(output_.program, op), point);
    }
    Elements elements(output_, positions);
    elements.redirect(*fusion.load, cat("narrow<", output_.program[sink_of(block_).target].dtype, ">(sum)"));
    out_.locate(block.where);
    for (const Op& op : block.regions[0]) elements.emit(op);
  }

  const Output& output_;
  SourceWriter& out_;
  Names& names_;
  const Op& block_;
  MatmulMethod method_;
  LoopNest nest_;
  std::vector<LoopNest::Axis> batches_;
  LoopNest::Axis rows_, columns_, k_;
};

}  // namespace

void emit_matmul_block(const Output& output, const Op& block, const Op* epilogue) {
  MatmulBlock(output, block).emit(epilogue);
}

}  // namespace tw::cuda
