#include "autodiff/ragged_carries.h"

#include <algorithm>
#include <map>
#include <set>
#include <utility>

#include "autodiff/emitter.h"
#include "autodiff/index_maps.h"
#include "ir/walk.h"
#include "passes/analysis/addressing.h"
#include "passes/analysis/loop_scope.h"

namespace tw::autodiff {
namespace {

using enum OpCode;

class Narrower {
 public:
  explicit Narrower(Program& program) : program_(program) {}

  void visit(Region& region) {
    Region out;
    for (Op& op : region) {
      if (op.code == IndexValue && program_[op.result].dtype == DType::I64)
        formulas_[op.result] = op.as<Formula>().value;
      for (Region& inner : op.regions) visit(inner);
      Region after;
      if (op.code == For && !op.results.empty()) {
        Emitter before(program_, out, op.where);
        fix_extents(op, after);
        for (std::size_t position = 0; position < op.results.size(); ++position)
          carry_corner(op, position, before, after);
      }
      out.push_back(std::move(op));
      std::ranges::move(after, std::back_inserter(out));
    }
    region = std::move(out);
    fold_reads(region);
  }

 private:
  struct Extent {
    std::size_t position;
    Sym symbol;
    Sym first;   ///< In the first iteration.
    Sym next;    ///< In terms of the symbols.
    Sym steady;  ///< In all the others.
  };

  [[nodiscard]] std::vector<Extent> carried_integers(const Op& loop) const {
    std::vector<Extent> found;
    for (const Op& op : loop.regions[0]) {
      if (op.code != ReadScalar || !op.as<Binding>().values.empty()) continue;
      const auto position =
          static_cast<std::size_t>(std::ranges::find(loop.arguments, op.inputs[0]) - loop.arguments.begin());
      if (position == loop.arguments.size()) continue;
      const auto first = formulas_.find(loop.inputs[position]);
      const auto next = formulas_.find(loop.regions[0].back().inputs[position]);
      if (first == formulas_.end() || next == formulas_.end()) continue;
      found.push_back({position, op.as<Binding>().symbols[0], first->second, next->second});
    }
    return found;
  }

  static Substitution values_of(const std::vector<Extent>& extents, Sym Extent::* value) {
    Substitution values;
    for (const Extent& extent : extents) values[extent.symbol.id()] = extent.*value;
    return values;
  }

  /// Those that the first iteration changes for good.
  [[nodiscard]] std::vector<Extent> settling_integers(const Op& loop) const {
    const LoopScope scope(loop);
    std::vector<Extent> extents = carried_integers(loop);
    for (;;) {
      const Substitution first = values_of(extents, &Extent::first);
      for (Extent& extent : extents) extent.steady = substitute(extent.next, first);
      const Substitution steady = values_of(extents, &Extent::steady);
      const auto moves_on = [&](const Extent& extent) {
        return !scope.is_invariant(extent.steady) || substitute(extent.next, steady) != extent.steady;
      };
      if (std::erase_if(extents, moves_on) == 0) return extents;
    }
  }

  void fix_extents(Op& loop, Region& after) {
    const std::vector<Extent> extents = settling_integers(loop);
    const Substitution first = values_of(extents, &Extent::first);
    const Substitution steady = values_of(extents, &Extent::steady);
    bool is_alike = !extents.empty();
    const auto compare = [&](const Sym& value) {
      is_alike = is_alike && substitute(value, first) == substitute(value, steady);
    };
    walk(loop.regions[0], [&](const Op& op) {
      for_each_expression(op, compare);
      for (const TensorId defined : defined_tensors(op)) std::ranges::for_each(program_[defined].shape, compare);
    });
    if (!is_alike) return;
    Rebinder rebinder(program_);
    rebinder.symbols() = steady;
    std::erase_if(loop.regions[0], [&](const Op& op) {
      return op.code == ReadScalar && steady.contains(op.as<Binding>().symbols[0].id());
    });
    rebind_all(rebinder, loop.regions[0]);
    for (const Extent& extent : extents) {
      const TensorId result = std::exchange(loop.results[extent.position], program_.add({DType::I64}));
      formulas_[result] = select(lt(0, loop.as<Loop>().trips), extent.steady, extent.first);
      after.push_back(
          {.code = IndexValue, .result = result, .attributes = Formula{formulas_[result]}, .where = loop.where});
      settled_.insert(result);
    }
  }

  void fold_reads(Region& region) {
    Rebinder rebinder(program_);
    std::map<TensorId, Sym> known;
    for (const Op& op : region) {
      if (settled_.contains(op.result)) known[op.result] = op.as<Formula>().value;
    }
    std::erase_if(region, [&](const Op& op) {
      if (op.code != ReadScalar || !known.contains(op.inputs[0])) return false;
      rebinder.replace(op.as<Binding>().symbols[0], substitute(known.at(op.inputs[0]), rebinder.symbols()));
      return true;
    });
    if (rebinder.symbols().empty()) return;
    rebind_all(rebinder, region);
    walk(region, [&](const Op& op) {
      if (formulas_.contains(op.result)) formulas_[op.result] = op.as<Formula>().value;
    });
  }

  void carry_corner(Op& loop, std::size_t position, Emitter& before, Region& after) {
    Region& body = loop.regions[0];
    const TensorId argument = loop.arguments[position];
    const TensorId yielded = body.back().inputs[position];
    const auto insert = std::ranges::find(body, yielded, &Op::result);
    if (insert == body.end() || insert->code != Insert || insert->inputs.size() != 2 || insert->inputs[1] != argument)
      return;
    const TensorId value = insert->inputs[0];
    const Shape corner = program_[value].shape;
    const LoopScope scope(loop);
    bool fits = insert->as<Access>().combiner == Combiner::None &&
                is_leading_corner(insert->as<Access>().index, corner) &&
                program_[value].dtype == program_[argument].dtype &&
                std::ranges::all_of(corner, [&](const Sym& size) { return scope.is_invariant(size); });
    int uses = 0;
    walk(body, [&](const Op& op) {
      uses += static_cast<int>(std::ranges::count(op.inputs, yielded));
      if (&op != &*insert && std::ranges::count(op.inputs, argument) > 0) {
        fits = fits && op.code == Remap && stays_within(op.as<Mapping>().index, program_[op.result].shape, corner);
      }
    });
    // With no trips, nothing says that the corner is within the tensor.
    for (std::size_t dim = 0; fits && dim < corner.size(); ++dim) {
      fits = provably_le(0, corner[dim]) && provably_le(corner[dim], program_[argument].shape[dim]);
    }
    if (!fits || uses != 1) return;
    Op restore = *insert;
    body.back().inputs[position] = value;
    body.erase(insert);
    program_[argument].shape = corner;
    restore.inputs = {program_.add(program_[argument]), loop.inputs[position]};
    restore.result = std::exchange(loop.results[position], restore.inputs[0]);
    loop.inputs[position] = before.remap(loop.inputs[position], identity_index(corner.size()), corner);
    after.push_back(std::move(restore));
  }

  Program& program_;
  std::map<TensorId, Sym> formulas_;
  std::set<TensorId> settled_;
};

}  // namespace

void narrow_ragged_carries(Program& program) { Narrower(program).visit(program.body); }

}  // namespace tw::autodiff
