#include "builder/ops/reshape.h"

#include <algorithm>
#include <set>

#include "builder/control.h"
#include "builder/ops/creation.h"
#include "builder/ops/layout.h"
#include "support/text.h"

namespace tw::ops {
namespace {

/// Neighbouring dims of the source that hold the same elements as neighbouring dims of the result.
struct Group {
  std::vector<int> from, to;
};

Shape pick(const Shape& values, const std::vector<int>& dims) {
  Shape picked;
  for (const int dim : dims) picked.push_back(values[dim]);
  return picked;
}

Sym product_of(const Shape& values, const std::vector<int>& dims) { return product(pick(values, dims)); }

/// Removes from one end of `rest` the fewest dims on each side whose products have the same form.
std::optional<Group> take_group(Group& rest, const Shape& source, const Shape& shape, bool from_front) {
  const auto end_of = [&](const std::vector<int>& dims, std::ptrdiff_t count) {
    return from_front ? std::vector(dims.begin(), dims.begin() + count) : std::vector(dims.end() - count, dims.end());
  };
  for (std::ptrdiff_t from = 1; from <= std::ssize(rest.from); ++from) {
    for (std::ptrdiff_t to = 1; to <= std::ssize(rest.to); ++to) {
      Group group{end_of(rest.from, from), end_of(rest.to, to)};
      if (product_of(source, group.from) != product_of(shape, group.to)) continue;
      std::erase_if(rest.from, [&](int dim) { return std::ranges::count(group.from, dim) > 0; });
      std::erase_if(rest.to, [&](int dim) { return std::ranges::count(group.to, dim) > 0; });
      return group;
    }
  }
  return std::nullopt;
}

/// Dims of size 1 are left out, except for pairs that lead both shapes.
std::vector<Group> groups_of(const Shape& source, const Shape& shape) {
  std::vector<Group> groups;
  int lead = 0;
  for (; lead < std::min(std::ssize(source), std::ssize(shape)) && source[lead] == shape[lead]; ++lead) {
    groups.push_back({{lead}, {lead}});
  }
  Group rest;
  for (int dim = lead; dim < std::ssize(source); ++dim) {
    if (source[dim] != 1) rest.from.push_back(dim);
  }
  for (int dim = lead; dim < std::ssize(shape); ++dim) {
    if (shape[dim] != 1) rest.to.push_back(dim);
  }
  for (const bool from_front : {true, false}) {
    while (auto group = take_group(rest, source, shape, from_front)) groups.push_back(*group);
  }
  if (!rest.from.empty() || !rest.to.empty()) groups.push_back(rest);
  return groups;
}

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

/// The corner of `dims` that holds the first `count` elements, if one does.
Shape corner_of(const Shape& dims, const Sym& count) {
  Shape valid;
  const Sym whole_rows = dims.empty() ? 1 : eq(floor_mod(count, product(std::span(dims).subspan(1))), 0);
  for (std::size_t dim = 0; dim < dims.size(); ++dim) {
    const Sym inner = product(std::span(dims).subspan(dim + 1));
    const Sym reached = min(ceil_div(count, inner), dims[dim]);
    valid.push_back(dim == 0 ? max(reached, 0) : select(whole_rows, dims[dim], max(reached, 0)));
  }
  return valid;
}

/// Sets the extents of the group's dims in the result, and returns whether they hold just the valid elements.
Sym derive_group(const Group& group, const Shape& dims, const Shape& source, const Shape& shape, Shape& valid) {
  const Shape from = pick(dims, group.from);
  const Shape to = pick(shape, group.to);
  const Shape had = pick(source, group.from);
  if (had == from) return 1;
  const Sym count = product(had);
  Shape corner = to.size() == 1 ? Shape{count} : corner_of(to, count);
  // The division in `corner_of` cannot be undone for a dynamic divisor, which may be zero.
  const bool exact = to.size() <= 1 || product(std::span(to).subspan(1)).constant().value_or(0) > 0;
  if (!exact || product(from) != product(to)) {
    const Sym whole = eq(count, product(from));
    for (std::size_t dim = 0; dim < to.size(); ++dim) corner[dim] = select(whole, to[dim], min(corner[dim], to[dim]));
  }
  for (std::size_t dim = 0; dim < to.size(); ++dim) valid[group.to[dim]] = corner[dim];
  if (from.size() == 1 && to.size() == 1) return 1;
  return logical_or(eq(count, product(from)), logical_and(is_prefix(from, had), eq(product(corner), count)));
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
  std::vector<Sym> result(source.size());
  for (const Group& group : groups_of(source, shape)) {
    Sym linear = 0;
    for (const int dim : group.to) linear = linear * shape[dim] + index[dim];
    for (std::size_t at = group.from.size(); at-- > 0;) {
      const int dim = group.from[at];
      result[dim] = at == 0 ? linear : floor_mod(linear, source[dim]);
      linear = floor_div(linear, source[dim]);
    }
  }
  return result;
}

Variable reshaped(Builder& builder, const Variable& input, const Shape& shape, const std::optional<Shape>& stated) {
  const Shape dims = builder.is_parameter(input.tensor) ? input.shape : in_terms_of(builder, input.shape, shape);
  const std::vector<Group> groups = groups_of(dims, shape);
  const std::vector<Sym> index = reshape_index(dims, shape, identity_index(shape.size()));
  Shape valid = stated ? stated_extents(builder, *stated, shape) : shape;
  if (stated && !std::ranges::all_of(groups, is_plain)) {
    return remap(builder, filled(builder, input, read_input(builder, Sym(0))), shape, index, valid);
  }
  const Shape source = extents(builder, input);
  Shape derived = shape;
  Sym is_corner = 1;
  for (const Group& group : groups) {
    is_corner = logical_and(is_corner, derive_group(group, dims, source, shape, derived));
  }
  const Sym present = ungrouped_present(groups, source);
  if (shape.empty()) {
    builder.check(present, ErrorKind::Index, "this tensor has no valid element, so it cannot be reshaped to rank 0");
  } else {
    derived[0] = derived[0] * present;
  }
  if (is_corner != 1) {
    std::vector<Sym> values;
    const std::string had = describe(source, values);
    builder.check(logical_or(is_corner, eq(product(source), 0)), ErrorKind::Shape,
                  cat("the valid part, ", had, ", would not be a corner after this reshape to ",
                      describe(shape, values), "; state valid_shape, or call pypto.fillpad first"),
                  values);
  }
  for (std::size_t dim = 0; dim < shape.size(); ++dim)
    valid[dim] = stated ? min(valid[dim], derived[dim]) : derived[dim];
  return remap(builder, input, shape, index, valid);
}

Value reshape(Builder& builder, Value input, const Shape& shape, const std::optional<Shape>& valid) {
  const Variable source = read(builder, input);
  return add_view(builder, reshaped(builder, source, reshaped_dims(builder, source.shape, shape), valid));
}

Value merge_dims(Builder& builder, Value input, const Shape& shape) {
  const Variable source = read(builder, input);
  const Shape dims = reshaped_dims(builder, source.shape, shape);
  const Shape valid = extents(builder, reshaped(builder, source, dims, std::nullopt));
  const Variable result = declare(builder, type_of(source), stored_dtype(builder, source), dims, false);
  const Access access{.index = reshape_index(dims, source.shape, identity_index(source.shape.size()))};
  builder.emit({.code = OpCode::Store, .inputs = {source.tensor}, .target = result.tensor, .attributes = access});
  return builder.add(crop(builder, result, dims, valid));
}

}  // namespace tw::ops
