#include "autodiff/derivative.h"

#include <algorithm>
#include <cstdlib>

#include "autodiff/activity.h"
#include "autodiff/combiners.h"
#include "autodiff/index_maps.h"
#include "autodiff/loops.h"
#include "autodiff/memory_use.h"
#include "autodiff/residuals.h"
#include "autodiff/reverse.h"
#include "autodiff/saved_outputs.h"
#include "autodiff/sink_values.h"
#include "autodiff/softmax.h"
#include "autodiff/stages.h"
#include "ir/walk.h"
#include "passes/common/remove_dead_code.h"
#include "support/text.h"

namespace tw {
namespace {

using namespace autodiff;

std::int64_t tape_budget() {
  constexpr std::int64_t kSecondLevelCache = 2 << 20;
  const char* given = std::getenv("TILEWRIGHT_TAPE_BYTES");
  return given != nullptr ? std::strtoll(given, nullptr, 10) : kSecondLevelCache;
}

/// The primal as a function that writes only local tensors, with the backward's parameters.
class Setup {
 public:
  Setup(const Program& primal, const std::vector<bool>& wanted, const std::vector<bool>& seeded,
        const std::vector<Residual>& residuals)
      : program_(primal), entry_(program_, prologue_) {
    program_.name += "_backward";
    std::erase_if(program_.parameters, [](const Parameter& each) { return each.kind == Parameter::Kind::Result; });
    std::vector<TensorId> saved;
    saved.reserve(residuals.size());
    for (const Residual& residual : residuals) saved.push_back(add_argument(residual.like));
    const std::map<TensorId, TensorId> locals = localise_outputs(primal, seeded);
    std::set<TensorId> outputs;
    for (std::size_t position = 0; position < seeded.size(); ++position) {
      if (!seeded[position]) continue;
      const TensorId output = primal.parameters[position].tensor;
      request_.seeds[locals.at(output)] = add_argument(gradient_of(output, wanted[position]));
      outputs.insert(locals.at(output));
    }
    program_.body.insert(program_.body.begin(), prologue_.begin(), prologue_.end());
    merge_equal_dims();
    for (std::size_t position = 0; position < wanted.size(); ++position) {
      if (!wanted[position]) continue;
      const TensorId input = primal.parameters[position].tensor;
      request_.gradients[input] = program_.add(gradient_of(input, false));
      program_.parameters.push_back({Parameter::Kind::Result, request_.gradients[input]});
    }
    keep_only(outputs);
    clear_locals();
    count_trips(program_);
    detach_invariant_maxima(program_, outputs);
    for (std::size_t each = 0; each < residuals.size(); ++each) {
      const int output = residuals[each].output;
      if (output >= 0) load_output(program_, locals.at(primal.parameters[output].tensor), saved[each]);
    }
    load_residuals(program_, residuals, saved);
    split_divided_loops(program_);
    linearise_combiners(program_);
  }

  Program differentiate(bool is_differentiable) {
    request_.is_differentiable = is_differentiable;
    Reversed reversed = reverse(program_, request_);
    if (!reversed.tapes.empty()) {
      request_.only_taped = add_checkpoints(program_, reversed.tapes, tape_budget());
      reversed = reverse(program_, request_);
    }
    sink_values(reversed.program);
    for (const auto& [argument, shape] : own_shapes_) reversed.program[argument].shape = shape;
    return std::move(reversed.program);
  }

 private:
  [[nodiscard]] Tensor gradient_of(TensorId tensor, bool is_after_call) const {
    const Tensor& primal = program_[tensor];
    return {primal.dtype, primal.shape, cat(is_after_call ? "grad_new_" : "grad_", primal.name)};
  }

  /// A dim of an argument must be a symbol of its own, so a check ties it to the others.
  TensorId add_argument(Tensor tensor) {
    for (std::size_t dim = 0; dim < tensor.shape.size(); ++dim) {
      const Sym wanted = max(tensor.shape[dim], 0);
      if (wanted.constant()) continue;
      tensor.shape[dim] = Sym::symbol(cat(tensor.name, "_shape_", dim), 0);
      std::string name = tensor.name;
      std::erase(name, '{');
      program_.messages.push_back(
          {ErrorKind::Shape, cat('\'', name, "' must have the size {} in dim ", dim, ", but has {}"), nullptr, 2});
      const auto message = static_cast<int>(program_.messages.size()) - 1;
      entry_.add({.code = OpCode::Check,
                  .attributes = Assertion{eq(tensor.shape[dim], wanted), message, {wanted, tensor.shape[dim]}}});
      if (!wanted.is_symbol()) formulas_[tensor.shape[dim].id()] = wanted;
    }
    const TensorId argument = program_.add(std::move(tensor));
    program_.parameters.push_back({Parameter::Kind::Tensor, argument});
    return argument;
  }

  std::map<TensorId, TensorId> localise_outputs(const Program& primal, const std::vector<bool>& seeded) {
    const std::vector<bool> written = written_tensors(primal);
    std::map<TensorId, TensorId> locals;
    Rebinder rebinder(program_);
    for (std::size_t position = 0; position < seeded.size(); ++position) {
      const auto& [kind, output, symbol] = primal.parameters[position];
      if (kind == Parameter::Kind::Integer ||
          !(written[number(output)] || seeded[position] || kind == Parameter::Kind::Result))
        continue;
      const Tensor& tensor = primal[output];
      const TensorId local = locals[output] = entry_.declare(tensor.dtype, tensor.shape, tensor.name);
      if (kind == Parameter::Kind::Tensor) entry_.store(local, entry_.load(output));
      rebinder.replace(output, local);
    }
    rebind_all(rebinder, program_.body);
    return locals;
  }

  /// Of two dims that are checked to be equal, one stands for both from the start, even in the arguments' shapes. So
  /// reading all of a tensor is seen to be that.
  void merge_equal_dims() {
    const SymbolFilter varies = defined_in(program_.body);
    Region checks;
    Rebinder rebinder(program_);
    std::erase_if(program_.body, [&](const Op& op) {
      if (op.code != OpCode::Check || op.as<Assertion>().condition.kind() != Sym::Kind::IsZero) return false;
      bool is_known = true;
      for_each_expression(op, [&](const Sym& value) {
        for_each_symbol(value, [&](const Sym& symbol) { is_known &= !varies(symbol); });
      });
      if (!is_known) return false;
      checks.push_back(op);
      equate(substitute(op.as<Assertion>().condition.operands()[0], rebinder.symbols()), rebinder.symbols());
      return true;
    });
    for (const auto& [id, formula] : formulas_) rebinder.symbols().emplace(id, substitute(formula, rebinder.symbols()));
    rebind_all(rebinder, program_.body);
    program_.body.insert(program_.body.begin(), checks.begin(), checks.end());
    for (const Parameter& parameter : program_.parameters) {
      if (parameter.kind != Parameter::Kind::Tensor) continue;
      own_shapes_[parameter.tensor] = program_[parameter.tensor].shape;
      for (Sym& size : program_[parameter.tensor].shape) size = substitute(size, rebinder.symbols());
    }
  }

  static void equate(const Sym& difference, Substitution& equalities) {
    if (difference.kind() != Sym::Kind::Sum) return;
    const Sym newest = difference.operands().back();
    const Sym other = difference.coefficients().back() > 0 ? newest - difference : newest + difference;
    if (!newest.is_symbol() || !(other.is_symbol() || other.constant()) || !provably_le(0, other)) return;
    for (auto& [id, value] : equalities) value = substitute(value, {{newest.id(), other}});
    equalities[newest.id()] = other;
  }

  /// What leads only to outputs with no gradient might otherwise stop a maximum from being detached.
  void keep_only(const std::set<TensorId>& outputs) {
    const std::size_t count = program_.parameters.size();
    for (const TensorId output : outputs) program_.parameters.push_back({Parameter::Kind::Result, output});
    remove_dead_code(program_);
    program_.parameters.resize(count);
  }

  /// A tape or a copy may take in elements that the primal never writes. Where none does, the zeros are dead.
  void clear_locals() {
    std::set<TensorId> copied;
    walk(program_.body, [&](const Op& op) {
      if (op.regions.empty()) return;
      for_each_outer_access(op, [&](const Op& access, TensorId memory) {
        if (access.code != OpCode::Store) copied.insert(memory);
      });
    });
    walk(program_.body, [&](const Op& op) {
      if (op.code == OpCode::Store && op.as<Access>().combiner != Combiner::None) copied.insert(op.target);
    });
    for_each_region(program_.body, [&](Region& region) {
      Region out;
      for (Op& op : region) {
        const TensorId memory = op.code == OpCode::Declare ? op.result : TensorId::None;
        Emitter emitter(program_, out, op.where);
        out.push_back(std::move(op));
        if (copied.contains(memory))
          emitter.store(memory, emitter.constant(emitter.dtype(memory), emitter.shape(memory), 0));
      }
      region = std::move(out);
    });
  }

  Program program_;
  Region prologue_;
  Emitter entry_;
  Request request_;
  Substitution formulas_;
  std::map<TensorId, Shape> own_shapes_;
};

std::vector<bool> arguments_read(const Program& program) {
  const std::vector<int> uses = count_uses(program);
  std::vector<bool> reads;
  for (const Parameter& parameter : program.parameters) {
    if (parameter.kind == Parameter::Kind::Result) break;
    reads.push_back(parameter.kind == Parameter::Kind::Integer || uses[number(parameter.tensor)] > 0);
  }
  return reads;
}

}  // namespace

struct Derivative::State {
  Program graph;
  std::vector<bool> wanted;
  std::vector<bool> outputs;
  std::vector<bool> varying;
  std::vector<Residual> residuals;
  std::optional<Program> forward;

  void find_outputs() {
    std::vector<TensorId> sources;
    for (std::size_t position = 0; position < wanted.size(); ++position) {
      if (wanted[position]) sources.push_back(graph.parameters[position].tensor);
    }
    const Activity activity(graph, sources, {});
    for (std::size_t position = 0; position < outputs.size(); ++position) {
      varying.push_back(outputs[position] && activity.varies(graph.parameters[position].tensor));
    }
  }

  /// Those that the backward turns out to read when it is offered them all.
  void choose_residuals() {
    std::vector<Residual> offered = find_residuals(graph);
    // Beside other residuals an output would have to be written twice.
    if (offered.empty()) offered = find_saved_outputs(graph);
    const std::vector<bool> reads = arguments_read(Setup(graph, wanted, varying, offered).differentiate(false));
    const auto first = static_cast<std::size_t>(std::ranges::count_if(
        graph.parameters, [](const Parameter& each) { return each.kind != Parameter::Kind::Result; }));
    // Another choice of seeds may need the other results of a loop.
    std::set<TensorId> groups;
    for (std::size_t each = 0; each < offered.size(); ++each) {
      if (reads[first + each]) groups.insert(offered[each].group);
    }
    std::ranges::copy_if(offered, std::back_inserter(residuals),
                         [&](const Residual& each) { return groups.contains(each.group); });
  }

  void make_forward() {
    Program saving = graph;
    std::vector<TensorId> memories;
    for (const Residual& residual : residuals) {
      saving.parameters.push_back({Parameter::Kind::Result, memories.emplace_back(saving.add(residual.like))});
      if (residual.output >= 0) save_output(saving, graph.parameters[residual.output].tensor, memories.back());
    }
    save_residuals(saving, residuals, memories);
    forward = to_recorded(std::move(saving));
  }
};

Derivative::Derivative(const Program& primal, std::vector<bool> wanted, const std::vector<int>& same_as) {
  auto state = std::make_shared<State>(State{to_tensor_graph(primal, same_as), std::move(wanted)});
  state->wanted.resize(primal.parameters.size());
  std::vector<bool> written = written_tensors(primal);
  for (std::size_t position = 0; position < same_as.size(); ++position) {
    if (same_as[position] < 0 || !written[number(primal.parameters[position].tensor)]) continue;
    written[number(primal.parameters[position].tensor)] = false;
    written[number(primal.parameters.at(same_as[position]).tensor)] = true;
  }
  for (std::size_t position = 0; position < primal.parameters.size(); ++position) {
    const auto& [kind, tensor, symbol] = primal.parameters[position];
    const bool is_float_tensor = kind != Parameter::Kind::Integer && is_float(primal[tensor].dtype);
    state->outputs.push_back(is_float_tensor && (kind == Parameter::Kind::Result || written[number(tensor)]));
    if (state->wanted[position] && (!is_float_tensor || kind == Parameter::Kind::Result)) {
      throw Error(ErrorKind::Type, cat("only the float arguments of '", primal.name, "' have gradients"));
    }
  }
  state->find_outputs();
  state->choose_residuals();
  if (!state->residuals.empty()) state->make_forward();
  state_ = std::move(state);
}

const std::vector<bool>& Derivative::outputs() const { return state_->outputs; }
const std::vector<bool>& Derivative::varying_outputs() const { return state_->varying; }
const std::optional<Program>& Derivative::forward() const { return state_->forward; }

std::vector<int> Derivative::saved_outputs() const {
  std::vector<int> positions;
  for (const Residual& residual : state_->residuals) {
    if (residual.output >= 0) positions.push_back(residual.output);
  }
  return positions;
}

Backward Derivative::backward(const std::vector<bool>& seeded, bool uses_residuals) const {
  if (seeded.size() != state_->outputs.size()) internal_error("a backward needs an entry for each parameter");
  for (std::size_t position = 0; position < seeded.size(); ++position) {
    if (seeded[position] && !state_->outputs[position]) {
      throw Error(ErrorKind::Value, cat("only the float outputs of '", state_->graph.name, "' take gradients"));
    }
  }
  Setup setup(state_->graph, state_->wanted, seeded, uses_residuals ? state_->residuals : std::vector<Residual>());
  Program program = setup.differentiate(!uses_residuals);
  std::vector<bool> reads = arguments_read(program);
  return {to_recorded(std::move(program)), std::move(reads)};
}

}  // namespace tw
