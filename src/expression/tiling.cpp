#include "expression/tiling.h"

#include <algorithm>
#include <array>

#include "ir/dtype.h"
#include "runtime/strides.h"
#include "support/error.h"
#include "support/text.h"

namespace tw::expression {
namespace {

/// Which of the tiles, their rows and their columns an argument has an element for.
using Form = std::array<bool, 3>;
using Extents = std::array<std::int64_t, 3>;

constexpr Form kWhole = {true, true, true};
constexpr Form kOneForEachRow = {true, true, false};
constexpr Form kRowForEachTile = {true, false, true};
constexpr Form kOneRow = {false, false, true};

std::int64_t element_count(const tilewright_tensor& tensor, std::size_t position) {
  const auto refuse = [&](std::string_view fault) {
    return Error(ErrorKind::Value, cat("argument ", position + 1, fault));
  };
  if (tensor.rank < 1 || tensor.rank > tl::kMaxRank) throw refuse(" must have from 1 to 8 dims");
  std::int64_t count = 1;
  for (const std::int64_t size : std::span(tensor.shape, tensor.rank)) {
    if (size < 0 || __builtin_mul_overflow(count, size, &count)) throw refuse(" has too many elements");
  }
  if (count == 0) throw refuse(" has no elements");
  if (tensor.data == nullptr) throw refuse(" has no memory");
  return count;
}

class Cutter {
 public:
  Cutter(const tilewright::expression::Program& program, std::span<const tilewright_tensor> arguments)
      : nodes_(program.nodes, program.node_count), arguments_(arguments), count_(element_count(arguments[0], 0)) {
    const auto is_across = [](const Node& node) { return node.code >= Code::ReduceSum; };
    is_tiled_ = std::ranges::any_of(nodes_, is_across);
    has_fixed_width_ = is_tiled_ && program.tile_width != tilewright::expression::kLastDim;
    width_ = has_fixed_width_ ? program.tile_width : is_tiled_ ? arguments[0].shape[arguments[0].rank - 1] : count_;
    // Unless something works along columns, it makes no difference which rows share a tile.
    if (std::ranges::any_of(nodes_, [&](const Node& node) { return is_across(node) && node.integer == 0; }))
      height_ = program.tile_rows;
  }

  [[nodiscard]] std::vector<Part> parts() const {
    const std::int64_t rows = count_ / width_;
    const std::int64_t tiles = rows / height_;
    const std::int64_t width = has_fixed_width_ ? width_ : kDynamic;
    if (height_ > 1 && count_ % width_ != 0) {
      throw Error(ErrorKind::Shape, cat("work along columns needs whole rows, but ", count_,
                                        " elements are no multiple of the tile's width, ", width_));
    }
    std::vector<Part> parts;
    if (tiles > 0) parts.push_back(part(0, {tiles, height_, width_}, {kDynamic, height_, width}));
    if (rows % height_ != 0) parts.push_back(part(tiles, {1, rows % height_, width_}, {1, kDynamic, width}));
    if (count_ % width_ != 0) parts.push_back(part(tiles, {1, 1, count_ % width_}, {1, 1, kDynamic}));
    return parts;
  }

 private:
  [[nodiscard]] Code usage_of(std::size_t position) const {
    const auto names_it = [&](const Node& node) {
      return node.code <= Code::Scalar && node.integer == static_cast<std::int64_t>(position);
    };
    return std::ranges::find_if(nodes_, names_it)->code;
  }

  [[nodiscard]] Form form_of(std::size_t position) const {
    const tilewright_tensor& tensor = arguments_[position];
    const std::int64_t count = element_count(tensor, position);
    const std::int64_t rows = (count_ + width_ - 1) / width_;
    if (count >= count_) return kWhole;
    const bool is_input = usage_of(position) == Code::Input;
    const bool fits_rows = count == (is_input ? width_ : (rows + height_ - 1) / height_ * width_);
    if (is_tiled_ && count == rows && (!fits_rows || tensor.shape[tensor.rank - 1] == 1)) return kOneForEachRow;
    if (is_tiled_ && fits_rows) return is_input ? kOneRow : kRowForEachTile;
    throw Error(ErrorKind::Shape, cat("argument ", position + 1, " has ", count, " elements, but the first has ",
                                      count_, is_tiled_ ? cat(", in ", rows, " rows of ", width_) : ""));
  }

  [[nodiscard]] Part part(std::int64_t first_tile, const Extents& extents, const Extents& recorded) const {
    Part made;
    for (std::size_t position = 0; position < arguments_.size(); ++position) {
      Dims& dims = made.dims.emplace_back();
      tl::Argument& argument = made.arguments.emplace_back(tl::Argument{.data = arguments_[position].data});
      if (usage_of(position) == Code::Scalar) continue;
      const Form form = form_of(position);
      for (std::size_t axis = is_tiled_ ? 0 : 2; axis < 3; ++axis) {
        argument.shape[dims.size()] = form[axis] ? extents[axis] : 1;
        dims.push_back(form[axis] ? recorded[axis] : 1);
      }
      set_row_major_strides(argument, static_cast<int>(dims.size()));
      const std::int64_t skipped = (form[0] ? first_tile : 0) * (form[1] ? height_ : 1) * (form[2] ? width_ : 1);
      argument.data =
          static_cast<char*>(argument.data) + skipped * info(static_cast<DType>(arguments_[position].dtype)).bytes;
    }
    return made;
  }

  std::span<const Node> nodes_;
  std::span<const tilewright_tensor> arguments_;
  std::int64_t count_;
  bool is_tiled_ = false;
  bool has_fixed_width_ = false;
  std::int64_t width_ = 1;
  std::int64_t height_ = 1;
};

}  // namespace

std::vector<Part> cut_into_parts(const tilewright::expression::Program& program,
                                 std::span<const tilewright_tensor> arguments) {
  return Cutter(program, arguments).parts();
}

}  // namespace tw::expression
