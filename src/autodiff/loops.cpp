#include "autodiff/loops.h"

#include <algorithm>
#include <utility>

#include "autodiff/memory_use.h"
#include "ir/walk.h"
#include "passes/common/cloning.h"

namespace tw::autodiff {
namespace {

using enum OpCode;

/// The values that hold a running sum, and how often each is used to make the next.
class SumChain {
 public:
  explicit SumChain(const Op& loop, std::size_t position) : links_{{loop.arguments[position], 0}} {
    is_closed_ = reaches_yield(loop.regions[0], position);
  }

  [[nodiscard]] bool is_all(const std::vector<int>& uses) const {
    return is_closed_ &&
           std::ranges::all_of(links_, [&](auto link) { return link.second == uses[number(link.first)]; });
  }

 private:
  bool follows(TensorId value) {
    const auto found = links_.find(value);
    if (found != links_.end()) ++found->second;
    return found != links_.end();
  }

  bool reaches_yield(const Region& region, std::size_t position) {
    for (const Op& op : region) add(op);
    return follows(region.back().inputs[position]);
  }

  void add(const Op& op) {
    const bool sums = op.code == Insert && op.as<Access>().combiner == Combiner::Sum;
    if ((op.code == Add && (follows(op.inputs[0]) || follows(op.inputs[1]))) ||
        (op.code == Sub && follows(op.inputs[0])) || (sums && follows(op.inputs.back()))) {
      links_[op.result] = 0;
    }
    if (op.results.empty()) return;
    for (std::size_t position = 0; position < op.inputs.size(); ++position) {
      if (follows(op.inputs[position])) links_[op.arguments[position]] = 0;
    }
    for (const Region& region : op.regions) {
      for (const Op& inner : region) add(inner);
    }
    for (std::size_t position = 0; position < op.results.size(); ++position) {
      const auto yields_link = [&](const Region& region) { return links_.contains(region.back().inputs[position]); };
      const bool enters = op.code == If || links_.contains(op.arguments[position]);
      if (enters && std::ranges::all_of(op.regions, yields_link)) {
        for (const Region& region : op.regions) follows(region.back().inputs[position]);
        links_[op.results[position]] = 0;
      } else if (op.code == For && enters) {
        ++links_[op.inputs[position]];  // No longer its number of uses.
      }
    }
  }

  std::map<TensorId, int> links_;
  bool is_closed_ = false;
};

Sym count_trips_of(Emitter& emitter, const Op& loop) {
  Program& program = emitter.program();
  Cloner cloner(program);
  std::set<TensorId> written;
  for_each_outer_access(loop, [&](const Op& access, TensorId memory) {
    if (access.code == Store) written.insert(memory);
  });
  for (const TensorId memory : written) {
    const TensorId copy = emitter.declare(emitter.dtype(memory), emitter.shape(memory));
    emitter.store(copy, emitter.load(memory));
    cloner.rebinder().replace(memory, copy);
  }
  const TensorId none = emitter.index_value({}, 0);
  cloner.append(loop, emitter.out());
  Op& counting = emitter.out().back();
  Region& body = counting.regions[0];
  Op yield{.code = Yield, .where = loop.where};
  if (!counting.results.empty()) {
    yield = std::move(body.back());
    body.pop_back();
  }
  yield.inputs.push_back(Emitter(program, body, loop.where).index_value({}, counting.as<Loop>().index + 1));
  body.push_back(std::move(yield));
  counting.inputs.push_back(none);
  counting.arguments.push_back(program.add({DType::I64}));
  counting.results.push_back(program.add({DType::I64}));
  const Sym& most = loop.as<Loop>().trips;
  return emitter.read_scalar(
      counting.results.back(), {},
      Sym::symbol("trips", 0, Loop::is_unbounded(most) ? std::nullopt : std::optional(max(most, 0))));
}

/// The loop inside another, which gives it `length` iterations at a time.
Op in_segments(Program& program, Op inner, const Sym& length, std::string name) {
  const Loop whole = inner.as<Loop>();
  Op outer = make_loop(std::move(name), ceil_div(whole.trips, length), inner.where);
  const Sym first = outer.as<Loop>().index * length;
  Loop& loop = inner.as<Loop>();
  loop.trips = min(whole.trips - first, length);
  loop.index = Loop::make_index(whole.index.name(), loop.trips);
  Rebinder rebinder(program);
  rebinder.replace(whole.index, first + loop.index);
  rebind_all(rebinder, inner.regions[0]);
  outer.results = inner.results;
  for (TensorId& result : inner.results) {
    outer.arguments.push_back(program.add(program[result]));
    result = program.add(program[result]);
  }
  outer.inputs = std::exchange(inner.inputs, outer.arguments);
  const std::vector<TensorId> results = inner.results;
  outer.regions[0].push_back(std::move(inner));
  if (!results.empty()) outer.regions[0].push_back({.code = Yield, .inputs = results, .where = outer.where});
  return outer;
}

/// What a loop's body divides its index by, to choose what it loads of an input.
std::optional<Sym> divisor_of_index(const Op& loop, const std::vector<bool>& is_written) {
  std::optional<Sym> found;
  const auto search = [&](const auto& self, const Sym& value) -> void {
    for (const Sym& operand : value.operands()) self(self, operand);
    if (value.kind() != Sym::Kind::FloorDiv || value.operands()[0] != loop.as<Loop>().index) return;
    const Sym& divisor = value.operands()[1];
    if (divisor.constant() > 1) found = divisor;
  };
  walk(loop.regions[0], [&](const Op& op) {
    if (op.code == Load && !is_written[number(op.inputs[0])])
      for_each_expression(op, [&](const Sym& value) { search(search, value); });
  });
  return found;
}

/// A power of two within a factor of two of the square root.
Sym rough_square_root(const Sym& value) {
  constexpr int kMostBits = 20;
  Sym root = 1;
  for (int bit = 0; bit < kMostBits; ++bit) root = root + le(std::int64_t{2} << (2 * bit), value) * (1 << bit);
  return root;
}

class Checkpointer {
 public:
  Checkpointer(Program& program, const std::map<const Op*, TapeUse>& tapes, std::int64_t budget)
      : program_(program), tapes_(tapes), budget_(budget) {}

  void visit(Region& region) {
    Region out;
    for (Op& op : region) {
      for (Region& inner : op.regions) visit(inner);
      const auto use = tapes_.find(&op);
      const std::optional<Sym> length = use != tapes_.end() ? segment_length(op, use->second, out) : std::nullopt;
      out.push_back(length ? in_segments(program_, std::move(op), *length, "checkpoint") : std::move(op));
      if (length && !use->second.needs_results && !out.back().results.empty())
        only_taped_.insert(out.back().results[0]);
    }
    region = std::move(out);
  }

  [[nodiscard]] const std::set<TensorId>& only_taped() const { return only_taped_; }

 private:
  std::optional<Sym> segment_length(const Op& loop, const TapeUse& use, Region& before) {
    Sym step = 0;
    Sym state = 0;
    for (const TensorId taped : use.taped) {
      const bool is_carried = std::ranges::count(loop.arguments, taped) > 0;
      const int bytes = info(program_[taped].dtype).bytes;
      const Shape& whole = program_[taped].shape;
      step = step + bytes * product(is_carried ? whole : step_shape(program_, loop, taped));
      state =
          state + bytes * product(is_carried ? whole : lengths_of(written_box(program_, taped, std::span(&loop, 1))));
    }
    const Sym trips = max(loop.as<Loop>().trips, 0);
    // A loop that fills memory as it goes has a tape no larger than that memory.
    const auto at_large_sizes = [](const Sym& value) { return evaluate(value, [](SymbolId) { return 1 << 10; }); };
    if (provably_le(trips * step, budget_) || at_large_sizes(trips * step) <= 2 * at_large_sizes(state)) {
      return std::nullopt;
    }
    remark(program_, loop.where,
           "checkpointed: if the loop is long, the backward keeps its state at about the square root of its "
           "iterations, and computes the rest again");
    step = name_value(before, "step_bytes", max(step, 1), loop.where);
    const Sym balance = name_value(before, "balance", trips * max(floor_div(state, step), 1), loop.where);
    Sym length = max(min(max(rough_square_root(balance), floor_div(budget_, step)), trips), 1);
    if (length.constant()) return length;
    Sym symbol = Sym::symbol("segment", 1, bounds(length).high);
    before.push_back({.code = Let, .attributes = Binding{{symbol}, {length}}, .where = loop.where});
    return symbol;
  }

  Program& program_;
  const std::map<const Op*, TapeUse>& tapes_;
  std::int64_t budget_;
  std::set<TensorId> only_taped_;
};

}  // namespace

bool is_summed(const Op& loop, std::size_t position, const Program& program, const std::vector<int>& uses) {
  const DType dtype = program[loop.arguments[position]].dtype;
  return dtype == compute_type(dtype) && SumChain(loop, position).is_all(uses);
}

void count_trips(Program& program) {
  for_each_region(program.body, [&](Region& region) {
    Region out;
    for (Op& op : region) {
      if (op.code == For && op.as<Loop>().conditional) {
        Emitter emitter(program, out, op.where);
        const Sym trips = count_trips_of(emitter, op);
        std::erase_if(op.regions[0], [](const Op& inner) { return inner.code == Condition; });
        op.as<Loop>().conditional = false;
        op.as<Loop>().trips = trips;
        Rebinder rebinder(program);
        rebinder.apply(op);
        rebind_all(rebinder, op.regions[0]);
      }
      out.push_back(std::move(op));
    }
    region = std::move(out);
  });
}

void split_divided_loops(Program& program) {
  const std::vector<bool> is_written = written_tensors(program);
  for_each_region(program.body, [&](Region& region) {
    for (Op& op : region) {
      if (op.code != For || !op.results.empty()) continue;
      if (const std::optional<Sym> divisor = divisor_of_index(op, is_written))
        op = in_segments(program, std::move(op), *divisor, "group");
    }
  });
}

std::set<TensorId> add_checkpoints(Program& program, const std::map<const Op*, TapeUse>& tapes, std::int64_t budget) {
  Checkpointer checkpointer(program, tapes, budget);
  checkpointer.visit(program.body);
  return checkpointer.only_taped();
}

}  // namespace tw::autodiff
