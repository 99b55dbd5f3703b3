// One tile of a matmul's result, on the cube unit: along K through L1 and L0, with the sums in L0C.
#include <algorithm>
#include <utility>

#include "passes/analysis/addressing.h"
#include "passes/analysis/matmuls.h"
#include "passes/common/editing.h"
#include "targets/ascend/graph/matrices.h"
#include "targets/ascend/lowering/context.h"

namespace tw::ascend {
namespace {

using Kind = Tile::Kind;

class MatmulLowering {
 public:
  MatmulLowering(Context& context, const Op& block)
      : context_(context),
        program_(context.program),
        out_(context.out),
        extents_(block.as<Domain>().extents),
        matmul_(program_, block),
        sink_(sink_of(block)),
        tiles_(cube_tiles(program_, block, out_.chip())),
        dtype_(program_[matmul_.left->inputs[0]].dtype),
        point_(extents_.size()) {}

  /// Only axes that may be empty open anything, unless the tiles are smaller than the block.
  void open(int axis) {
    if (axis == matmul_.k) {
      multiply();
      return;
    }
    const std::int64_t length = axis == matmul_.rows ? tiles_.rows[1] : axis == matmul_.columns ? tiles_.columns[1] : 1;
    context_.for_each_chunk(extents_[axis], length, axis == matmul_.columns ? "columns" : "rows", true,
                            [&](const Sym& start, const TileDim& chunk) {
                              point_[axis] = start;
                              (axis == matmul_.columns ? columns_ : rows_) = chunk;
                              open(axis + 1);
                            });
  }

 private:
  using PartVisitor = std::function<void(const Sym& row, const Sym& column, const Tile& sums)>;

  void multiply() {
    const std::int64_t parts = tiles_.rows[1] / tiles_.rows[0] * (tiles_.columns[1] / tiles_.columns[0]);
    sums_ = out_.new_tile(compute_type(dtype_), {1, tiles_.rows[0]}, {1, tiles_.columns[0]}, Kind::Acc, parts);
    out_.for_each_chunk(extents_.back(), tiles_.k[1], "k", true, [&](const Sym& start, const TileDim& k) {
      point_.back() = start;
      const Tile left = load(*matmul_.left, matmul_.rows, matmul_.k, rows_, k);
      const Tile right = load(*matmul_.right, matmul_.k, matmul_.columns, k, columns_);
      out_.for_each_chunk(k.extent, tiles_.k[0], "step", true, [&](const Sym& within, const TileDim& step) {
        for_each_part([&](const Sym& row, const Sym& column, const Tile& sums) {
          const Tile a = extract(left, Kind::Left, sums.rows, step, row, within);
          const Tile b = extract(right, Kind::Right, step, sums.columns, within, column);
          accumulate(sums, a, b, eq(start + within, 0));
        });
      });
    });
    for_each_part([&](const Sym& row, const Sym& column, const Tile& sums) { store(row, column, sums); });
  }

  /// The parts of the tile that L0A and L0B take at once.
  void for_each_part(const PartVisitor& visit) {
    out_.for_each_chunk(rows_.extent, tiles_.rows[0], "rows", true, [&](const Sym& row, const TileDim& rows) {
      out_.for_each_chunk(columns_.extent, tiles_.columns[0], "columns", true,
                          [&](const Sym& column, const TileDim& columns) {
                            Tile part = sums_;
                            part.rows = rows;
                            part.columns = columns;
                            part.offset = (row * tiles_.columns[1] + column * tiles_.rows[0]) * info(part.dtype).bytes;
                            visit(row, column, part);
                          });
    });
  }

  /// Adds the definition of the window of an access at a point, and returns its name.
  std::string define_window(Statement& statement, const Op& access, const Index& point, const Tile& tile, int down,
                            Pipe pipe, std::string_view indent = "") {
    const bool stores = access.code != OpCode::Load;
    const TensorId tensor = stores ? access.target : access.inputs[0];
    const Sym offset = address(program_, access);
    std::string window = out_.names().fresh("window");
    statement.text +=
        cat(indent, "auto ", window, tile.kind == Kind::MatZn ? " = by_columns(" : " = by_rows(", out_.names()(tensor),
            " + (", out_.text_of(substitute_axes(offset, point)), "), ", out_.text_of(tile.rows.extent), ", ",
            out_.text_of(tile.columns.extent), ", ", out_.text_of(stride_along(offset, down).value()), ");\n");
    const MemoryId memory = memory_of(program_, tensor);
    if (context_.written.contains(memory))
      statement.touches.push_back({.pipe = pipe, .writes = stores, .global = memory});
    return window;
  }

  Tile load(const Op& operand, int first, int second, const TileDim& rows, const TileDim& columns) {
    const auto is_contiguous = [&](int axis) {
      return stride_along(address(program_, operand), axis) == Sym(1) || provably_le(extents_[axis], 1);
    };
    const bool by_rows = moves_in_runs(program_, operand, extents_, second, first) ||
                         (!moves_in_runs(program_, operand, extents_, first, second) && is_contiguous(second));
    Tile tile = out_.new_tile(dtype_, rows, columns, by_rows ? Kind::MatNz : Kind::MatZn);
    const int down = by_rows ? first : second;
    // A window's pitch is an int.
    const std::int64_t longest = std::min<std::int64_t>(out_.chip().family->longest_l1_pitch(), INT32_MAX);
    const Sym pitch = stride_along(address(program_, operand), down).value();
    Statement statement;
    if (provably_le(pitch, longest) || provably_le(extents_[down], 1)) {
      load_at_once(statement, operand, tile, down, "");
    } else if (provably_le(longest + 1, pitch)) {
      load_by_lines(statement, operand, tile, down, "");
    } else {
      statement.text = cat("if (", out_.text_of(pitch), " <= ", longest, ") {\n");
      load_at_once(statement, operand, tile, down, "  ");
      statement.text += "\n} else {\n";
      load_by_lines(statement, operand, tile, down, "  ");
      statement.text += "\n}";
    }
    out_.add(std::move(statement));
    return tile;
  }

  void load_at_once(Statement& statement, const Op& operand, const Tile& tile, int down, const std::string& indent) {
    const std::string window = define_window(statement, operand, point_, tile, down, Pipe::MTE2, indent);
    statement.text += cat(indent, "TLOAD(", out_.use(statement, tile, Pipe::MTE2, true), ", ", window, ");");
  }

  /// For a pitch that one load cannot take. A row of an NZ tile starts a block after the last, as a column of a ZN one
  /// does.
  void load_by_lines(Statement& statement, const Op& operand, Tile tile, int down, const std::string& indent) {
    const Sym count = std::exchange((tile.kind == Kind::MatNz ? tile.rows : tile.columns).extent, 1);
    const Sym line = Sym::symbol("line", 0, count - 1);
    const std::string index = out_.text_of(line);
    const std::string name = out_.use(statement, tile, Pipe::MTE2, true, true);
    Index point = point_;
    point[down] = point[down] + line;
    statement.text +=
        cat(indent, "for (i64 ", index, " = 0; ", index, " < ", out_.text_of(count), "; ++", index, ") {\n", indent,
            "  TASSIGN(", name, ", @", name.substr(1), " + ", index, " * ", kBlockBytes, ");\n");
    const std::string window = define_window(statement, operand, point, tile, down, Pipe::MTE2, indent + "  ");
    statement.text += cat(indent, "  TLOAD(", name, ", ", window, ");\n", indent, '}');
  }

  Tile extract(const Tile& source, Kind kind, const TileDim& rows, const TileDim& columns, const Sym& row,
               const Sym& column) {
    Tile tile = out_.new_tile(dtype_, rows, columns, kind);
    // Transposing pads a depth of FP32 to two boxes, and the multiply instruction has to be told.
    const bool pads_depth = kind == Kind::Left && dtype_ == DType::F32 && source.kind == Kind::MatZn;
    out_.call(Pipe::MTE1, pads_depth ? "$0.SetKAligned(true);\nTEXTRACT" : "TEXTRACT", tile, {source},
              cat(out_.text_of(row), ", ", out_.text_of(column)));
    return tile;
  }

  void accumulate(const Tile& sums, const Tile& a, const Tile& b, const Sym& is_first) {
    Statement statement;
    const std::string result = out_.use(statement, sums, Pipe::M, true);
    std::string operands = out_.use(statement, a, Pipe::M, false);
    operands += cat(", ", out_.use(statement, b, Pipe::M, false), ");");
    statement.text = cat("TMATMUL(", result, ", ", operands);
    if (is_first != 1) {
      statement.text = cat("if (", out_.text_of(is_first), ") ", statement.text, "\nelse TMATMUL_ACC(", result, ", ",
                           result, ", ", operands);
    }
    out_.add(std::move(statement));
  }

  void store(const Sym& row, const Sym& column, const Tile& sums) {
    Index point = point_;
    point[matmul_.rows] = point[matmul_.rows] + row;
    point[matmul_.columns] = point[matmul_.columns] + column;
    Statement statement;
    const std::string window = define_window(statement, sink_, point, sums, matmul_.rows, Pipe::FIX);
    const std::string tile = out_.use(statement, sums, Pipe::FIX, false);
    const std::string operands = cat('(', window, ", ", tile, ");");
    const std::string adding =
        cat("TSTORE<decltype(", tile, "), decltype(", window, "), AtomicType::AtomicAdd>", operands);
    const Sym& adds = sink_.as<Access>().adds;
    statement.text += adds == 0         ? "TSTORE" + operands
                      : adds.constant() ? adding
                                        : cat("if (", out_.text_of(adds), ") ", adding, "\nelse TSTORE", operands);
    out_.add(std::move(statement));
  }

  Context& context_;
  const Program& program_;
  Assembler& out_;
  const Shape& extents_;
  MatmulOperands matmul_;
  const Op& sink_;
  CubeTiles tiles_;
  DType dtype_;
  Index point_;  ///< Where the current tile starts.
  TileDim rows_, columns_;
  Tile sums_;
};

}  // namespace

void lower_matmul(Context& context, const Op& block) { MatmulLowering(context, block).open(0); }

}  // namespace tw::ascend
