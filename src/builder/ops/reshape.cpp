#include "builder/ops/reshape.h"

#include <algorithm>
#include <functional>
#include <numeric>
#include <set>

#include "builder/control.h"
#include "builder/ops/creation.h"
#include "builder/ops/dim_groups.h"
#include "builder/ops/gradients.h"
#include "builder/ops/layout.h"
#include "builder/state.h"
#include "support/text.h"

namespace tw::ops {
namespace {

/// Whether the valid elements come first in row-major order.
Sym is_prefix(const Shape& dims, const Shape& valid) {
  Sym prefix = 1;
  Sym outer = 1;
  for (std::size_t dim = 0; dim < dims.size(); ++dim) {
    prefix = logical_and(prefix, logical_or(eq(valid[dim], dims[dim]), le(outer, 1)));
    outer = outer * valid[dim];
  }
  return prefix;
}

Sym fills_rows(const Shape& dims, const Sym& count) {
  return dims.empty() ? 1 : eq(floor_mod(count, product(std::span(dims).subspan(1))), 0);
}

/// The smallest corner of `dims` that holds the first `count` elements.
Shape corner_of(const Shape& dims, const Sym& count) {
  Shape valid;
  const Sym whole_rows = fills_rows(dims, count);
  for (std::size_t dim = 0; dim < dims.size(); ++dim) {
    const Sym inner = product(std::span(dims).subspan(dim + 1));
    const Sym reached = min(ceil_div(count, inner), dims[dim]);
    valid.push_back(dim == 0 ? max(reached, 0) : select(whole_rows, dims[dim], max(reached, 0)));
  }
  return valid;
}

/// Sets the extents of the group's dims in the result, which hold all the valid elements. Returns whether they hold no
/// others.
Sym derive_group(const Group& group, const Shape& dims, const Shape& source, const Shape& shape, Shape& valid) {
  const Shape from = pick(dims, group.from);
  const Shape to = pick(shape, group.to);
  const Shape had = pick(source, group.from);
  if (had == from) return 1;
  const Sym count = product(had);
  // Valid elements that have gaps between them take up whole rows.
  const Sym rows = had.front() * product(std::span(from).subspan(1));
  const Sym covered = select(logical_or(is_prefix(from, had), eq(count, 0)), count, rows);
  Shape corner = to.size() == 1 ? Shape{covered} : corner_of(to, covered);
  // The division in `corner_of` cannot be undone for a dynamic divisor, which may be zero.
  const bool exact = to.size() <= 1 || product(std::span(to).subspan(1)).constant().value_or(0) > 0;
  if (!exact || product(from) != product(to)) {
    const Sym whole = eq(count, product(from));
    for (std::size_t dim = 0; dim < to.size(); ++dim) corner[dim] = select(whole, to[dim], min(corner[dim], to[dim]));
  }
  for (std::size_t dim = 0; dim < to.size(); ++dim) valid[group.to[dim]] = corner[dim];
  const Sym fills_corner = logical_or(fills_rows(to, count), eq(product(corner), count));
  return logical_or(eq(count, product(from)), logical_and(is_prefix(from, had), fills_corner));
}

bool is_plain(const Group& group) { return group.from.size() == 1 && group.to.size() == 1; }

/// 1 if the dims that belong to no group of the result have their one element.
Sym ungrouped_present(const std::vector<Group>& groups, const Shape& source) {
  Shape rest = source;
  for (const Group& group : groups) {
    if (group.to.empty()) continue;
    for (const int dim : group.from) rest[dim] = 1;
  }
  // Beside a dim of size 0, larger dims can be left over too.
  return min(product(rest), 1);
}

void add_subexpressions(const Sym& value, std::set<Sym>& found) {
  if (!value.constant()) found.insert(value);
  for (const Sym& operand : value.operands()) add_subexpressions(operand, found);
}

/// The dims of `source`, spelled as in `shape` where an earlier check has shown the two spellings equal.
Shape in_terms_of(Builder& builder, Shape source, const Shape& shape) {
  std::set<Sym> terms;
  for (const Sym& dim : shape) add_subexpressions(dim, terms);
  for (Sym& dim : source) {
    if (dim.constant() || terms.contains(dim)) continue;
    const auto equal = std::ranges::find_if(terms, [&](const Sym& term) { return truth(builder, eq(dim, term)) == 1; });
    if (equal != terms.end()) dim = *equal;
  }
  return source;
}

Sym inferred_dim(const Shape& source, Shape others) {
  Shape factors;
  for (const Sym& dim : source) {
    const auto same = std::ranges::find(others, dim);
    if (same == others.end()) {
      factors.push_back(dim);
    } else {
      others.erase(same);
    }
  }
  return floor_div(product(factors), product(others));
}

Shape select_each(const Sym& condition, Shape if_true, const Shape& if_false) {
  for (std::size_t dim = 0; dim < if_true.size(); ++dim) if_true[dim] = select(condition, if_true[dim], if_false[dim]);
  return if_true;
}

/// One reshape of one input.
///
/// The input's valid extents are only symbols here, so the result is recorded as a view, with a branch that replaces it
/// for each case in which no view will do. `resolve_extents` removes the branches that the extents rule out.
class Reshape {
 public:
  Reshape(Builder& builder, const Variable& input, const Shape& shape)
      : builder_(builder),
        input_(input),
        dims_(builder.is_parameter(input.tensor) ? input.shape : in_terms_of(builder, input.shape, shape)),
        shape_(shape),
        groups_(groups_of(dims_, shape)),
        source_(extents(builder, input)),
        axes_(identity_index(shape.size())) {}

  /// Elements keep their places.
  Variable in_place(Gaps gaps) {
    Shape valid = shape_;
    Sym is_corner = 1;
    for (const Group& group : groups_) {
      is_corner = logical_and(is_corner, derive_group(group, dims_, source_, shape_, valid));
    }
    limit_to_present(valid);
    const std::vector<Sym> index = index_by_groups(groups_, dims_, shape_, axes_);
    is_corner = is_corner == 1 ? is_corner : logical_or(is_corner, eq(product(source_), 0));
    if (gaps == Gaps::Zeros && !shape_.empty()) {
      return view_unless({{logical_not(is_corner), [&] { return remap(builder_, padded(), shape_, index, valid); }}},
                         index, valid);
    }
    std::vector<Sym> values;
    const std::string had = describe(source_, values);
    const std::string wanted = describe(shape_, values);
    builder_.check(is_corner, ErrorKind::Shape,
                   cat("the valid part, ", had, ", would not be a corner after this operation reshapes it to ", wanted,
                       "; call pypto.fillpad first"),
                   values);
    return remap(builder_, input_, shape_, index, valid);
  }

  /// Where `packs` holds, the valid elements fill the stated corner in order. Otherwise they keep their places.
  Variable to_corner(const Shape& valid, const Sym& packs) {
    const Sym crosses = logical_and(packs, crosses_groups(valid));
    const Case across{crosses, [&] {
                        const Group all{.from = all_dims(source_), .to = all_dims(shape_)};
                        return remap(builder_, input_, shape_, index_by_groups({all}, source_, valid, axes_), valid);
                      }};
    if (std::ranges::all_of(groups_, is_plain)) {
      Shape common = valid;
      for (const Group& group : groups_) common[group.to[0]] = min(valid[group.to[0]], source_[group.from[0]]);
      limit_to_present(common);
      Variable view = remap(builder_, input_, shape_, index_by_groups(groups_, dims_, shape_, axes_), common);
      if (crosses == 0) return view;
      replace(view, across);
      return crop(builder_, view, shape_, extents(builder_, view));
    }
    const Shape rows = select_each(packs, valid, shape_);
    const std::vector<Sym> index = index_by_groups(groups_, select_each(packs, source_, dims_), rows, axes_);
    Sym is_inside = ungrouped_present(groups_, source_);
    Sym is_reached = 1;
    for (const Group& group : groups_) {
      const Sym count = product_of(source_, group.from);
      is_inside = logical_and(is_inside, select(packs, le(product_of(valid, group.to), count), covers(group, valid)));
      is_reached = logical_and(is_reached, lt(position_in(group, rows, axes_), count));
    }
    const Sym overhangs = logical_not(logical_or(logical_or(is_inside, crosses), eq(product(valid), 0)));
    const Case beyond{overhangs, [&] { return with_zeros(index, valid, logical_or(logical_not(packs), is_reached)); }};
    return view_unless({across, beyond}, index, valid);
  }

  /// Whether an in-place reshape packs: it does if that fills the stated corner exactly.
  [[nodiscard]] Sym fills(const Shape& valid) const {
    const Sym count = product(source_);
    return logical_and(eq(count, product(valid)), ne(count, product(input_.shape)));
  }

  /// Whether packing takes any element from its place.
  [[nodiscard]] Sym moves(const Shape& valid) const {
    Sym stays = logical_not(crosses_groups(valid));
    for (const Group& group : groups_) {
      stays = logical_and(stays, is_prefix(pick(dims_, group.from), pick(source_, group.from)));
      stays = logical_and(stays, is_prefix(pick(shape_, group.to), pick(valid, group.to)));
    }
    return logical_not(stays);
  }

 private:
  struct Case {
    Sym condition;
    std::function<Variable()> value;
  };

  static std::vector<int> all_dims(const Shape& shape) {
    std::vector<int> dims(shape.size());
    std::iota(dims.begin(), dims.end(), 0);
    return dims;
  }

  Variable view_unless(const std::vector<Case>& cases, const std::vector<Sym>& index, const Shape& valid) {
    Sym is_view = 1;
    for (const Case& each : cases) is_view = logical_and(is_view, logical_not(each.condition));
    if (is_view == 1) return remap(builder_, input_, shape_, index, valid);
    Shape viewed = valid;
    viewed.front() = viewed.front() * is_view;
    const Variable result = remap(builder_, input_, shape_, index, viewed);
    for (const Case& each : cases) replace(result, each);
    return crop(builder_, result, shape_, valid);
  }

  void replace(const Variable& view, const Case& by) {
    if (by.condition == 0) return;
    // A name for a large condition would hide it from `resolve_extents`, so this is not `open_branch`.
    Op branch{.code = OpCode::If, .attributes = Formula{by.condition}, .where = builder_.where()};
    builder_.state().scopes.open(std::move(branch), by.condition);
    builder_.emit({.code = OpCode::Assign, .inputs = {by.value().tensor}, .target = view.tensor});
    close_construct(builder_);
  }

  Variable padded() { return filled(builder_, input_, read_input(builder_, Sym(0))); }

  Variable with_zeros(std::vector<Sym> index, const Shape& valid, const Sym& is_reached) {
    for (std::size_t dim = 0; dim < index.size(); ++dim) index[dim] = min(index[dim], input_.shape[dim] - 1);
    const Variable found = remap(builder_, padded(), shape_, index, valid);
    const Variable mask = compute_with(builder_, OpCode::Ne, index_value(builder_, DType::I32, shape_, is_reached), 0);
    return choose(builder_, mask, found, constant(builder_, stored_dtype(builder_, found), shape_, 0));
  }

  /// Empties the result if the input has no element in a dim of size 1.
  void limit_to_present(Shape& valid) {
    const Sym present = ungrouped_present(groups_, source_);
    if (valid.empty()) {
      builder_.check(present, ErrorKind::Index, "this tensor has no valid element, so it cannot be reshaped to rank 0");
    } else {
      valid.front() = valid.front() * present;
    }
  }

  /// Whether the counts agree only as a whole, so that elements pass from one group to another.
  [[nodiscard]] Sym crosses_groups(const Shape& valid) const {
    const auto gain = [&](const Group& group) { return product_of(valid, group.to) - product_of(source_, group.from); };
    Sym trades = 0;
    for (const Group& a : groups_) {
      for (const Group& b : groups_) {
        if (&a != &b) trades = logical_or(trades, logical_and(lt(gain(a), 0), lt(0, gain(b))));
      }
    }
    const Sym count = product(valid);
    return logical_and(trades, logical_and(eq(product(source_), count), lt(0, count)));
  }

  /// Whether the group's valid elements are sure to include the places of the stated ones.
  [[nodiscard]] Sym covers(const Group& group, Shape valid) const {
    for (Sym& extent : valid) extent = extent - 1;
    const Shape from = pick(dims_, group.from);
    const Shape had = pick(source_, group.from);
    return logical_or(eq(product(had), product(from)),
                      logical_and(is_prefix(from, had), lt(position_in(group, shape_, valid), product(had))));
  }

  Builder& builder_;
  const Variable& input_;
  Shape dims_;
  const Shape& shape_;
  std::vector<Group> groups_;
  Shape source_;
  std::vector<Sym> axes_;
};

}  // namespace

Shape reshaped_dims(Builder& builder, const Shape& source, const Shape& shape) {
  Shape dims = resolve_all(builder, shape);
  if (std::ranges::count(dims, Sym(-1)) > 1) builder.fail(ErrorKind::Shape, "only one size of a reshape can be -1");
  const auto unknown = std::ranges::find(dims, Sym(-1)) - dims.begin();
  if (unknown < std::ssize(dims)) dims[unknown] = 1;
  dims = checked_shape(builder, dims);
  Shape shown = dims;
  if (unknown < std::ssize(dims)) {
    shown[unknown] = -1;
    dims[unknown] = max(inferred_dim(source, dims), 0);
  }
  require_of_shapes(builder, eq(product(source), product(dims)),
                    "cannot reshape {} to {}: the numbers of elements differ", source, shown);
  return dims;
}

std::vector<Sym> reshape_index(const Shape& source, const Shape& shape, const std::vector<Sym>& index) {
  return index_by_groups(groups_of(source, shape), source, shape, index);
}

Variable reshaped(Builder& builder, const Variable& input, const Shape& shape, Gaps gaps) {
  return Reshape(builder, input, shape).in_place(gaps);
}

Variable packed(Builder& builder, const Variable& input, const Shape& shape, const Shape& valid) {
  const Shape stated = stated_extents(builder, valid, shape);
  if (shape.empty()) return reshaped(builder, input, shape, Gaps::Zeros);
  return Reshape(builder, input, shape).to_corner(stated, 1);
}

Variable aliased(Builder& builder, const Variable& root, const Shape& shape, const Shape& valid) {
  const Shape stated = stated_extents(builder, valid, shape);
  if (shape.empty()) return reshaped(builder, root, shape, Gaps::Zeros);
  Reshape reshape(builder, root, shape);
  return reshape.to_corner(stated, reshape.fills(stated));
}

Sym alias_moves_elements(Builder& builder, const Variable& root, const Shape& shape, const Shape& valid) {
  const Shape stated = stated_extents(builder, valid, shape);
  const Reshape reshape(builder, root, shape);
  return logical_and(reshape.fills(stated), reshape.moves(stated));
}

Value reshape(Builder& builder, Value input, const Shape& shape, const std::optional<Shape>& valid) {
  const Variable source = read(builder, input);
  const Shape dims = reshaped_dims(builder, source.shape, shape);
  return add_view(builder,
                  valid ? packed(builder, source, dims, *valid) : reshaped(builder, source, dims, Gaps::Zeros));
}

Value reshape_corner(Builder& builder, Value input, const Shape& shape) {
  const Variable source = read(builder, input);
  return add_view(builder, reshaped(builder, source, reshaped_dims(builder, source.shape, shape), Gaps::Refused));
}

Value merge_dims(Builder& builder, Value input, const Shape& shape) {
  const Variable source = read(builder, input);
  const Shape dims = reshaped_dims(builder, source.shape, shape);
  const Shape valid = extents(builder, reshaped(builder, source, dims, Gaps::Refused));
  const Variable result = declare(builder, type_of(source), stored_dtype(builder, source), dims, false);
  const Access access{.index = reshape_index(dims, source.shape, identity_index(source.shape.size()))};
  builder.emit({.code = OpCode::Store,
                .inputs = {tracked(builder, source).tensor},
                .target = result.tensor,
                .attributes = access});
  return builder.add(crop(builder, result, dims, valid));
}

}  // namespace tw::ops
