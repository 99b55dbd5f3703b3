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

/// The values that one of a loop's variables takes in an iteration, through Inserts and branches.
class Versions {
 public:
  Versions(const Program& program, const Op& loop, std::size_t position)
      : program_(program), loop_(loop), all_{loop.arguments[position]} {
    visit(loop.regions[0]);
    is_regular_ &= pass_on(loop.regions[0], position);
  }

  [[nodiscard]] const std::set<TensorId>& all() const { return all_; }

  /// The leading corner that all its Inserts replace, if nothing reads beyond it.
  [[nodiscard]] std::optional<Shape> corner() const {
    if (!is_regular_ || !corner_ || yields_ != 0) return std::nullopt;
    const LoopScope scope(loop_);
    const Shape& whole = program_[*all_.begin()].shape;
    // With no trips, nothing has checked the corner.
    for (std::size_t dim = 0; dim < whole.size(); ++dim) {
      const Sym& size = (*corner_)[dim];
      if (!scope.is_invariant(size) || !provably_le(0, size) || !provably_le(size, whole[dim])) return std::nullopt;
    }
    const auto stays = [&](const Op* view) {
      return stays_within(view->as<Mapping>().index, program_[view->result].shape, *corner_);
    };
    return std::ranges::all_of(views_, stays) ? corner_ : std::nullopt;
  }

 private:
  bool pass_on(const Region& region, std::size_t position) {
    --yields_;
    return all_.contains(region.back().inputs[position]);
  }

  void visit(const Region& region) {
    for (const Op& op : region) {
      for (const Region& inner : op.regions) visit(inner);
      for (std::size_t position = 0; op.code == If && position < op.results.size(); ++position) {
        if (!all_.contains(op.regions[0].back().inputs[position])) continue;
        for (const Region& side : op.regions) is_regular_ &= pass_on(side, position);
        all_.insert(op.results[position]);
      }
      const auto uses = std::ranges::count_if(op.inputs, [&](TensorId input) { return all_.contains(input); });
      if (op.code == Yield) {
        yields_ += uses;
      } else if (uses == 1 && op.code == Remap) {
        views_.push_back(&op);
      } else if (uses > 0) {
        is_regular_ &= uses == 1 && add_insert(op);
      }
    }
  }

  bool add_insert(const Op& op) {
    if (op.code != Insert || op.inputs.size() != 2 || !all_.contains(op.inputs[1])) return false;
    const Tensor& value = program_[op.inputs[0]];
    all_.insert(op.result);
    return op.as<Access>().combiner == Combiner::None && is_leading_corner(op.as<Access>().index, value.shape) &&
           value.dtype == program_[op.result].dtype &&
           std::exchange(corner_, value.shape).value_or(value.shape) == value.shape;
  }

  const Program& program_;
  const Op& loop_;
  std::set<TensorId> all_;
  std::vector<const Op*> views_;
  std::optional<Shape> corner_;
  std::ptrdiff_t yields_ = 0;  ///< Those that make no further version.
  bool is_regular_ = true;
};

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
    Sym first;                    ///< In the first iteration.
    std::vector<Sym> next;        ///< What an iteration may make it, in terms of the symbols.
    Sym steady;                   ///< Once one has.
    bool may_stay_first = false;  ///< A branch may pass it on.
  };

  bool add_next(const Region& region, TensorId value, TensorId argument, Extent& extent) const {
    extent.may_stay_first |= value == argument;
    if (formulas_.contains(value)) extent.next.push_back(formulas_.at(value));
    for (const Op& op : region) {
      const auto position = static_cast<std::size_t>(std::ranges::find(op.results, value) - op.results.begin());
      if (op.code != If || position == op.results.size()) continue;
      return std::ranges::all_of(op.regions, [&](const Region& side) {
        return add_next(side, side.back().inputs[position], argument, extent);
      });
    }
    return value == argument || formulas_.contains(value);
  }

  [[nodiscard]] std::vector<Extent> carried_integers(const Op& loop) const {
    const Region& body = loop.regions[0];
    std::vector<Extent> found;
    for (const Op& op : body) {
      if (op.code != ReadScalar || !op.as<Binding>().values.empty()) continue;
      const auto position =
          static_cast<std::size_t>(std::ranges::find(loop.arguments, op.inputs[0]) - loop.arguments.begin());
      if (position == loop.arguments.size() || !formulas_.contains(loop.inputs[position])) continue;
      Extent extent{position, op.as<Binding>().symbols[0], formulas_.at(loop.inputs[position])};
      if (add_next(body, body.back().inputs[position], op.inputs[0], extent) && !extent.next.empty())
        found.push_back(extent);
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
      for (Extent& extent : extents) extent.steady = substitute(extent.next[0], first);
      const Substitution steady = values_of(extents, &Extent::steady);
      const auto moves_on = [&](const Extent& extent) {
        const auto differs = [&](const Sym& next) { return substitute(next, steady) != extent.steady; };
        return !scope.is_invariant(extent.steady) || std::ranges::any_of(extent.next, differs);
      };
      if (std::erase_if(extents, moves_on) == 0) return extents;
    }
  }

  void fix_extents(Op& loop, Region& after) {
    const std::vector<Extent> extents = settling_integers(loop);
    constexpr std::size_t kMostExtents = 6;
    if (extents.empty() || extents.size() > kMostExtents) return;
    const Substitution steady = values_of(extents, &Extent::steady);
    // Branches may have changed some of them and not others.
    const bool may_be_mixed = std::ranges::any_of(extents, &Extent::may_stay_first);
    std::vector<Substitution> states{may_be_mixed ? steady : values_of(extents, &Extent::first)};
    for (const Extent& extent : may_be_mixed ? extents : std::vector<Extent>()) {
      for (std::size_t each = 0, count = states.size(); each < count; ++each) {
        states.emplace_back(Substitution(states[each]))[extent.symbol.id()] = extent.first;
      }
    }
    bool is_alike = true;
    const auto compare = [&](const Sym& value) {
      const Sym wanted = substitute(value, steady);
      is_alike = is_alike && (wanted == value || std::ranges::all_of(states, [&](const Substitution& state) {
                                return substitute(value, state) == wanted;
                              }));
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
      if (extent.may_stay_first) continue;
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
    const Versions versions(program_, loop, position);
    const std::optional<Shape> corner = versions.corner();
    if (!corner) return;
    for (const TensorId version : versions.all()) program_[version].shape = *corner;
    walk_mutable(loop.regions[0], [&](Op& op) {
      if (op.code != Insert || !versions.all().contains(op.result)) return;
      op = {.code = Copy, .inputs = {op.inputs[0]}, .result = op.result, .where = op.where};
    });
    const Index index = identity_index(corner->size());
    const TensorId narrow = program_.add(program_[loop.arguments[position]]);
    after.push_back({.code = Insert,
                     .inputs = {narrow, loop.inputs[position]},
                     .result = std::exchange(loop.results[position], narrow),
                     .attributes = Access{.index = index},
                     .where = loop.where});
    loop.inputs[position] = before.remap(loop.inputs[position], index, *corner);
  }

  Program& program_;
  std::map<TensorId, Sym> formulas_;
  std::set<TensorId> settled_;
};

}  // namespace

void narrow_ragged_carries(Program& program) { Narrower(program).visit(program.body); }

}  // namespace tw::autodiff
