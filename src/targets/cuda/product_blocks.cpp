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

std::string_view contiguous_axis(const Program& program, const Op& load, int outer, int depth) {
  const Sym offset = address(program, load);
  return slope(offset, Sym::axis(depth)) == Sym(1)   ? "Depth"
         : slope(offset, Sym::axis(outer)) == Sym(1) ? "Outer"
                                                     : "Neither";
}

/// How tilelib's matmul.h is to run one product.
struct Method {
  Method(const Program& program, const Op& block)
      : product(program, block), total(compute_type(program[sink_of(block).inputs[0]].dtype)) {
    left = {product.left, true, program[accessed(*product.left)].dtype,
            contiguous_axis(program, *product.left, product.rows, product.depth)};
    right = {product.right, !product.computes_right, program[product.right->result].dtype, "Outer"};
    if (right.is_in_memory) right.dtype = program[accessed(*product.right)].dtype;
    // A computed operand is read in the order of its main load: the first that moves along both axes.
    const unsigned both = Sym::axis(product.columns).axes() | Sym::axis(product.depth).axes();
    const auto main = std::ranges::find_if(block.regions[0], [&](const Op& op) {
      return op.code == OpCode::Load && (address(program, op).axes() & both) == both;
    });
    if (right.is_in_memory || main != block.regions[0].end()) {
      right.along =
          contiguous_axis(program, right.is_in_memory ? *product.right : *main, product.columns, product.depth);
    }

    const bool are_alike = left.dtype == right.dtype;
    if (total == DType::F32) unit = are_alike && left.dtype == DType::F16 ? DType::F16 : DType::BF16;
    if (total == DType::I32 && are_alike && left.dtype == DType::I8) unit = DType::I8;
    const Shape& sides = block.as<Domain>().extents;
    slices = pieces(left) + pieces(right);
    const bool is_large =
        slices == 2 && !provably_le(sides[product.rows], 64) && !provably_le(sides[product.columns], 64);
    tile = is_large ? 128 : 64;
    stages = slices == 2 && !provably_le(sides[product.depth], 128) ? tl::gpu::kPipelineStages : 1;
    may_stream = right.along == "Depth" && !provably_le(5, sides[product.rows]);
  }

  [[nodiscard]] int pieces(const Operand& operand) const {
    const int bytes = info(operand.dtype).bytes;
    return operand.dtype == unit || bytes == 1 ? 1 : bytes == 2 ? 2 : 3;
  }

  [[nodiscard]] std::string type() const {
    if (!unit) return cat("PlainProduct<", total, '>');
    return cat("TensorProduct<", *unit, ", ", tile, ", ", stages, ", ", may_stream ? "true>" : "false>");
  }

  Product product;
  DType total;
  Operand left{}, right{};
  std::optional<DType> unit;  ///< What the tensor cores multiply, if they can.
  int slices, tile, stages;
  bool may_stream;
};

class ProductBlock {
 public:
  ProductBlock(const Output& output, const Op& block)
      : output_(output),
        out_(output.writer),
        names_(output.names),
        block_(block),
        method_(output.program, block),
        nest_(lower_to_loops(output.program, block, -1)),
        batches_(nest_.outer.begin(), nest_.outer.end() - 2),
        rows_(nest_.outer.end()[-2]),
        columns_(nest_.outer.back()),
        depth_(nest_.reduction_axes[0]) {}

  void emit(int shared_offset, const Op* epilogue, const Epilogue* fusion) {
    out_.open();
    out_.line("using Product = ", method_.type(), ';');
    out_.line("const Sides sides{", names_(rows_.extent), ", ", names_(columns_.extent), ", ", names_(depth_.extent),
              "};");
    out_.line("const i64 tiles = Product::tiles(sides);");
    out_.open("for (i64 item = team.rank; item < (", names_(point_count(batches_)), ") * tiles; item += team.size)");
    out_.line("i64 batch = item;");
    out_.line("const i64 tile = peel(batch, tiles);");
    output_.unravel("batch", batches_);
    emit_operand("left", method_.left, rows_);
    emit_operand("right", method_.right, columns_);
    out_.open("const auto finish = [&](i64 ", names_(rows_.index), ", i64 ", names_(columns_.index), ", ",
              method_.total, " sum)");
    epilogue != nullptr ? emit_epilogue(*epilogue, *fusion) : emit_store();
    out_.close(";");
    out_.line("Product::run(gpu::shared_memory() + ", shared_offset, ", tile, sides, left, right, finish);");
    out_.close();
    out_.close();
  }

 private:
  void emit_operand(std::string_view name, const Operand& operand, const LoopNest::Axis& outer) {
    const std::string type = cat('<', operand.dtype, ", Along::", operand.along, '>');
    if (operand.is_in_memory) {
      const Sym& position = nest_.positions.at(operand.op);
      const Sym first = substitute(position, {{outer.index.id(), 0}, {depth_.index.id(), 0}});
      out_.line("const Strided", type, ' ', name, '{', names_(accessed(*operand.op)), " + (", names_(first), "), ",
                names_(slope(position, outer.index).value()), ", ", names_(slope(position, depth_.index).value()),
                "};");
      return;
    }
    const Region& body = block_.regions[0];
    std::set<TensorId> needed{operand.op->result};
    for (auto op = body.rbegin(); op != body.rend(); ++op) {
      if (needed.contains(op->result)) needed.insert(op->inputs.begin(), op->inputs.end());
    }
    out_.open("const auto ", name, " = computed", type, "([&](i64 ", names_(outer.index), ", i64 ",
              names_(depth_.index), ')');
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
  LoopNest::Axis rows_, columns_, depth_;
};

}  // namespace

void emit_product_block(const Output& output, const Op& block, int shared_offset, const Op* epilogue,
                        const Epilogue* fusion) {
  ProductBlock(output, block).emit(shared_offset, epilogue, fusion);
}

int product_shared_bytes(const Program& program, const Op& block) {
  const Method method(program, block);
  return method.unit ? tl::gpu::product_bytes(method.tile, method.slices * method.stages) : 0;
}

}  // namespace tw::cuda
