#include "autodiff/tapes.h"

#include <algorithm>
#include <set>

#include "autodiff/index_maps.h"

namespace tw::autodiff {
namespace {

Index at_step(const Sym& iteration, std::size_t rank) {
  Index index = identity_index(rank);
  index.insert(index.begin(), iteration);
  return index;
}

TensorId declare_steps(Emitter& emitter, const Loop& loop, DType dtype, Shape shape, const std::string& name) {
  shape.insert(shape.begin(), max(loop.trips, 0));
  return emitter.declare(dtype, std::move(shape), name.empty() ? "tape" : name + "_tape");
}

void record(Emitter& emitter, TensorId steps, const Sym& iteration, TensorId value) {
  emitter.store(steps, value, {.index = at_step(iteration, emitter.shape(value).size())});
}

/// The least and the greatest position in one dim, without regard for the tensor's edges.
std::optional<Reach> reach_of_all(std::span<const Footprint> stores, int dim, const SymbolFilter& varies) {
  constexpr std::int64_t kLargestBound = 200;
  std::optional<Reach> all;
  for (const Footprint& store : stores) {
    const std::optional<Reach> reach = reach_of(store, dim, varies);
    if (!reach) return std::nullopt;
    all = all ? Reach{min(all->first, reach->first), max(all->last, reach->last)} : *reach;
    if (all->first.size() + all->last.size() > kLargestBound) return std::nullopt;
  }
  return all;
}

Tape tape_argument(Emitter& outside, Emitter& inside, const Loop& loop, TensorId argument) {
  const Tensor tensor = outside.program()[argument];
  Tape tape{.steps = declare_steps(outside, loop, tensor.dtype, tensor.shape, tensor.name), .index = loop.index};
  for (const Sym& size : tensor.shape) tape.box.push_back({0, size});
  record(inside, tape.steps, loop.index, argument);
  return tape;
}

/// The ops of a loop's body from the first that writes the memory. A snapshot is taken there, when most of the offsets
/// are known.
std::span<const Op> from_first_store(const Program& program, const Op& loop, TensorId memory) {
  const auto stores = [&](const Op& op) { return !stores_to(program, memory, std::span(&op, 1)).empty(); };
  return {std::ranges::find_if(loop.regions[0], stores), loop.regions[0].end()};
}

Tape tape_memory(Emitter& outside, Op& op, TensorId memory) {
  Program& program = outside.program();
  const Loop& loop = op.as<Loop>();
  const Tensor tensor = program[memory];
  Region& body = op.regions[0];
  const std::span<const Op> rest = from_first_store(program, op, memory);
  Tape tape{.restores = memory, .index = loop.index, .box = written_box(program, memory, rest)};
  const SymbolFilter varies = defined_in(std::span(&op, 1));
  tape.steps = declare_steps(outside, loop, tensor.dtype, step_shape(program, op, memory), tensor.name);

  Region snapshot;
  Emitter inside(program, snapshot, op.where);
  record(inside, tape.steps, loop.index, inside.load(memory, index_in(tape.box), lengths_of(tape.box)));
  std::set<Sym> own;
  for (const auto& [start, length] : tape.box) {
    for (const Sym& value : {start, length}) {
      for_each_symbol(value, [&](const Sym& symbol) {
        if (symbol != loop.index && varies(symbol)) own.insert(symbol);
      });
    }
  }
  for (const Sym& symbol : own) {
    tape.symbols.emplace_back(symbol, declare_steps(outside, loop, DType::I64, {}, symbol.name()));
    record(inside, tape.symbols.back().second, loop.index, inside.index_value({}, symbol));
  }
  body.insert(body.end() - std::ssize(rest), snapshot.begin(), snapshot.end());
  return tape;
}

}  // namespace

Box written_box(const Program& program, TensorId memory, std::span<const Op> ops) {
  const std::vector<Footprint> stores = stores_to(program, memory, ops);
  const SymbolFilter varies = defined_in(ops);
  Box box;
  for (const Sym& size : program[memory].shape) {
    const std::optional<Reach> reach = reach_of_all(stores, static_cast<int>(box.size()), varies);
    const Sym start = reach ? max(reach->first, 0) : 0;
    box.push_back({start, reach ? max(min(reach->last + 1 - reach->first, size - start), 0) : size});
  }
  return box;
}

Shape step_shape(const Program& program, const Op& loop, TensorId memory) {
  const Box box = written_box(program, memory, from_first_store(program, loop, memory));
  const SymbolFilter varies = defined_in(std::span(&loop, 1));
  Shape shape = program[memory].shape;
  for (std::size_t dim = 0; dim < shape.size(); ++dim) {
    shape[dim] = clamp(greatest_value(box[dim].length, varies).value_or(shape[dim]), 0, shape[dim]);
  }
  return shape;
}

std::vector<Tape> append_taped(Emitter& emitter, Op loop, std::span<const TensorId> memories, bool needs_results) {
  Program& program = emitter.program();
  const Loop whole = loop.as<Loop>();
  std::vector<Tape> tapes;
  Region entry;
  Emitter inside(program, entry, loop.where);
  tapes.reserve(loop.arguments.size() + memories.size());
  for (const TensorId argument : loop.arguments) tapes.push_back(tape_argument(emitter, inside, whole, argument));
  for (const TensorId memory : memories) tapes.push_back(tape_memory(emitter, loop, memory));
  loop.regions[0].insert(loop.regions[0].begin(), entry.begin(), entry.end());
  Region last;
  if (!needs_results) {
    loop.as<Loop>().trips = whole.trips - 1;
    Rebinder rebinder(program);
    rebinder.apply(loop);
    rebind_all(rebinder, loop.regions[0]);
    inside.redirect(last);
    for (std::size_t position = 0; position < loop.results.size(); ++position) {
      record(inside, tapes[position].steps, whole.trips - 1, loop.results[position]);
    }
  }
  emitter.add(std::move(loop));
  if (!needs_results) append_if(emitter.out(), lt(0, whole.trips), std::move(last), emitter.where());
  return tapes;
}

TensorId rewind(Emitter& emitter, const Tape& tape, const Sym& iteration) {
  Substitution then{{tape.index.id(), iteration}};
  for (const auto& [symbol, steps] : tape.symbols) {
    const Interval range = bounds(symbol);
    then[symbol.id()] = emitter.read_scalar(steps, {iteration}, Sym::symbol(symbol.name(), range.low, range.high));
  }
  Box box;
  for (const auto& [start, length] : tape.box) box.push_back({substitute(start, then), substitute(length, then)});
  const TensorId value = emitter.load(tape.steps, at_step(iteration, box.size()), lengths_of(box));
  if (tape.restores != TensorId::None) emitter.store(tape.restores, value, {.index = index_in(box)});
  return value;
}

}  // namespace tw::autodiff
