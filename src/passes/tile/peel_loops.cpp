#include "passes/tile/peel_loops.h"

#include <algorithm>

#include "ir/walk.h"
#include "passes/analysis/accumulators.h"
#include "passes/analysis/addressing.h"
#include "passes/analysis/dependence.h"
#include "passes/analysis/loop_scope.h"
#include "passes/common/cloning.h"

namespace tw {
namespace {

using enum OpCode;

/// The side of a branch that runs in one iteration alone, or -1.
int side_for(const Op& op, const Sym& index, const Sym& iteration) {
  if (op.code != If) return -1;
  const Sym& condition = op.as<Formula>().value;
  if (condition == eq(index, iteration)) return 0;
  if (condition == ne(index, iteration)) return 1;
  return iteration == 0 && condition == lt(0, index) ? 1 : -1;
}

/// Whether all that it does to outer tensors, other than integer variables, is to accumulate in some.
bool only_accumulates(const Program& program, const Region& region) {
  const LoopScope scope(region);
  bool accumulates = false;
  bool overwrites = false;
  walk(region, [&](const Op& op) {
    if (op.code != Block || stored_integer(op) != nullptr || sink_of(op).target == TensorId::None ||
        scope.defines(sink_of(op).target))
      return;
    (accumulation_of(program, op) == Combiner::None ? overwrites : accumulates) = true;
  });
  return accumulates && !overwrites;
}

/// Takes a branch for the last iteration off the end of the body, with the reads just before it, if it needs no more.
Region take_epilogue(const Program& program, Op& loop) {
  Region& body = loop.regions[0];
  const auto& attributes = loop.as<Loop>();
  if (body.empty() || side_for(body.back(), attributes.index, attributes.trips - 1) != 0 ||
      !body.back().regions[1].empty())
    return {};
  auto start = body.end() - 1;
  while (start != body.begin() && (start[-1].code == ReadScalar || start[-1].code == Let)) --start;
  Region epilogue(start, body.end());
  const LoopScope scope(std::span(body.begin(), start));
  bool needs_the_body = false;
  const auto check = [&](const Sym& value) { needs_the_body |= !scope.is_invariant(value); };
  walk(epilogue, [&](const Op& op) {
    needs_the_body |= scope.defines(op.target) ||
                      std::ranges::any_of(op.inputs, [&](TensorId input) { return scope.defines(input); });
    for_each_expression(op, check);
    if (op.code == Declare) std::ranges::for_each(program[op.result].shape, check);
  });
  if (needs_the_body) return {};
  body.erase(start, body.end());
  return epilogue;
}

/// Returns false, and adds nothing, unless the iterations that are left only accumulate.
bool peel(Program& program, Op loop, Region& out) {
  const Loop before = loop.as<Loop>();
  const Region epilogue = take_epilogue(program, loop);
  const Region& body = loop.regions[0];
  const bool peels_first = std::ranges::any_of(body, [&](const Op& op) { return side_for(op, before.index, 0) >= 0; });
  if (!peels_first && epilogue.empty()) return false;
  const auto append = [&](const Region& ops, const Sym& iteration, Region& to) {
    Cloner cloner(program);
    cloner.rebinder().replace(before.index, iteration);
    cloner.append(ops, to);
  };
  const int first = peels_first ? 1 : 0;
  const Loop remaining{.index = Loop::make_index(before.index.name(), before.trips - first),
                       .trips = before.trips - first};
  Op rest{.code = For, .attributes = remaining, .regions = {Region()}, .where = loop.where};
  append(body, remaining.index + first, rest.regions[0]);
  if (!only_accumulates(program, rest.regions[0])) return false;
  Region peeled;
  if (peels_first) append(body, 0, peeled);
  peeled.push_back(std::move(rest));
  append(epilogue, before.trips - 1, peeled);
  append_if(out, lt(0, before.trips), std::move(peeled), loop.where);
  return true;
}

}  // namespace

void peel_loops(Program& program) {
  // A peeled loop is there twice, so peeling nests would grow exponentially.
  const auto is_candidate = [](const Op& op) {
    if (op.code != For || op.as<Loop>().conditional || std::ranges::count(op.regions[0], If, &Op::code) == 0)
      return false;
    bool is_innermost = true;
    walk(op.regions[0], [&](const Op& inner) { is_innermost &= inner.code != For; });
    return is_innermost;
  };
  for_each_region(program.body, [&](Region& region) {
    Region out;
    for (Op& op : region) {
      if (!is_candidate(op) || iterations_are_independent(program, op) || !peel(program, op, out))
        out.push_back(std::move(op));
    }
    region = std::move(out);
  });
}

}  // namespace tw
