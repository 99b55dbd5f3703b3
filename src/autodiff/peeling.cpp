#include "autodiff/peeling.h"

#include <algorithm>

#include "autodiff/emitter.h"
#include "ir/walk.h"
#include "passes/common/cloning.h"

namespace tw::autodiff {
namespace {

using enum OpCode;

/// Inner loops are left out, which also keeps the copies from multiplying.
bool may_be_online_softmax(const Op& op) {
  if (op.code != For || op.results.empty() || op.as<Loop>().conditional) return false;
  bool has_maximum = false;
  bool has_exponential = false;
  bool has_loop = false;
  walk(op.regions[0], [&](const Op& inner) {
    has_maximum |= inner.code == Reduce && inner.as<Reduction>().combiner == Combiner::Max;
    has_exponential |= inner.code == Exp || inner.code == Exp2;
    has_loop |= inner.code == For;
  });
  return has_maximum && has_exponential && !has_loop;
}

class Peeler {
 public:
  Peeler(Program& program, const Op& op) : program_(program), op_(op), loop_(op.as<Loop>()) {
    walk(op.regions[0], [&](const Op& inner) {
      if (inner.code != If) return;
      peels_first_ |= singles_out_first(inner.as<Formula>().value);
      peels_last_ |= singles_out_last(inner.as<Formula>().value);
    });
  }

  [[nodiscard]] bool has_work() const { return peels_first_ || peels_last_; }

  Op peeled() {
    const int count = (peels_first_ ? 1 : 0) + (peels_last_ ? 1 : 0);
    Region all;
    std::vector<TensorId> values = op_.inputs;
    if (peels_first_) values = iteration(all, values, 0, true, false);
    values = middle(all, values, count);
    if (peels_last_) values = iteration(all, values, loop_.trips - 1, false, true);
    Region few;
    std::vector<TensorId> others = op_.inputs;
    if (count == 2) {
      Region only;
      const std::vector<TensorId> results = iteration(only, op_.inputs, 0, true, true);
      few.push_back(branch(eq(loop_.trips, 1), std::move(only), results, {}, op_.inputs));
      others = few.back().results;
    }
    Op whole = branch(le(count, loop_.trips), std::move(all), values, std::move(few), others);
    whole.results = op_.results;
    return whole;
  }

 private:
  [[nodiscard]] Sym at(const Sym& condition, const Sym& iteration) const {
    return ne(substitute(condition, {{loop_.index.id(), iteration}}), 0);
  }
  [[nodiscard]] bool singles_out(const Sym& condition, const Sym& one, const Sym& others) const {
    return at(condition, one).constant() && at(condition, one) + at(condition, others) == 1;
  }
  [[nodiscard]] bool singles_out_first(const Sym& condition) const {
    return singles_out(condition, 0, Sym::symbol("later", 1, loop_.trips - 1));
  }
  [[nodiscard]] bool singles_out_last(const Sym& condition) const {
    return singles_out(condition, loop_.trips - 1, Sym::symbol("earlier", 0, loop_.trips - 2));
  }

  std::vector<TensorId> like_results() {
    std::vector<TensorId> made;
    made.reserve(op_.results.size());
    for (const TensorId result : op_.results) made.push_back(program_.add(program_[result]));
    return made;
  }

  std::vector<TensorId> iteration(Region& out, std::span<const TensorId> inputs, const Sym& index, bool is_first,
                                  bool is_last) {
    Region body = op_.regions[0];
    walk_mutable(body, [&](Op& op) {
      if (op.code != If) return;
      Sym& condition = op.as<Formula>().value;
      if (singles_out_first(condition)) {
        condition = is_first ? at(condition, 0) : 1 - at(condition, 0);
      } else if (singles_out_last(condition)) {
        condition = is_last ? at(condition, loop_.trips - 1) : 1 - at(condition, loop_.trips - 1);
      }
    });
    Cloner cloner(program_);
    cloner.rebinder().replace(loop_.index, index);
    for (std::size_t position = 0; position < inputs.size(); ++position)
      cloner.rebinder().replace(op_.arguments[position], inputs[position]);
    cloner.append(body, out);
    std::vector<TensorId> yielded = std::move(out.back().inputs);
    out.pop_back();
    return yielded;
  }

  std::vector<TensorId> middle(Region& out, std::vector<TensorId> inputs, int peeled) {
    Op op = make_loop(loop_.index.name(), loop_.trips - peeled, op_.where);
    op.inputs = std::move(inputs);
    op.arguments = like_results();
    op.results = like_results();
    const Sym index = op.as<Loop>().index + (peels_first_ ? 1 : 0);
    std::vector<TensorId> yielded = iteration(op.regions[0], op.arguments, index, false, false);
    op.regions[0].push_back({.code = Yield, .inputs = std::move(yielded), .where = op_.where});
    return out.emplace_back(std::move(op)).results;
  }

  Op branch(const Sym& condition, Region taken, std::vector<TensorId> if_true, Region other,
            std::vector<TensorId> if_false) {
    taken.push_back({.code = Yield, .inputs = std::move(if_true), .where = op_.where});
    other.push_back({.code = Yield, .inputs = std::move(if_false), .where = op_.where});
    return {.code = If,
            .attributes = Formula{condition},
            .regions = {std::move(taken), std::move(other)},
            .where = op_.where,
            .results = like_results()};
  }

  Program& program_;
  const Op& op_;
  const Loop& loop_;
  bool peels_first_ = false;
  bool peels_last_ = false;
};

}  // namespace

void peel_softmax_loops(Program& program) {
  for_each_region(program.body, [&](Region& region) {
    for (Op& op : region) {
      if (!may_be_online_softmax(op)) continue;
      if (Peeler peeler(program, op); peeler.has_work()) op = peeler.peeled();
    }
  });
}

}  // namespace tw::autodiff
