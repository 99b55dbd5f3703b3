#include "builder/ops/index_maps.h"

#include <algorithm>
#include <unordered_map>

#include "builder/state.h"
#include "support/text.h"

namespace tw::ops {
namespace {

using Order = std::vector<int>;

/// Resolving the whole formula might give it a name, which cannot stand for what mentions an axis.
Sym with_resolved_symbols(Builder& builder, const Sym& formula) {
  Substitution resolved;
  for_each_symbol(formula, [&](const Sym& symbol) {
    if (!symbol.is_axis()) resolved[symbol.id()] = builder.resolve(symbol);
  });
  return substitute(formula, resolved);
}

class Orders {
 public:
  Orders(const Program& program, const Scope& innermost) : program_(program) { follow(innermost); }

  [[nodiscard]] Order of(TensorId tensor) const {
    if (const auto found = known_.find(tensor); found != known_.end()) return found->second;
    Order row_major;
    for (int dim = 0; dim < std::ssize(program_[tensor].shape); ++dim) {
      if (program_[tensor].shape[dim] != 1) row_major.push_back(dim);
    }
    return row_major;
  }

 private:
  void follow(const Scope& scope) {
    if (scope.parent != nullptr) follow(*scope.parent);
    for (const Op& op : scope.ops) {
      if (op.code == OpCode::Remap) {
        known_[op.result] = of_view(op);
      } else if (op.code == OpCode::Constant || op.code == OpCode::IndexValue) {
        known_[op.result] = {};
      } else if (op.code == OpCode::Detach) {
        known_[op.result] = of(op.inputs[0]);
      } else if (info(op.code).group == OpGroup::Elementwise) {
        known_[op.result] = of(std::ranges::max(op.inputs, {}, [&](TensorId input) { return of(input).size(); }));
      }
    }
  }

  [[nodiscard]] Order of_view(const Op& op) const {
    const Shape& shape = program_[op.result].shape;
    Order order;
    for (const int source : of(op.inputs[0])) {
      for (int dim = 0; dim < std::ssize(shape); ++dim) {
        if (shape[dim] == 1 || !mentions(op.as<Mapping>().index[source], Sym::axis(dim))) continue;
        std::erase(order, dim);
        order.push_back(dim);
      }
    }
    return order;
  }

  const Program& program_;
  std::unordered_map<TensorId, Order> known_;
};

}  // namespace

Value reindex(Builder& builder, Value input, const Shape& shape, const std::vector<Sym>& index) {
  const Variable source = read(builder, input);
  if (index.size() != source.shape.size()) internal_error("an index map needs one entry for each dim of its input");
  const Shape dims = checked_shape(builder, shape);
  const Shape available = extents(builder, source);
  Shape valid = dims;
  std::vector<Sym> resolved;
  for (std::size_t dim = 0; dim < index.size(); ++dim) {
    const Sym& position = resolved.emplace_back(with_resolved_symbols(builder, index[dim]));
    if (position.is_axis() && dims.at(position.id()) == source.shape[dim]) {
      valid[position.id()] = available[dim];
      continue;
    }
    builder.check(eq(available[dim], source.shape[dim]), ErrorKind::Shape,
                  "only {} of the {} elements along a dim are valid, but this operation needs them all; call "
                  "pypto.fillpad first",
                  {available[dim], source.shape[dim]});
  }
  return builder.add(remap(builder, source, dims, resolved, valid));
}

Value tabulate(Builder& builder, const Shape& shape, const Sym& formula, DType dtype) {
  const Shape dims = checked_shape(builder, shape);
  return builder.add(index_value(builder, dtype, dims, with_resolved_symbols(builder, formula)));
}

std::vector<int> memory_order(Builder& builder, Value input) {
  const Variable source = read(builder, input);
  return Orders(builder.program(), builder.state().scopes.current()).of(source.tensor);
}

}  // namespace tw::ops
