#include "ir/walk.h"

#include <type_traits>

namespace tw {
namespace {

template <class Kind, class Visit>
void visit_expressions(Kind& attributes, const Visit& visit) {
  using Plain = std::remove_const_t<Kind>;
  const auto visit_all = [&](auto& values) {
    for (auto& value : values) visit(value);
  };
  if constexpr (std::is_same_v<Plain, Formula>) {
    visit(attributes.value);
  } else if constexpr (std::is_same_v<Plain, Storage>) {
    if (attributes.workspace_bytes) visit(*attributes.workspace_bytes);
  } else if constexpr (std::is_same_v<Plain, Mapping>) {
    visit_all(attributes.index);
    visit_all(attributes.valid);
  } else if constexpr (std::is_same_v<Plain, Access>) {
    visit_all(attributes.index);
    visit(attributes.count);
    visit(attributes.adds);
  } else if constexpr (std::is_same_v<Plain, Binding> || std::is_same_v<Plain, Probe>) {
    visit_all(attributes.values);
  } else if constexpr (std::is_same_v<Plain, Assertion>) {
    visit(attributes.condition);
    visit_all(attributes.values);
  } else if constexpr (std::is_same_v<Plain, Loop>) {
    visit(attributes.trips);
    visit(attributes.work);
    visit(attributes.inner_trips);
  } else if constexpr (std::is_same_v<Plain, Domain>) {
    visit_all(attributes.extents);
  }
}

}  // namespace

void walk(const Region& region, const std::function<void(const Op&)>& visit) {
  for (const Op& op : region) {
    visit(op);
    for (const Region& inner : op.regions) walk(inner, visit);
  }
}

void walk_mutable(Region& region, const std::function<void(Op&)>& visit) {
  for (Op& op : region) {
    visit(op);
    for (Region& inner : op.regions) walk_mutable(inner, visit);
  }
}

void for_each_expression(const Op& op, const std::function<void(const Sym&)>& visit) {
  std::visit([&](const auto& attributes) { visit_expressions(attributes, visit); }, op.attributes);
}

void rewrite_expressions(Op& op, const std::function<Sym(const Sym&)>& rewrite) {
  const auto replace = [&](Sym& value) { value = rewrite(value); };
  std::visit([&](auto& attributes) { visit_expressions(attributes, replace); }, op.attributes);
}

std::vector<Sym> defined_symbols(const Op& op) {
  if (const auto* binding = std::get_if<Binding>(&op.attributes)) return binding->symbols;
  if (const auto* loop = std::get_if<Loop>(&op.attributes)) return {loop->index};
  return {};
}

std::vector<TensorId> defined_tensors(const Op& op) {
  if (op.result != TensorId::None) return {op.result};
  std::vector<TensorId> defined = op.arguments;
  defined.insert(defined.end(), op.results.begin(), op.results.end());
  return defined;
}

std::vector<bool> written_tensors(const Program& program) {
  std::vector<bool> written(program.tensors.size());
  walk(program.body, [&](const Op& op) {
    if (op.target != TensorId::None) written[static_cast<std::size_t>(op.target)] = true;
  });
  return written;
}

}  // namespace tw
