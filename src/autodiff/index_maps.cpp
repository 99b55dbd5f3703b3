#include "autodiff/index_maps.h"

#include <algorithm>

#include "passes/analysis/addressing.h"
#include "passes/analysis/loop_scope.h"

namespace tw::autodiff {
namespace {

/// Dims of the source and axes of the view that mention each other and nothing else, as a bit for each.
struct Group {
  unsigned dims = 0;
  unsigned axes = 0;
};

std::vector<Group> groups_of(const Index& index) {
  std::vector<Group> groups;
  for (std::size_t dim = 0; dim < index.size(); ++dim) {
    Group joined{1U << dim, index[dim].axes()};
    std::erase_if(groups, [&](const Group& other) {
      if ((other.axes & index[dim].axes()) == 0) return false;
      joined = {joined.dims | other.dims, joined.axes | other.axes};
      return true;
    });
    groups.push_back(joined);
  }
  return groups;
}

/// An axis as a digit of the position within its group.
struct Digit {
  int axis;
  Sym step;  ///< Without its sign.
  bool is_flipped;
};

/// The least significant first. Nothing unless the position is affine, and the digits cannot overlap.
std::optional<std::vector<Digit>> digits_of(const Sym& position, unsigned axes, const Shape& shape) {
  std::vector<Digit> digits;
  for (int axis = 0; axis < std::ssize(shape); ++axis) {
    if (((axes >> axis) & 1U) == 0) continue;
    const std::optional<Sym> step = slope(position, Sym::axis(axis));
    if (!step || step->axes() != 0) return std::nullopt;
    const bool is_flipped = typical_value(*step) < 0;
    digits.push_back({axis, is_flipped ? -*step : *step, is_flipped});
  }
  std::ranges::sort(digits, {}, [](const Digit& digit) { return std::pair(typical_value(digit.step), digit.axis); });
  Sym span = 1;
  for (const Digit& digit : digits) {
    if (!provably_le(span, digit.step)) return std::nullopt;
    span = span + digit.step * (shape[digit.axis] - 1);
  }
  return digits;
}

/// Fills in the axes of a group whose digits count through all of its dims.
bool invert(const std::vector<Digit>& digits, unsigned dims, const Shape& shape, const Shape& source, Index& inverse) {
  Sym size = 1;
  for (std::size_t dim = 0; dim < source.size(); ++dim) size = ((dims >> dim) & 1U) != 0 ? size * source[dim] : size;
  const Sym position = position_in(source, identity_index(source.size()), dims);
  Sym step = 1;
  for (const Digit& digit : digits) {
    if (digit.step != step) return false;
    const Sym& extent = shape[digit.axis];
    const Sym value =
        &digit == &digits.back() ? floor_div(position, step) : floor_mod(floor_div(position, step), extent);
    inverse[digit.axis] = digit.is_flipped ? extent - 1 - value : value;
    step = step * extent;
  }
  return step == size;
}

/// The value with one symbol at whichever end of its range gives the upper bound, or the lower.
std::optional<Sym> at_extreme(const Sym& value, const Sym& symbol, bool upper);

std::optional<Sym> sum_at_extreme(const Sym& value, const Sym& symbol, bool upper) {
  Sym total = value.offset();
  for (std::size_t term = 0; term < value.operands().size(); ++term) {
    const std::int64_t factor = value.coefficients()[term];
    const std::optional<Sym> bound = at_extreme(value.operands()[term], symbol, upper == (factor > 0));
    if (!bound) return std::nullopt;
    total = total + *bound * factor;
  }
  return total;
}

std::optional<Sym> choice_at_extreme(const Sym& value, const Sym& symbol, bool upper) {
  const bool is_min = value.kind() == Sym::Kind::Min;
  std::optional<Sym> found;
  for (const Sym& operand : value.operands()) {
    const std::optional<Sym> bound = at_extreme(operand, symbol, upper);
    if (!bound && is_min != upper) return std::nullopt;
    if (bound) found = !found ? *bound : is_min ? min(*found, *bound) : max(*found, *bound);
  }
  return found;
}

std::optional<Sym> product_at_extreme(const Sym& value, const Sym& symbol, bool upper) {
  Sym others = 1;
  std::vector<Sym> varying;
  for (const Sym& factor : value.operands()) {
    if (mentions(factor, symbol)) {
      varying.push_back(factor);
    } else {
      others = others * factor;
    }
  }
  if (varying.size() != 1 || !provably_le(0, others)) return std::nullopt;
  const std::optional<Sym> bound = at_extreme(varying[0], symbol, upper);
  return bound ? std::optional(*bound * others) : bound;
}

std::optional<Sym> at_extreme(const Sym& value, const Sym& symbol, bool upper) {
  if (!mentions(value, symbol)) return value;
  // A remainder, whose two terms would each be bounded far too loosely.
  if (const Interval range = bounds(value);
      range.low && range.high && !value.is_symbol() && !slope(value, symbol) && value.kind() == Sym::Kind::Sum) {
    return Sym(upper ? *range.high : *range.low);
  }
  switch (value.kind()) {
    case Sym::Kind::Symbol: return upper ? value.upper() : value.lower();
    case Sym::Kind::Sum: return sum_at_extreme(value, symbol, upper);
    case Sym::Kind::Min:
    case Sym::Kind::Max: return choice_at_extreme(value, symbol, upper);
    case Sym::Kind::Product: return product_at_extreme(value, symbol, upper);
    case Sym::Kind::FloorDiv: {
      const Sym& divisor = value.operands()[1];
      if (mentions(divisor, symbol) || !provably_le(0, divisor)) return std::nullopt;
      const std::optional<Sym> bound = at_extreme(value.operands()[0], symbol, upper);
      return bound ? std::optional(floor_div(*bound, divisor)) : bound;
    }
    default: return Sym(upper ? 1 : 0);
  }
}

/// The innermost symbol goes first, so that its bounds can cancel against the rest.
std::optional<Sym> extreme_value(Sym value, const SymbolFilter& varies, bool upper) {
  constexpr std::int64_t kLargestBound = 400;
  while (value.size() <= kLargestBound) {
    std::optional<Sym> newest;
    for_each_symbol(value, [&](const Sym& symbol) {
      if (varies(symbol) && (!newest || symbol.id() > newest->id())) newest = symbol;
    });
    if (!newest) return value;
    const std::optional<Sym> bound = at_extreme(value, *newest, upper);
    if (!bound) break;
    value = *bound;
  }
  return std::nullopt;
}

}  // namespace

Index without_unit_axes(const Index& index, const Shape& shape) {
  Index point = identity_index(shape.size());
  for (std::size_t axis = 0; axis < shape.size(); ++axis) point[axis] = shape[axis] == 1 ? Sym(0) : point[axis];
  return compose(index, point);
}

Transpose transpose_of(const Index& given, const Shape& shape, const Shape& source) {
  const Index index = without_unit_axes(given, shape);
  Transpose found{.inverse = Index(shape.size(), 0)};
  unsigned mentioned = 0;
  for (const auto [dims, axes] : groups_of(index)) {
    mentioned |= axes;
    const auto digits = digits_of(position_in(source, index, dims), axes, shape);
    if (!digits || (found.inverse && !invert(*digits, dims, shape, source, *found.inverse))) found.inverse.reset();
    for (int axis = 0; !digits && axis < std::ssize(shape); ++axis) {
      const bool is_shorter =
          !found.overlapping || typical_value(shape[axis]) < typical_value(shape[*found.overlapping]);
      if (((axes >> axis) & 1U) != 0 && is_shorter) found.overlapping = axis;
    }
  }
  for (int axis = 0; axis < std::ssize(shape); ++axis) {
    if (((mentioned >> axis) & 1U) == 0 && shape[axis] != 1) found.repeated.push_back(axis);
  }
  return found;
}

std::optional<Sym> least_value(const Sym& value, const SymbolFilter& varies) {
  return extreme_value(value, varies, false);
}

std::optional<Sym> greatest_value(const Sym& value, const SymbolFilter& varies) {
  return extreme_value(value, varies, true);
}

std::optional<Reach> reach_of(const Footprint& access, int dim, const SymbolFilter& varies) {
  if (access.is_indirect(dim)) return std::nullopt;
  Index point;
  for (const Sym& extent : access.extents) point.push_back(Sym::symbol("point", 0, extent - 1));
  const Sym position = substitute_axes(access.index[dim], point);
  const auto moves = [&](const Sym& symbol) { return std::ranges::count(point, symbol) > 0 || varies(symbol); };
  const std::optional<Sym> first = least_value(position, moves);
  const std::optional<Sym> last = greatest_value(position, moves);
  return first && last ? std::optional(Reach{*first, *last}) : std::nullopt;
}

bool stays_within(const Index& index, const Shape& shape, const Shape& corner) {
  const Footprint read{.index = index, .extents = shape};
  for (int dim = 0; dim < std::ssize(corner); ++dim) {
    const std::optional<Reach> reach = reach_of(read, dim, [](const Sym&) { return false; });
    if (!reach || !provably_le(0, reach->first) || !provably_le(reach->last + 1, corner[dim])) return false;
  }
  return true;
}

SymbolFilter defined_in(std::span<const Op> ops) {
  return [scope = LoopScope(ops)](const Sym& symbol) { return !scope.is_invariant(symbol); };
}

std::vector<Footprint> stores_to(const Program& program, TensorId memory, std::span<const Op> ops) {
  std::vector<Footprint> found;
  for (const Op& op : ops) {
    for (Footprint& access : footprints(program, op)) {
      if (access.tensor == memory && access.writes()) found.push_back(std::move(access));
    }
  }
  return found;
}

Index index_in(const Box& box) {
  Index index = identity_index(box.size());
  for (std::size_t dim = 0; dim < box.size(); ++dim) index[dim] = index[dim] + box[dim].start;
  return index;
}

}  // namespace tw::autodiff
