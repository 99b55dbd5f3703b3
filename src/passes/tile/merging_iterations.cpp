#include "passes/tile/merging_iterations.h"

#include <algorithm>
#include <set>
#include <utility>

#include "ir/walk.h"
#include "passes/analysis/addressing.h"
#include "passes/analysis/loop_scope.h"
#include "passes/common/editing.h"

namespace tw {

std::vector<std::int64_t> steps_of(const Op& loop) {
  std::set<std::int64_t> steps;
  walk(loop.regions[0], [&](const Op& op) {
    const auto* access = std::get_if<Access>(&op.attributes);
    for (const Sym& position : access != nullptr ? access->index : Index()) {
      const std::optional<Sym> step = slope(position, loop.as<Loop>().index);
      if (step && step->constant() > 0) steps.insert(step->offset());
    }
  });
  return {steps.rbegin(), steps.rend()};
}

Op copy_with_plain_indices(Program& program, const Op& original) {
  Op loop = original;
  Rebinder rebinder(program);
  const std::function<void(Region&)> copy = [&](Region& region) {
    Region kept;
    for (Op& op : region) {
      if (op.result != TensorId::None) {
        const TensorId renewed = program.add(program[op.result]);
        rebinder.replace(std::exchange(op.result, renewed), renewed);
      }
      rebinder.apply(op);
      if (op.code == OpCode::Let && mentions(op.as<Binding>().values[0], loop.as<Loop>().index)) {
        rebinder.replace(op.as<Binding>().symbols[0], op.as<Binding>().values[0]);
        continue;
      }
      std::ranges::for_each(op.regions, copy);
      kept.push_back(std::move(op));
    }
    region = std::move(kept);
  };
  copy(loop.regions[0]);
  return loop;
}

IndexChecks::IndexChecks(Op& loop) : loop_(loop.as<Loop>()), where_(loop.where), passing_(loop_.trips) {
  const LoopScope scope(loop);
  Region kept;
  bool is_early = true;
  for (Op& op : loop.regions[0]) {
    is_early &= op.code == OpCode::Declare || op.code == OpCode::Check ||
                (op.code == OpCode::Block && scope.defines(sink_of(op).target));
    if (is_early && op.code == OpCode::Check) {
      checks_.push_back(op);
      const Sym& condition = op.as<Assertion>().condition;
      if (condition.kind() == Sym::Kind::NonNegative && slope(condition.operands()[0], loop_.index) == Sym(-1)) {
        passing_ = min(passing_, max(condition.operands()[0] + loop_.index + 1, 0));
        continue;
      }
    }
    kept.push_back(std::move(op));
  }
  loop.regions[0] = std::move(kept);
}

void IndexChecks::append_failure(Region& out) {
  if (passing_ == loop_.trips) return;
  for (Op& check : checks_) {
    rewrite_expressions(check, [&](const Sym& value) { return substitute(value, {{loop_.index.id(), passing_}}); });
  }
  append_if(out, lt(passing_, loop_.trips), std::move(checks_), where_);
}

void widen_windows(Program& program, Op& loop, const Windows& windows, std::int64_t step, const Sym& first,
                   const Sym& count, const Sym& trips) {
  const auto& before = loop.as<Loop>();
  const Substitution moved{{before.index.id(), first}};
  const auto rows = [&](const Sym& total) {
    const Sym left = min(total, trips * step) - first * step;
    return provably_le(trips, count) ? max(left, 0) : clamp(left, 0, count * step);
  };
  walk_mutable(loop.regions[0], [&](Op& inner) {
    if (const auto axis = windows.axes.find(&inner); axis != windows.axes.end()) {
      Sym& extent = inner.as<Domain>().extents[axis->second];
      extent = rows(total_rows(extent, before, step).value_or(0));
    }
    if (windows.dims.contains(inner.result))
      program[inner.result].shape[windows.dims.at(inner.result)] = rows(trips * step);
    rewrite_expressions(inner, [&](const Sym& value) { return substitute(value, moved); });
  });
}

void cut_windows(Program& program, Op& loop, const Windows& windows, std::int64_t step, const Sym& rows) {
  const Loop before = loop.as<Loop>();
  const Sym count = ceil_div(max(before.trips, 0) * step, rows);
  const Sym index = Loop::make_index(before.index.name(), count);
  const auto rows_of = [&](const Sym& total) { return clamp(total - index * rows, 0, rows); };
  walk_mutable(loop.regions[0], [&](Op& op) {
    if (windows.dims.contains(op.result))
      program[op.result].shape[windows.dims.at(op.result)] = rows_of(before.trips * step);
    const auto axis = windows.axes.find(&op);
    if (axis == windows.axes.end()) return;
    Sym& extent = op.as<Domain>().extents[axis->second];
    extent = rows_of(total_rows(extent, before, step).value_or(0));
    const Substitution moved{{before.index.id(), 0}, {axis->second, Sym::axis(axis->second) + index * rows}};
    for (Op& inner : op.regions[0]) {
      rewrite_expressions(
          inner, [&](const Sym& value) { return mentions(value, before.index) ? substitute(value, moved) : value; });
    }
  });
  loop.attributes = Loop{.index = index, .trips = count, .independent = before.independent};
}

void merge_iterations(Program& program, Op& loop, const Windows& windows, std::int64_t step, std::int64_t most,
                      const Sym& trips, Region& out) {
  const Sym count = ceil_div(max(trips, 0), most);
  const Sym factor = even_length(out, trips, most, loop.where);
  const Sym index = Loop::make_index(loop.as<Loop>().index.name(), count);
  widen_windows(program, loop, windows, step, index * factor, factor, trips);
  loop.attributes = Loop{.index = index, .trips = count, .independent = loop.as<Loop>().independent};
}

}  // namespace tw
