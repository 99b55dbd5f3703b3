#include <algorithm>
#include <set>

#include "cuda/abi.h"
#include "passes/analysis/addressing.h"
#include "passes/analysis/matmuls.h"
#include "targets/cuda/blocks.h"

namespace tw::cuda {
namespace {

struct Operand {
  const Op* op;  ///< A strided load, or the last op that computes it.
  bool is_in_memory;
  DType dtype;
  std::string_view along;
};

std::string_view contiguous_axis(const Program& program, const Op& load, int outer, int k) {
  const Sym offset = address(program, load);
  return slope(offset, Sym::axis(k)) == Sym(1) ? "K" : slope(offset, Sym::axis(outer)) == Sym(1) ? "Outer" : "Neither";
}

/// How tilelib's matmul.h is to run one matmul.
struct Method {
  Method(const Program& program, const Op& block)
      : matmul(program, block), total(compute_type(program[sink_of(block).inputs[0]].dtype)) {
    left = {matmul.left, true, program[accessed(*matmul.left)].dtype,
            contiguous_axis(program, *matmul.left, matmul.rows, matmul.depth)};
    right = {matmul.right, !matmul.computes_right, program[matmul.right->result].dtype, "Outer"};
    if (right.is_in_memory) right.dtype = program[accessed(*matmul.right)].dtype;
    // A computed operand is read in the order of its main load: the first that moves along both axes.
    const unsigned both = Sym::axis(matmul.columns).axes() | Sym::axis(matmul.depth).axes();
    const auto main = std::ranges::find_if(block.regions[0], [&](const Op& op) {
      return op.code == OpCode::Load && (address(program, op).axes() & both) == both;
    });
    if (right.is_in_memory || main != block.regions[0].end()) {
      right.along = contiguous_axis(program, right.is_in_memory ? *matmul.right : *main, matmul.columns, matmul.depth);
    }

    const bool are_alike = left.dtype == right.dtype;
    if (total == DType::F32) unit = are_alike && left.dtype == DType::F16 ? DType::F16 : DType::BF16;
    if (total == DType::I32 && are_alike && left.dtype == DType::I8) unit = DType::I8;
    const Shape& sides = block.as<Domain>().extents;
    slices = splits(left) + splits(right);
    const bool is_large =
        slices == 2 && !provably_le(sides[matmul.rows], 64) && !provably_le(sides[matmul.columns], 64);
    tile = is_large ? 128 : 64;
    stages = slices == 2 && !provably_le(sides[matmul.depth], 128) ? tl::gpu::kPipelineStages : 1;
    may_stream = right.along == "K" && !provably_le(5, sides[matmul.rows]);
  }

  [[nodiscard]] int splits(const Operand& operand) const {
    const int bytes = info(operand.dtype).bytes;
    return operand.dtype == unit || bytes == 1 ? 1 : bytes == 2 ? 2 : 3;
  }

  [[nodiscard]] std::string type() const {
    if (!unit) return cat("SimtMatmul<", total, '>');
    return cat("TensorCoreMatmul<", *unit, ", ", tile, ", ", stages, ", ", may_stream ? "true>" : "false>");
  }

  Product matmul;
  DType total;
  Operand left{}, right{};
  std::optional<DType> unit;  ///< What the tensor cores multiply, if they can.
  int slices, tile, stages;
  bool may_stream;
};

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

  void emit(int shared_offset, const Op* epilogue, const Epilogue* fusion) {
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
    epilogue != nullptr ? emit_epilogue(*epilogue, *fusion) : emit_store();
    out_.close(";");
    out_.line("Matmul::run(gpu::shared_memory() + ", shared_offset, ", tile, shape, left, right, finish);");
    out_.close();
    out_.close();
  }

 private:
  void emit_operand(std::string_view name, const Operand& operand, const LoopNest::Axis& outer) {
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

  void emit_epilogue(const Op& block, const Epilogue& fusion) {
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
  Method method_;
  LoopNest nest_;
  std::vector<LoopNest::Axis> batches_;
  LoopNest::Axis rows_, columns_, k_;
};

}  // namespace

void emit_matmul_block(const Output& output, const Op& block, int shared_offset, const Op* epilogue,
                       const Epilogue* fusion) {
  MatmulBlock(output, block).emit(shared_offset, epilogue, fusion);
}

int matmul_shared_bytes(const Program& program, const Op& block) {
  const Method method(program, block);
  return method.unit ? tl::gpu::matmul_bytes(method.tile, method.slices * method.stages) : 0;
}

}  // namespace tw::cuda
