#include "autodiff/softmax.h"

#include <algorithm>
#include <utility>

#include "autodiff/emitter.h"
#include "autodiff/memory_use.h"
#include "autodiff/shift_invariance.h"
#include "ir/walk.h"
#include "passes/common/cloning.h"
#include "passes/tensor/simplify.h"

namespace tw::autodiff {
namespace {

using enum OpCode;

/// The values that a running maximum takes in an iteration, if none exceeds the last.
class RunningMaximum {
 public:
  RunningMaximum(const Op& loop, std::size_t position, const std::set<TensorId>& maxima)
      : loop_(loop), maxima_(maxima), argument_(loop.arguments[position]) {
    walk(loop.regions[0], [&](const Op& op) {
      for (const TensorId defined : defined_tensors(op)) makers_[defined] = &op;
    });
    if (!grows_to(loop.regions[0].back().inputs[position], false)) values_.clear();
  }

  [[nodiscard]] const std::set<TensorId>& values() const { return values_; }

 private:
  bool grows_to(TensorId value, bool is_first_iteration) {
    const auto maker = makers_.find(value);
    bool grows = value == argument_;
    if (maker != makers_.end() && maxima_.contains(value)) {
      grows = is_first_iteration ||
              (maker->second->code != Reduce &&
               std::ranges::any_of(maker->second->inputs, [&](TensorId input) { return grows_to(input, false); }));
    } else if (maker != makers_.end() && maker->second->code == If) {
      const Op& branch = *maker->second;
      const auto position = static_cast<std::size_t>(std::ranges::find(branch.results, value) - branch.results.begin());
      const Loop& loop = loop_.as<Loop>();
      const Sym later = substitute(branch.as<Formula>().value, {{loop.index.id(), Sym::symbol("later", 1)}});
      grows = grows_to(branch.regions[0].back().inputs[position], is_first_iteration || later == 0) &&
              grows_to(branch.regions[1].back().inputs[position], is_first_iteration || later == 1);
    }
    if (grows) values_.insert(value);
    return grows;
  }

  const Op& loop_;
  const std::set<TensorId>& maxima_;
  TensorId argument_;
  std::map<TensorId, const Op*> makers_;
  std::set<TensorId> values_;
};

class Rewriter {
 public:
  Rewriter(Program& program, ShiftInvariance invariance) : program_(program), invariance_(std::move(invariance)) {}

  /// Returns whether any loop got a surrogate.
  bool visit(Region& region) {
    bool changed = false;
    Region out;
    for (Op& op : region) {
      Emitter emitter(program_, out, op.where);
      later_uses_.apply(op);
      // Before the body changes.
      const std::map<std::size_t, std::set<TensorId>> running = running_maxima(op);
      for (Region& inner : op.regions) changed |= visit(inner);
      if (!running.empty()) {
        append_with_surrogate(emitter, std::move(op), running);
        changed = true;
      } else if (const TensorId result = op.result; invariance_.maxima.contains(result) && op.code != Detach) {
        emitter.detach(emitter.make(std::move(op), emitter.dtype(result), emitter.shape(result)));
        out.back().result = result;
      } else {
        out.push_back(std::move(op));
      }
    }
    region = std::move(out);
    return changed;
  }

 private:
  [[nodiscard]] std::map<std::size_t, std::set<TensorId>> running_maxima(const Op& op) const {
    std::map<std::size_t, std::set<TensorId>> found;
    for (std::size_t position = 0; position < op.arguments.size(); ++position) {
      if (!invariance_.running.contains(op.arguments[position])) continue;
      std::set<TensorId> values = RunningMaximum(op, position, invariance_.maxima).values();
      // Otherwise the first iteration must still rescale what it is given.
      if (!invariance_.running.at(op.arguments[position])) values.erase(op.arguments[position]);
      const auto is_alike = [&](TensorId value) {
        const Tensor& last = program_[op.results[position]];
        return program_[value].dtype == last.dtype && program_[value].shape == last.shape;
      };
      if (!values.empty() && std::ranges::all_of(values, is_alike)) found[position] = values;
    }
    bool stores = false;
    if (!found.empty()) for_each_outer_access(op, [&](const Op& access, TensorId) { stores |= access.code == Store; });
    if (stores) found.clear();
    return found;
  }

  void append_with_surrogate(Emitter& emitter, Op loop, const std::map<std::size_t, std::set<TensorId>>& running) {
    Cloner cloner(program_);
    Region surrogate;
    cloner.append(loop, surrogate);
    const std::vector<TensorId> values = loop.results;
    emitter.add(std::move(loop));
    Rebinder fix(program_);
    for (const auto& [position, versions] : running) {
      const TensorId last = emitter.detach(values[position]);
      for (const TensorId version : versions) fix.replace(cloner.rebinder().replacement(version), last);
    }
    rebind_all(fix, surrogate[0].regions[0]);
    const std::vector<TensorId> surrogates = surrogate[0].results;
    emitter.add(std::move(surrogate[0]));
    for (std::size_t position = 0; position < values.size(); ++position) {
      if (!is_float(emitter.dtype(values[position]))) continue;
      const TensorId taker = running.contains(position) ? TensorId::None : surrogates[position];
      later_uses_.replace(values[position], emitter.detach(values[position], taker));
    }
  }

  Program& program_;
  ShiftInvariance invariance_;
  Rebinder later_uses_{program_};
};

/// Makes `exp(m - m)` the constant 1, which `simplify` may not, since `m` may be infinite.
void fold_rescaling(Program& program) {
  std::set<TensorId> zeros;
  std::set<TensorId> constants;
  walk_mutable(program.body, [&](Op& op) {
    const auto is_zero = [&](std::size_t input) { return zeros.contains(op.inputs[input]); };
    if (op.code == Constant) constants.insert(op.result);
    if ((op.code == Sub && op.inputs[0] == op.inputs[1]) || (op.code == Remap && is_zero(0)) ||
        (op.code == Mul && is_zero(0) && constants.contains(op.inputs[1]))) {
      zeros.insert(op.result);
    } else if ((op.code == Exp || op.code == Exp2) && is_zero(0)) {
      op = {.code = Constant, .result = op.result, .attributes = Literal{.real = 1}, .where = op.where};
    }
  });
}

}  // namespace

void detach_invariant_maxima(Program& program, const std::set<TensorId>& outputs) {
  if (!Rewriter(program, find_shift_invariance(program, outputs)).visit(program.body)) return;
  simplify(program);
  fold_rescaling(program);
  simplify(program);
}

}  // namespace tw::autodiff
