#include "passes/tensor/resolve_extents.h"

#include <algorithm>
#include <map>
#include <set>
#include <utility>

#include "ir/walk.h"
#include "passes/common/editing.h"

namespace tw {
namespace {

using TensorDim = std::pair<TensorId, std::size_t>;

/// One attempt, which assumes that loops and branches leave every extent outside `varying` as they found it. Those
/// that turn out to change are added to `varying` for the next attempt.
class ExtentResolver {
 public:
  ExtentResolver(Program& program, std::set<TensorDim>& varying)
      : program_(program),
        rebinder_(program),
        varying_(varying),
        is_memory_(written_tensors(program)),
        extents_(program.tensors.size()) {
    for (const Parameter& parameter : program.parameters) {
      if (parameter.kind == Parameter::Kind::Integer) continue;
      is_memory_[number(parameter.tensor)] = true;
      extents_[number(parameter.tensor)] = program[parameter.tensor].shape;
    }
    walk(program.body, [&](const Op& op) {
      if (op.code == OpCode::Store && op.as<Access>().combiner != Combiner::None) combined_.insert(op.target);
    });
  }

  /// Says of each branch, in program order, whether it turned out to do nothing.
  std::vector<bool> run() {
    program_.body = resolve(std::move(program_.body), {});
    return std::move(is_idle_);
  }

 private:
  /// Above this size an extent gets a name, so that chains of views stay linear.
  static constexpr std::int64_t kLargestExtent = 80;

  /// `changing` are the tensors whose extents must be read afresh on entry.
  Region resolve(Region region, const std::set<TensorId>& changing) {
    Region resolved;
    Region* const outer = std::exchange(out_, &resolved);
    const Substitution outer_equalities = equalities_;
    reload(changing);
    for (Op& op : region) resolve(std::move(op));
    equalities_ = outer_equalities;
    out_ = outer;
    return resolved;
  }

  void resolve(Op op) {
    where_ = op.where;
    hints_ = op.hints;
    rebinder_.apply(op);
    rewrite_expressions(op, [&](const Sym& value) { return substitute(value, equalities_); });
    switch (op.code) {
      case OpCode::Observe: return;
      case OpCode::If: is_idle_.push_back(op.as<Formula>().value == 0 && op.regions.back().empty()); [[fallthrough]];
      case OpCode::For: resolve_construct(std::move(op)); return;
      case OpCode::ValidShape: {
        const Shape valid = extents(op.inputs[0]);
        for (std::size_t dim = 0; dim < valid.size(); ++dim)
          rebinder_.replace(op.as<Binding>().symbols[dim], valid[dim]);
        return;
      }
      case OpCode::Assign: {
        const Shape valid = extents(op.inputs[0]);
        assign(op.target, use(op.inputs[0], valid), valid);
        return;
      }
      case OpCode::Declare: resolve_declaration(std::move(op)); return;
      case OpCode::Check: learn(op.as<Assertion>().condition); break;
      case OpCode::Store:
      case OpCode::Backpropagate:
      case OpCode::CheckEach: crop(op.inputs); break;
      default: break;
    }
    if (op.result == TensorId::None) {
      out_->push_back(std::move(op));
    } else {
      resolve_value(std::move(op));
    }
  }

  void resolve_declaration(Op op) {
    const Tensor tensor = program_[op.result];
    const TensorId memory = op.result;
    const bool zeroed = std::exchange(op.as<Storage>().zeroed, false) || combined_.contains(memory);
    is_memory_[number(memory)] = true;
    out_->push_back(std::move(op));
    declare_slots(memory);
    if (!zeroed) {
      set_extents(memory, tensor.shape);
      return;
    }
    clear(memory);
  }

  void clear(TensorId memory) {
    const Tensor tensor = program_[memory];
    const Op zeros{.code = OpCode::Constant, .attributes = Literal{}, .where = where_};
    assign(memory, append(program_, *out_, zeros, tensor.dtype, tensor.shape), tensor.shape);
  }

  void resolve_value(Op op) {
    const TensorId result = op.result;
    Shape valid = resolve_inputs(op);
    for (Sym& extent : valid) {
      if (extent.size() > kLargestExtent) extent = name_value(*out_, "extent", extent, where_);
    }
    if (op.code == OpCode::Remap) op.as<Mapping>().valid = valid;
    if (op.code == OpCode::Remap && is_memory_[number(op.inputs[0])]) {
      op.code = OpCode::Load;
      op.attributes = Access{.index = op.as<Mapping>().index};
    }
    if (!is_memory_[number(result)]) {
      program_[result].shape = extents_[number(result)] = valid;
      out_->push_back(std::move(op));
      return;
    }
    const TensorId first_value = append(program_, *out_, std::move(op), program_[result].dtype, valid);
    program_[first_value].name = program_[result].name;
    out_->push_back({.code = OpCode::Declare, .result = result, .attributes = Storage{}, .where = where_});
    declare_slots(result);
    if (combined_.contains(result)) clear(result);
    assign(result, first_value, valid);
  }

  /// Cuts the inputs to the part that the op reads, and returns the valid extents of its result.
  Shape resolve_inputs(Op& op) {
    switch (op.code) {
      case OpCode::Constant:
      case OpCode::IndexValue: return with_equalities(program_[op.result].shape);
      case OpCode::Remap: return op.as<Mapping>().valid;
      case OpCode::Matmul: return resolve_matmul(op);
      case OpCode::PackedMatmul: return resolve_packed_matmul(op);
      case OpCode::Gather: return resolve_gather(op);
      default: break;
    }
    Shape valid = crop(op.inputs);
    if (op.code == OpCode::Reduce) {
      for (const int axis : op.as<Reduction>().axes) valid[axis] = 1;
    } else if (op.code == OpCode::Sort) {
      const int axis = op.as<Along>().axis;
      valid[axis] = min(valid[axis], program_[op.result].shape[axis]);
    }
    return valid;
  }

  Shape resolve_matmul(Op& op) {
    Shape left = extents(op.inputs[0]);
    Shape right = extents(op.inputs[1]);
    const std::size_t rows = left.size() - 2;
    for (std::size_t dim = 0; dim < rows; ++dim) left[dim] = right[dim] = min(left[dim], right[dim]);
    left.back() = right[rows] = min(left.back(), right[rows]);
    op.inputs = {use(op.inputs[0], left), use(op.inputs[1], right)};
    left.back() = right.back();
    return left;
  }

  Shape resolve_packed_matmul(Op& op) {
    const Shape valid{extents(op.inputs[0])[0], Packing::kPanel * extents(op.inputs[1])[0]};
    for (TensorId& input : op.inputs) input = use(input, extents(input));
    return valid;
  }

  Shape resolve_gather(Op& op) {
    op.inputs[0] = use(op.inputs[0], extents(op.inputs[0]));
    return crop(std::span(op.inputs).subspan(1));
  }

  Shape crop(std::span<TensorId> inputs) {
    Shape common = extents(inputs[0]);
    for (const TensorId input : inputs.subspan(1)) {
      std::ranges::transform(common, extents(input), common.begin(), min);
    }
    for (TensorId& input : inputs) input = use(input, common);
    return common;
  }

  /// A value holding the tensor's leading corner.
  TensorId use(TensorId tensor, const Shape& corner) {
    const bool loads = is_memory_[number(tensor)];
    if (!loads && with_equalities(program_[tensor].shape) == corner) return tensor;
    Op op{.code = loads ? OpCode::Load : OpCode::Remap, .inputs = {tensor}, .where = where_, .hints = hints_};
    const std::vector<Sym> index = identity_index(corner.size());
    op.attributes = loads ? Attributes(Access{.index = index}) : Attributes(Mapping{index, corner});
    return append(program_, *out_, std::move(op), program_[tensor].dtype, corner);
  }

  void resolve_construct(Op op) {
    std::set<TensorId> assigned;
    for (const Region& region : op.regions) {
      walk(region, [&](const Op& inner) {
        if (inner.code == OpCode::Assign) assigned.insert(inner.target);
      });
      walk(region, [&](const Op& inner) { assigned.erase(inner.result); });
    }
    std::map<TensorId, Shape> before;
    for (const TensorId tensor : assigned) before[tensor] = extents_[number(tensor)];
    // For each tensor, its extents on each of the two ways through: both branches, or a loop's body and no trips.
    std::map<TensorId, std::vector<Shape>> outcomes;
    std::set<SymbolId> inner_symbols;
    for (Region& region : op.regions) {
      region = resolve(std::move(region), op.code == OpCode::For ? assigned : std::set<TensorId>());
      for (const Op& inner : region) {
        for (const Sym& symbol : defined_symbols(inner)) inner_symbols.insert(symbol.id());
      }
      for (const auto& [tensor, valid] : before) {
        outcomes[tensor].push_back(extents(tensor));
        if (op.code == OpCode::For) outcomes[tensor].push_back(with_equalities(valid));
        extents_[number(tensor)] = valid;
      }
    }
    for (const auto& [tensor, ways] : outcomes) {
      extents_[number(tensor)] = ways[0];
      for (std::size_t dim = 0; dim < ways[0].size(); ++dim) {
        bool varies = ways[0][dim] != ways[1][dim];
        for_each_symbol(ways[0][dim], [&](const Sym& symbol) { varies |= inner_symbols.contains(symbol.id()); });
        if (!varies) continue;
        varying_.insert({tensor, dim});
        extents_[number(tensor)][dim] = before[tensor][dim];
      }
    }
    where_ = op.where;
    out_->push_back(std::move(op));
    reload(assigned);
  }

  void assign(TensorId memory, TensorId value, const Shape& valid) {
    out_->push_back(make_store(memory, value, identity_index(valid.size()), where_));
    out_->back().hints = hints_;
    set_extents(memory, valid);
  }

  void declare_slots(TensorId memory) {
    for (std::size_t dim = 0; dim < program_[memory].shape.size(); ++dim) {
      if (varying_.contains({memory, dim})) slots_[{memory, dim}] = declare(program_, *out_, DType::I64, {}, where_);
    }
  }

  void set_extents(TensorId memory, const Shape& valid) {
    extents_[number(memory)] = valid;
    for (std::size_t dim = 0; dim < valid.size(); ++dim) {
      const auto slot = slots_.find({memory, dim});
      if (slot == slots_.end()) continue;
      const Op extent{.code = OpCode::IndexValue, .attributes = Formula{valid[dim]}, .where = where_};
      const TensorId value = append(program_, *out_, extent, DType::I64);
      out_->push_back(make_store(slot->second, value, {}, where_));
    }
  }

  void reload(const std::set<TensorId>& tensors) {
    for (const TensorId tensor : tensors) {
      for (std::size_t dim = 0; dim < program_[tensor].shape.size(); ++dim) {
        const auto slot = slots_.find({tensor, dim});
        if (slot == slots_.end()) continue;
        const Sym extent = extents_[number(tensor)][dim] = Sym::symbol("valid", 0, program_[tensor].shape[dim]);
        out_->push_back({.code = OpCode::ReadScalar,
                         .inputs = {slot->second},
                         .attributes = Binding{{extent}, {}},
                         .where = where_});
      }
    }
  }

  /// After a check that two dims are equal, one stands for both, so that blocks over them have one domain.
  void learn(const Sym& condition) {
    if (condition.kind() != Sym::Kind::IsZero) return;
    const Sym& difference = condition.operands()[0];
    const Sym newest = difference.is_symbol() ? difference : difference.operands().back();
    const Sym other = newest - difference;
    if (!newest.is_symbol() || !(other.is_symbol() || other.constant()) || !provably_le(0, other)) return;
    for (auto& [id, value] : equalities_) value = substitute(value, {{newest.id(), other}});
    equalities_[newest.id()] = other;
  }

  [[nodiscard]] Shape with_equalities(Shape shape) const {
    for (Sym& dim : shape) dim = substitute(dim, equalities_);
    return shape;
  }
  [[nodiscard]] Shape extents(TensorId tensor) const { return with_equalities(extents_[number(tensor)]); }

  Program& program_;
  Rebinder rebinder_;
  std::set<TensorDim>& varying_;
  std::vector<bool> is_memory_;
  std::set<TensorId> combined_;  ///< A store that adds to these may read them outside their valid extents.
  std::vector<Shape> extents_;
  std::map<TensorDim, TensorId> slots_;
  std::vector<bool> is_idle_;
  Substitution equalities_;
  Region* out_ = nullptr;
  Location where_;
  std::shared_ptr<const TileHints> hints_;  ///< Of the op being resolved, for those that do its work.
};

void drop_branches(Program& program, const std::vector<bool>& is_idle) {
  std::set<const Op*> idle;
  std::size_t position = 0;
  walk(program.body, [&](const Op& op) {
    if (op.code == OpCode::If && is_idle[position++]) idle.insert(&op);
  });
  const auto drop = [&](const auto& self, Region& region) -> void {
    Region kept;
    for (Op& op : region) {
      if (idle.contains(&op)) continue;
      for (Region& inner : op.regions) self(self, inner);
      kept.push_back(std::move(op));
    }
    region = std::move(kept);
  };
  drop(drop, program.body);
}

}  // namespace

void resolve_extents(Program& program) {
  std::set<TensorDim> varying;
  for (;;) {
    const std::size_t assumed = varying.size();
    Program attempt = program;
    const std::vector<bool> is_idle = ExtentResolver(attempt, varying).run();
    if (varying.size() > assumed) continue;
    // What only such a branch writes can stay a value, and what only it changes no longer varies.
    if (std::ranges::count(is_idle, true) > 0) {
      drop_branches(program, is_idle);
      varying.clear();
      continue;
    }
    program = std::move(attempt);
    program.stage = Stage::Tensor;
    return;
  }
}

}  // namespace tw
