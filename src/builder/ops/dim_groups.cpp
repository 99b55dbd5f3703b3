#include "builder/ops/dim_groups.h"

#include <algorithm>
#include <optional>

namespace tw::ops {
namespace {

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

}  // namespace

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

Shape pick(const Shape& values, const std::vector<int>& dims) {
  Shape picked;
  for (const int dim : dims) picked.push_back(values[dim]);
  return picked;
}

Sym product_of(const Shape& values, const std::vector<int>& dims) { return product(pick(values, dims)); }

Sym position_in(const Group& group, const Shape& dims, const std::vector<Sym>& index) {
  Sym linear = 0;
  for (const int dim : group.to) linear = linear * dims[dim] + index[dim];
  return linear;
}

std::vector<Sym> index_by_groups(const std::vector<Group>& groups, const Shape& source, const Shape& shape,
                                 const std::vector<Sym>& index) {
  std::vector<Sym> result(source.size());
  for (const Group& group : groups) {
    Sym linear = position_in(group, shape, index);
    for (std::size_t at = group.from.size(); at-- > 0;) {
      const int dim = group.from[at];
      result[dim] = at == 0 ? linear : floor_mod(linear, source[dim]);
      linear = floor_div(linear, source[dim]);
    }
  }
  return result;
}

}  // namespace tw::ops
