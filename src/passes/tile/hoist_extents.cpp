#include "passes/tile/hoist_extents.h"

#include <algorithm>
#include <map>
#include <ranges>

#include "ir/walk.h"
#include "passes/analysis/accumulators.h"
#include "passes/analysis/addressing.h"
#include "passes/analysis/dependence.h"
#include "passes/analysis/loop_scope.h"
#include "passes/common/cloning.h"
#include "passes/common/remove_dead_code.h"

namespace tw {
namespace {

using enum OpCode;

/// An integer variable that the body reads, and later stores once.
struct Extent {
  Sym current;
  Sym next;
  Sym initial;
};

bool writes(const Program& program, const Op& op, TensorId tensor) {
  return std::ranges::any_of(footprints(program, op),
                             [&](const Footprint& access) { return access.writes() && access.tensor == tensor; });
}

/// What the last of these ops to write a variable left in it, if that is plain to see.
const Sym* last_stored(const Program& program, std::span<const Op> ops, TensorId variable) {
  constexpr int kMostOpsPassed = 64;  // Keeps compile time linear.
  for (const Op& op : ops | std::views::reverse | std::views::take(kMostOpsPassed)) {
    if (writes(program, op, variable)) return stored_integer(op);
  }
  return nullptr;
}

std::map<TensorId, Extent> find_extents(const Program& program, std::span<const Op> before, const Op& loop) {
  const Region& body = loop.regions[0];
  std::map<TensorId, Extent> found;
  for (auto read = body.begin(); read != body.end(); ++read) {
    if (read->code != ReadScalar || program[read->inputs[0]].dtype != DType::I64 ||
        !read->as<Binding>().symbols[0].upper())
      continue;
    const TensorId variable = read->inputs[0];
    const Sym* initial = last_stored(program, before, variable);
    const Sym* next = last_stored(program, {read, body.end()}, variable);
    if (initial != nullptr && next != nullptr &&
        std::ranges::count(program.parameters, variable, &Parameter::tensor) == 0 &&
        std::ranges::count(footprints(program, loop), variable, &Footprint::tensor) == 2) {
      found[variable] = {read->as<Binding>().symbols[0], *next, *initial};
    }
  }
  return found;
}

/// Appends the loop without its extents, or returns false and appends nothing.
bool hoist(Program& program, const Op& original, Region& out) {
  const std::map<TensorId, Extent> extents = find_extents(program, out, original);
  if (extents.empty()) return false;
  Substitution at_first;
  Substitution later;
  for (const auto& [variable, extent] : extents) at_first[extent.current.id()] = extent.initial;
  for (const auto& [variable, extent] : extents) later[extent.current.id()] = substitute(extent.next, at_first);
  const LoopScope scope(original);
  bool holds = std::ranges::all_of(later, [&](const auto& entry) { return scope.is_invariant(entry.second); });
  const auto compare = [&](const Sym& value) {
    holds = holds && substitute(value, at_first) == substitute(value, later);
  };
  walk(original.regions[0], [&](const Op& op) {
    for_each_expression(op, compare);
    if (op.code == Declare) std::ranges::for_each(program[op.result].shape, compare);
  });
  if (!holds) return false;

  Op loop = original;
  Region stores;
  std::erase_if(loop.regions[0], [&](const Op& op) {
    const bool is_store = stored_integer(op) != nullptr && extents.contains(sink_of(op).target);
    if (is_store) stores.push_back(op);
    return is_store || (op.code == ReadScalar && extents.contains(op.inputs[0]));
  });
  Region hoisted;
  Cloner cloner(program);
  cloner.rebinder().symbols() = at_first;
  cloner.append(loop, hoisted);
  if (find_accumulators(program, hoisted[0]).empty()) return false;
  out.push_back(std::move(hoisted[0]));
  for (Op& store : stores) {
    const Extent& extent = extents.at(sink_of(store).target);
    store.regions[0][0].as<Formula>().value =
        select(lt(0, loop.as<Loop>().trips), later[extent.current.id()], extent.initial);
    out.push_back(std::move(store));
  }
  return true;
}

}  // namespace

void hoist_extents(Program& program) {
  bool changed = false;
  for_each_region(program.body, [&](Region& region) {
    Region out;
    for (Op& op : region) {
      const bool hoisted = op.code == For && hoist(program, op, out);
      if (!hoisted) out.push_back(std::move(op));
      changed |= hoisted;
    }
    region = std::move(out);
  });
  if (changed) remove_dead_code(program);
}

}  // namespace tw
