#include "builder/shrinking.h"

#include <algorithm>
#include <set>
#include <unordered_map>

#include "builder/whole_dims.h"
#include "ir/walk.h"

namespace tw {
namespace {

/// What a valid extent or a symbol depends on.
struct Origin {
  int loop_depth = 0;            ///< Of the innermost loop in which it varies.
  std::set<TensorId> variables;  ///< The assigned tensors whose extents limit it.

  void add(const Origin& other) {
    loop_depth = std::max(loop_depth, other.loop_depth);
    variables.insert(other.variables.begin(), other.variables.end());
  }
};

class ShrinkFinder {
 public:
  explicit ShrinkFinder(const Program& program) : program_(program) {
    walk(program.body, [&](const Op& op) {
      if (op.code == OpCode::Assign) assigned_.insert(op.target);
    });
    visit(program.body, 0);
  }

  std::vector<Location> lines;

 private:
  std::vector<Origin>& extents(TensorId tensor) {
    return extents_.try_emplace(tensor, program_[tensor].shape.size()).first->second;
  }

  void visit(const Region& region, int depth) {
    for (const Op& op : region) {
      const int inner_depth = depth + (op.code == OpCode::For ? 1 : 0);
      define_symbols(op, inner_depth);
      if (op.result != TensorId::None) define_result(op, depth);
      if (op.code == OpCode::Assign) assign(op, depth);
      for (const Region& inner : op.regions) visit(inner, inner_depth);
    }
  }

  Origin origin_of(const Sym& value) {
    Origin origin;
    for_each_symbol(value, [&](const Sym& symbol) { origin.add(symbols_[symbol.id()]); });
    return origin;
  }

  void define_symbols(const Op& op, int depth) {
    const std::vector<Sym> symbols = defined_symbols(op);
    for (std::size_t position = 0; position < symbols.size(); ++position) {
      Origin origin{.loop_depth = depth};
      if (op.code == OpCode::ValidShape) origin = extents(op.inputs[0])[position];
      if (op.code == OpCode::Let) origin = origin_of(op.as<Binding>().values[0]);
      symbols_[symbols[position].id()] = std::move(origin);
    }
  }

  void define_result(const Op& op, int depth) {
    std::vector<Origin>& result = extents(op.result);
    for (std::size_t dim = 0; dim < result.size(); ++dim) {
      if (op.code == OpCode::Remap) {
        result[dim] = origin_of(op.as<Mapping>().valid[dim]);
      } else {
        for (std::size_t input = 0; input < op.inputs.size(); ++input) {
          if (keeps_extent(op, input, dim, result.size())) result[dim].add(extents(op.inputs[input]).at(dim));
        }
      }
      if (assigned_.contains(op.result)) limit_by_itself(result[dim], op.result);
    }
    depths_[op.result] = depth;
  }

  /// Only the latest few matter to a loop, and keeping all would make long chains quadratic.
  static void limit_by_itself(Origin& origin, TensorId variable) {
    constexpr std::size_t kMostVariables = 16;
    while (origin.variables.size() >= kMostVariables) origin.variables.erase(origin.variables.begin());
    origin.variables.insert(variable);
  }

  void assign(const Op& op, int depth) {
    const std::vector<Origin> value = extents(op.inputs[0]);
    const int own_depth = depths_[op.target];
    bool shrinks = false;
    for (std::size_t dim = 0; dim < value.size(); ++dim) {
      shrinks |= depth > own_depth && value[dim].loop_depth > own_depth && value[dim].variables.contains(op.target);
      Origin& origin = extents(op.target)[dim];
      origin.add({.loop_depth = std::min(value[dim].loop_depth, own_depth), .variables = value[dim].variables});
      limit_by_itself(origin, op.target);
    }
    if (shrinks && std::ranges::find(lines, op.where) == lines.end()) lines.push_back(op.where);
  }

  const Program& program_;
  std::set<TensorId> assigned_;
  std::unordered_map<TensorId, std::vector<Origin>> extents_;
  std::unordered_map<TensorId, int> depths_;
  std::unordered_map<SymbolId, Origin> symbols_;
};

}  // namespace

std::vector<Location> find_shrinking_variables(const Program& program) { return ShrinkFinder(program).lines; }

}  // namespace tw
