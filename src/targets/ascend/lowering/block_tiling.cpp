#include "targets/ascend/lowering/block_tiling.h"

#include <algorithm>
#include <bit>
#include <utility>

#include "passes/analysis/addressing.h"
#include "targets/ascend/graph/matrices.h"

namespace tw::ascend {
namespace {

constexpr std::int64_t kUsualElements = 8192;
/// A load takes up to 4095 rows.
constexpr std::int64_t kMostRows = 2048;

class TilingChooser {
 public:
  TilingChooser(Context& context, const Op& block)
      : context_(context), block_(block), domain_(block.as<Domain>()), sink_(sink_of(block)) {
    tiling_.extents = domain_.extents;
    tiling_.is_ordered = sink_.code == OpCode::CheckEach || scatters();
    for (const Op& op : block.regions[0]) {
      if (std::holds_alternative<Access>(op.attributes)) offsets_.push_back(address(context.program, op));
      if (op.code == OpCode::IndexValue) formulas_.push_back(op.as<Formula>().value);
      if (op.code == OpCode::CheckEach) std::ranges::copy(op.as<Assertion>().values, std::back_inserter(formulas_));
    }
  }

  BlockTiling run() {
    choose_columns();
    merge_axes();
    choose_rows();
    choose_lengths();
    return tiling_;
  }

 private:
  [[nodiscard]] bool scatters() const { return sink_.code == OpCode::Store && sink_.inputs.size() > 1; }

  [[nodiscard]] int scanned_axis() const {
    return sink_.code == OpCode::ScanInto ? std::countr_zero(domain_.reduction_axes) : -1;
  }

  /// The axes on which a scatter's place in its indirect dim depends.
  [[nodiscard]] unsigned colliding_axes() const {
    const auto& access = sink_.as<Access>();
    unsigned axes = indirect_axes(block_.regions[0], sink_);
    for (const int dim : access.indirect_dims) axes |= access.index[dim].axes();
    return axes;
  }

  [[nodiscard]] std::int64_t most(int axis) const {
    return std::max<std::int64_t>(bounds(tiling_.extents[axis]).high.value_or(Domain::kWhole), 1);
  }

  void choose_columns() {
    int& columns = tiling_.axes[1];
    columns = vector_axis(context_.program, block_);
    if (columns < 0) columns = scanned_axis();
    if (columns < 0) columns = static_cast<int>(domain_.extents.size()) - 1;
    // A sum must read what an earlier element added.
    if (scatters() && sink_.as<Access>().combiner != Combiner::None && columns >= 0 &&
        ((colliding_axes() >> columns) & 1U) != 0) {
      columns = -1;
    }
  }

  void merge_axes() {
    Shape& extents = tiling_.extents;
    const int columns = tiling_.axes[1];
    int inner = -1;
    for (int axis = static_cast<int>(extents.size()); axis-- > 0;) {
      if (extents[axis] == 1 && axis != columns) continue;
      // Rows of a useful width stay rows, so that neighbouring blocks have like tiles.
      const bool is_wide = inner == columns && inner >= 0 && most(inner) >= 64 && most(inner) <= kUsualElements;
      if (inner < 0 || axis == columns || is_wide || !follows(axis, inner)) {
        inner = axis;
        continue;
      }
      extents[inner] = extents[inner] * std::exchange(extents[axis], 1);
      merged_ |= 1U << static_cast<unsigned>(axis);
      tiling_.has_merged_columns |= inner == columns;
    }
  }

  /// Whether a step along the outer axis goes on where the inner one ends, in every expression.
  [[nodiscard]] bool follows(int outer, int inner) const {
    const auto continues = [&](const Sym& value) {
      const std::optional<Sym> far = stride_along(value, outer);
      const std::optional<Sym> near = stride_along(value, inner);
      return far && near && *far == *near * tiling_.extents[inner];
    };
    return domain_.reduces(outer) == domain_.reduces(inner) && domain_.forced(outer) == 0 &&
           domain_.forced(inner) == 0 && std::ranges::all_of(offsets_, continues) &&
           std::ranges::all_of(formulas_, continues);
  }

  void choose_rows() {
    auto& [rows, columns] = tiling_.axes;
    if (columns < 0 || (scatters() && sink_.as<Access>().combiner != Combiner::None)) return;
    if (scanned_axis() >= 0 && scanned_axis() != columns) {
      rows = scanned_axis();
      return;
    }
    const auto merit = [&](int axis) {
      const bool is_contiguous = std::ranges::any_of(
          offsets_, [&](const Sym& offset) { return stride_along(offset, axis) == Sym(1) && is_strided(offset); });
      const std::int64_t length = std::min<std::int64_t>(context_.sizes.typical(tiling_.extents[axis], 64), 64);
      return tiling_.is_ordered ? std::tuple(most(axis) > 1, false, std::int64_t{0})
                                : std::tuple(most(axis) > 1, is_contiguous, length);
    };
    for (int axis = 0; axis < std::ssize(domain_.extents); ++axis) {
      if (axis == columns || ((merged_ >> axis) & 1U) != 0) continue;
      if (rows < 0 || merit(axis) >= merit(rows)) rows = axis;
    }
  }

  [[nodiscard]] bool is_strided(const Sym& offset) const {
    const std::optional<Sym> step = stride_along(offset, tiling_.axes[1]);
    return step && *step != 0 && *step != 1;
  }

  /// What the axis wants, before any budget.
  [[nodiscard]] std::int64_t wanted(int axis, std::int64_t least_if_dynamic) const {
    if (axis < 0) return 1;
    if (domain_.forced(axis) > 0) return std::min(domain_.forced(axis), most(axis));
    if (most(axis) <= kUsualElements) return most(axis);
    const auto typical = static_cast<std::uint64_t>(context_.sizes.typical(tiling_.extents[axis], 512));
    return std::min(most(axis), std::max(static_cast<std::int64_t>(std::bit_ceil(typical)), least_if_dynamic));
  }

  void choose_lengths() {
    const auto [row_axis, column_axis] = tiling_.axes;
    auto& [rows, columns] = tiling_.lengths;
    TileBudget& budget = context_.budgets[&block_];
    const bool is_forced = column_axis >= 0 && domain_.forced(column_axis) > 0;
    const std::int64_t elements =
        budget.limit.value_or(is_forced ? context_.out.chip().family->usable_vec_bytes : kUsualElements);
    columns = std::min(wanted(column_axis, 256), elements);
    if (column_axis >= 0 && std::ranges::any_of(offsets_, [&](const Sym& offset) { return is_strided(offset); })) {
      // Each column is then a row of a tile that is transposed.
      columns = std::min<std::int64_t>(columns, is_forced ? kMostRows : 128);
    }
    if (column_axis >= 0 && column_axis == scanned_axis()) columns = TileMath::columns_for_scan(columns, elements);
    rows = std::clamp<std::int64_t>(std::min(wanted(row_axis, 16), elements / round_up(columns, 8)), 1, kMostRows);
    if (tiling_.is_ordered && column_axis >= 0 && most(column_axis) > columns &&
        (!scatters() || ((colliding_axes() >> column_axis) & 1U) != 0)) {
      rows = 1;
    }
    budget.rows = rows;
    budget.columns = columns;
    limit_rows();
  }

  /// To what the chip's instructions take, in even parts.
  void limit_rows() {
    const Chip& chip = context_.out.chip();
    const std::int64_t most_rows = chip.family->most_vector_rows();
    std::int64_t& rows = tiling_.lengths[0];
    if (rows <= most_rows) return;
    const std::string obstacle = cat("a tile on ", chip.name, " has at most ", most_rows, " rows, and not ", rows);
    // The error for a tile that is too large as well says more.
    const bool may_fit = rows * tiling_.lengths[1] * 4 <= chip.family->usable_vec_bytes;
    const std::int64_t parts = round_up(rows, most_rows / 8 * 8) / (most_rows / 8 * 8);
    rows = round_up(round_up(rows, parts) / parts, 8);
    if (domain_.forced(tiling_.axes[0]) == 0 || !block_.hints) return;
    if (may_fit && block_.hints->vector.strength == TileHint::Strength::Forced)
      throw Error(ErrorKind::Value, obstacle, block_.where);
    context_.out.remark(cat(obstacle, ". Tiles of ", rows, " rows are used"));
  }

  Context& context_;
  const Op& block_;
  const Domain& domain_;
  const Op& sink_;
  std::vector<Sym> offsets_;
  std::vector<Sym> formulas_;
  unsigned merged_ = 0;
  BlockTiling tiling_;
};

}  // namespace

BlockTiling choose_tiling(Context& context, const Op& block) { return TilingChooser(context, block).run(); }

}  // namespace tw::ascend
