#include "autodiff/reverse.h"

#include <algorithm>
#include <ranges>
#include <utility>

#include "autodiff/adjoints.h"
#include "autodiff/index_maps.h"
#include "autodiff/loops.h"
#include "autodiff/memory_use.h"
#include "autodiff/rules.h"
#include "ir/walk.h"
#include "passes/analysis/addressing.h"
#include "passes/common/cloning.h"
#include "passes/common/remove_dead_code.h"
#include "passes/tensor/drop_gradient_rules.h"
#include "support/text.h"

namespace tw::autodiff {
namespace {

using enum OpCode;

std::vector<TensorId> keys_of(const std::map<TensorId, TensorId>& map) {
  const auto keys = std::views::keys(map);
  return {keys.begin(), keys.end()};
}

/// A Remap, or a Load with no indirect dim.
const Index* view_index(const Op* op) {
  if (op != nullptr && op->code == Remap) return &op->as<Mapping>().index;
  return op != nullptr && op->code == Load && op->inputs.size() == 1 ? &op->as<Access>().index : nullptr;
}

class Reverser {
 public:
  Reverser(const Program& primal, const Request& request, Program& program)
      : primal_(primal),
        request_(request),
        is_active_(primal, keys_of(request.gradients), keys_of(request.seeds)),
        memory_(primal, is_active_),
        definitions_(definitions(primal)),
        uses_(count_uses(primal)),
        cloner_(program),
        emitter_(program, program.body),
        adjoints_(emitter_) {}

  void run() {
    check_differentiable(primal_, is_active_);
    for (const TensorId parameter : keys_of(request_.gradients)) adjoints_.start(parameter, parameter);
    reverse(primal_.body, [&] {
      for (const auto& [memory, seed] : request_.seeds) {
        if (is_active_(memory)) adjoints_.add(memory, emitter_.load(seed));
      }
    });
    for (const auto& [parameter, result] : request_.gradients) adjoints_.write(parameter, result);
  }

  /// Once dead code is gone.
  [[nodiscard]] std::map<const Op*, TapeUse> tape_uses() {
    const std::vector<int> uses = count_uses(emitter_.program());
    const auto is_used = [&](TensorId tensor) { return uses[number(tensor)] > 0; };
    std::map<const Op*, TapeUse> found;
    for (const auto& [loop, sweep] : sweeps_) {
      TapeUse use{.needs_results = std::ranges::any_of(sweep.results, is_used)};
      for_each_outer_access(*loop, [&](const Op& access, TensorId memory) {
        use.needs_results |= access.code == Store && memory_.is_read(memory);
      });
      for (std::size_t position = 0; position < sweep.tapes.size(); ++position) {
        if (is_used(sweep.tapes[position].steps)) use.taped.push_back(sweep.taped[position]);
      }
      if (!use.taped.empty()) found[loop] = use;
    }
    return found;
  }

 private:
  /// What the forward sweep leaves for the reverse of an op.
  struct Sweep {
    std::vector<Tape> tapes;
    std::vector<TensorId> taped;  ///< The primal's tensor for each.
    std::vector<TensorId> results;
    Region restores;
  };

  TensorId copy_of(TensorId primal) { return cloner_.rebinder().replacement(primal); }
  Sym copy_of(const Sym& primal) { return substitute(primal, cloner_.rebinder().symbols()); }

  /// The op on the copies of its tensors and symbols, without its regions.
  Op copy_of(const Op& op) {
    Op copy{op.code, op.inputs, copy_of(op.result), copy_of(op.target), op.attributes};
    for (TensorId& input : copy.inputs) input = copy_of(input);
    rewrite_expressions(copy, [&](const Sym& value) { return copy_of(value); });
    return copy;
  }

  void add(TensorId primal, TensorId gradient) {
    if (is_active_(primal)) adjoints_.add(primal, gradient);
  }

  /// `seed` runs between the two sweeps, and gives the region's results their gradients.
  void reverse(const Region& region, const std::function<void()>& seed) {
    for (const Op& op : region) {
      emitter_.set_where(op.where);
      recompute(op);
      for (const TensorId made : op.result != TensorId::None ? std::vector{op.result} : op.results) {
        if (is_active_(made)) adjoints_.start(made, copy_of(made));
      }
    }
    seed();
    for (const Op& op : region | std::views::reverse) {
      emitter_.set_where(op.where);
      if (const auto sweep = sweeps_.find(&op); sweep != sweeps_.end()) {
        std::ranges::move(sweep->second.restores, std::back_inserter(emitter_.out()));
      }
      reverse(op);
    }
  }

  void recompute(const Op& op) {
    if (op.code == Yield || op.code == Backpropagate) return;
    if (op.code == Cotangent) {
      cloner_.rebinder().replace(op.result, cotangents_.at(&op));
      return;
    }
    Region copies;
    cloner_.append(op, copies);
    if (!request_.is_differentiable) drop_gradient_rules_in(copies);
    std::vector<TensorId> overwritten;
    std::vector<TensorId> taped = op.arguments;
    for (const TensorId memory : memory_.to_restore(op)) {
      // A branch that the copy has decided may have taken the stores with it.
      if (stores_to(emitter_.program(), copy_of(memory), copies).empty()) continue;
      overwritten.push_back(copy_of(memory));
      taped.push_back(memory);
    }
    if (op.code == For) {
      const bool needs_results = op.results.empty() || !request_.only_taped.contains(op.results[0]);
      Sweep& sweep = sweeps_[&op] = {.taped = taped, .results = copies[0].results};
      sweep.tapes = append_taped(emitter_, std::move(copies[0]), overwritten, needs_results);
      return;
    }
    for (const TensorId memory : overwritten) {
      const Box box = written_box(emitter_.program(), memory, copies);
      const TensorId old = emitter_.load(memory, index_in(box), lengths_of(box));
      sweeps_[&op].restores.push_back(make_store(memory, old, index_in(box), op.where));
    }
    std::ranges::move(copies, std::back_inserter(emitter_.out()));
  }

  void reverse(const Op& op) {
    if (op.code == For || op.code == If) {
      reverse_construct(op);
    } else if (op.code == Store) {
      reverse_store(op);
    } else if (op.result != TensorId::None && op.code != Declare && !adjoints_.is_zero(op.result)) {
      reverse_value(op, {&emitter_, adjoints_.whole(op.result)});
    }
  }

  void reverse_value(const Op& op, Value gradient) {
    const Op copy = copy_of(op);
    switch (op.code) {
      case Remap: adjoints_.add_at(op.inputs[0], {.index = copy.as<Mapping>().index}, {}, gradient.id); return;
      case Load:
      case Gather: adjoints_.add_at(op.inputs[0], copy.as<Access>(), copy.indirect_inputs(), gradient.id); return;
      case Insert: reverse_insert(op, copy, gradient.id); return;
      case Reduce:
      case Scan: add(op.inputs[0], sum_gradient(copy, gradient).id); return;
      case Matmul:
        for (const std::size_t operand : {0, 1}) reverse_matmul(op, copy, operand, gradient);
        return;
      case Div:
        if (reverse_broadcast_quotient(op, copy, gradient)) return;
        break;
      case PackedMatmul: add(op.inputs.back(), gradient.id); return;
      case Detach:
        if (op.inputs.size() > 1) add(op.inputs[1], gradient.id);
        return;
      default: break;
    }
    if (info(op.code).group != OpGroup::Elementwise) internal_error(cat(info(op.code).name, " has no derivative"));
    for (std::size_t input = 0; input < op.inputs.size(); ++input) {
      if (!is_active_(op.inputs[input]) || !passes_gradient(primal_, op, input)) continue;
      const bool other_is_data = op.inputs.size() == 2 && is_data(op.inputs[1 - input]);
      add(op.inputs[input], elementwise_gradient(copy, input, gradient, other_is_data).id);
    }
  }

  [[nodiscard]] bool is_data(TensorId value) const {
    const Op* op = definitions_[number(value)];
    if (op == nullptr) return false;
    if (op->code == Remap || op->code == Copy || op->code == Cast) return is_data(op->inputs[0]);
    return op->code == Load || op->code == Constant;
  }

  /// A value that repeats its source along some axes, so that its gradient can be summed along those early.
  struct Broadcast {
    const Op* view = nullptr;
    Index index;
    Shape shape;  ///< With 1 along those axes.
    std::vector<int> repeated;
  };

  /// Of its first `rank` axes.
  std::optional<Broadcast> broadcast_of(TensorId value, std::size_t rank) {
    const Op* view = definitions_[number(value)];
    if (view_index(view) == nullptr || memory_.is_written(view->inputs[0])) return std::nullopt;
    const Op copy = copy_of(*view);
    Broadcast found{view, *view_index(&copy), emitter_.shape(copy.result)};
    bool may_be_empty = false;
    for (int axis = 0; axis < static_cast<int>(rank); ++axis) {
      if (dims_along(found.index, axis) != 0 || found.shape[axis] == 1) continue;
      found.repeated.push_back(axis);
      may_be_empty |= !provably_le(1, std::exchange(found.shape[axis], 1));
    }
    // An empty view may point anywhere.
    if (may_be_empty && !stays_within(found.index, found.shape, emitter_.shape(copy.inputs[0]))) return std::nullopt;
    return found.repeated.empty() ? std::nullopt : std::optional(found);
  }

  bool reverse_broadcast_quotient(const Op& op, const Op& copy, Value gradient) {
    const std::optional<Broadcast> divisor = broadcast_of(op.inputs[1], primal_[op.result].shape.size());
    if (!divisor) return false;
    const TensorId source = divisor->view->inputs[0];
    const Value small{&emitter_, emitter_.read(copy_of(source), divisor->view->code == Load, {.index = divisor->index},
                                               {}, divisor->shape)};
    const auto of_input = [&](std::size_t input) {
      return broadcast_quotient_gradient(copy, input, gradient, small, divisor->repeated).id;
    };
    if (is_active_(op.inputs[1])) adjoints_.add_at(source, {.index = divisor->index}, {}, of_input(1));
    if (is_active_(op.inputs[0])) adjoints_.add(op.inputs[0], of_input(0));
    return true;
  }

  void reverse_matmul(const Op& op, const Op& copy, std::size_t operand, Value gradient) {
    const TensorId input = op.inputs[operand];
    if (!is_active_(input)) return;
    // A weight's gradient is one matmul over the rows of all batches.
    const std::optional<Broadcast> weight = broadcast_of(input, primal_[input].shape.size() - 2);
    unsigned shared = 0;
    for (const int axis : weight ? weight->repeated : std::vector<int>()) shared |= 1U << axis;
    const TensorId found = matmul_gradient(copy, operand, gradient, shared, is_transposed(input)).id;
    if (weight) {
      adjoints_.add_at(weight->view->inputs[0], {.index = weight->index}, {}, found);
    } else {
      adjoints_.add(input, found);
    }
  }

  /// Whether a matrix is a view whose columns are rows of its source.
  [[nodiscard]] bool is_transposed(TensorId matrix) const {
    Index index = identity_index(primal_[matrix].shape.size());
    const Sym rows = index[index.size() - 2];
    for (const Op* op = definitions_[number(matrix)]; view_index(op) != nullptr;) {
      index = compose(*view_index(op), index);
      op = definitions_[number(op->inputs[0])];
    }
    return !index.empty() && index.back().axes() == rows.axes();
  }

  /// Where several elements of a scatter go to one place, only the last stays there.
  TensorId of_last_writers(const Op& write, const Shape& destination, TensorId gradient) {
    const auto& access = write.as<Access>();
    if (access.indirect_dims.empty() || access.combiner != Combiner::None) return gradient;
    const Shape shape = emitter_.shape(gradient);
    const Value own{&emitter_, emitter_.index_value(shape, position_in(shape, identity_index(shape.size()), ~0U))};
    const TensorId writers = emitter_.declare(DType::I64, destination, "last_writer");
    emitter_.store(writers, own.id, access, write.indirect_inputs());
    const Value last{&emitter_, emitter_.read(writers, true, access, write.indirect_inputs(), shape)};
    const Value all{&emitter_, gradient};
    return emitter_.mark_masked(select(last.apply(Eq, own), all, all.like(0)).id);
  }

  void reverse_insert(const Op& op, const Op& copy, TensorId gradient) {
    const auto& access = copy.as<Access>();
    const Shape shape = emitter_.shape(copy.inputs[0]);
    if (is_active_(op.inputs[0])) {
      const TensorId part = emitter_.read(gradient, false, access, copy.indirect_inputs(), shape);
      adjoints_.add(op.inputs[0], of_last_writers(copy, emitter_.shape(gradient), part));
    }
    if (access.combiner == Combiner::None) {
      const TensorId zeros = emitter_.mark_masked(emitter_.constant(emitter_.dtype(gradient), shape, 0));
      gradient = emitter_.insert(gradient, zeros, access, copy.indirect_inputs());
    }
    add(op.inputs.back(), gradient);
  }

  void reverse_store(const Op& op) {
    if (adjoints_.is_zero(op.target)) return;
    const bool is_home = adjoints_.is_home(op.target);
    if (is_home && covers_memory(primal_, op)) {
      add(op.inputs[0], adjoints_.whole(op.target));
      adjoints_.reset(op.target);
      return;
    }
    if (is_home) adjoints_.settle(op.target, memory_.hides_gradient(op));
    const Op copy = copy_of(op);
    const Shape shape = emitter_.shape(copy.inputs[0]);
    if (is_active_(op.inputs[0])) {
      const TensorId part = adjoints_.read(op.target, copy.as<Access>(), copy.indirect_inputs(), shape);
      adjoints_.add(op.inputs[0], of_last_writers(copy, emitter_.shape(copy.target), part));
    }
    if (memory_.hides_gradient(op)) adjoints_.clear(op.target, copy.as<Access>(), copy.indirect_inputs(), shape);
  }

  void reverse_construct(const Op& op) {
    if (is_gradient_rule(op)) {
      reverse_gradient_rule(op.regions[0]);
      return;
    }
    // For the memory that it writes, whether it also changes the gradient of that.
    std::map<TensorId, bool> written;
    std::set<TensorId> read;
    for_each_outer_access(op, [&](const Op& access, TensorId memory) {
      if (access.code == Load) read.insert(memory);
      if (access.code == Store && is_active_(memory)) written[memory] |= memory_.hides_gradient(access);
    });
    bool is_ordered = !memory_.to_restore(op).empty();
    for (auto& [memory, changes] : written) {
      changes |= read.contains(memory);
      if (adjoints_.is_home(memory)) adjoints_.settle(memory, changes);
      is_ordered |= changes && op.code == For && !is_independent_in(primal_, op, memory);
    }
    std::vector<TensorId> gradients;
    gradients.reserve(op.results.size());
    for (const TensorId result : op.results) {
      gradients.push_back(adjoints_.is_zero(result) ? TensorId::None : adjoints_.whole(result));
    }
    op.code == For ? reverse_loop(op, gradients, is_ordered) : reverse_branch(op, gradients);
  }

  void seed_yields(const Region& region, std::span<const TensorId> gradients) {
    for (std::size_t position = 0; position < gradients.size(); ++position) {
      if (gradients[position] != TensorId::None) add(region.back().inputs[position], gradients[position]);
    }
  }

  void reverse_branch(const Op& op, std::span<const TensorId> gradients) {
    Op branch{.code = If, .attributes = Formula{copy_of(op.as<Formula>().value)}, .regions = {Region(), Region()}};
    for (const std::size_t side : {0, 1}) {
      Region& outer = emitter_.redirect(branch.regions[side]);
      reverse(op.regions[side], [&] { seed_yields(op.regions[side], gradients); });
      emitter_.redirect(outer);
    }
    emitter_.set_where(op.where);
    emitter_.add(std::move(branch));
  }

  void reverse_loop(const Op& op, std::vector<TensorId> gradients, bool is_ordered) {
    // The gradient of a sum is the same in every iteration. Any other is carried backwards.
    std::map<std::size_t, TensorId> carried;
    for (std::size_t position = 0; position < op.arguments.size(); ++position) {
      if (!is_active_(op.arguments[position]) || is_summed(op, position, primal_, uses_)) continue;
      const Tensor like = emitter_.program()[copy_of(op.results[position])];
      const DType dtype = compute_type(like.dtype);
      const TensorId memory = emitter_.mark_masked(emitter_.declare(dtype, like.shape, "grad_" + like.name));
      const TensorId last = gradients[position];
      emitter_.store(memory, last != TensorId::None ? last : emitter_.constant(dtype, like.shape, 0));
      carried[position] = memory;
    }
    const auto load_carried = [&] {
      for (const auto& [position, memory] : carried) gradients[position] = emitter_.load(memory);
    };
    const Sym trips = copy_of(op.as<Loop>().trips);
    Op loop = make_loop(op.as<Loop>().index.name(), trips, op.where);
    const Sym step = loop.as<Loop>().index;
    Region& outer = emitter_.redirect(loop.regions[0]);
    start_iteration(op, is_ordered || !carried.empty() ? trips - 1 - step : step);
    reverse(op.regions[0], [&] {
      load_carried();
      seed_yields(op.regions[0], gradients);
    });
    emitter_.set_where(op.where);
    for (const auto& [position, memory] : carried) emitter_.store(memory, adjoints_.whole(op.arguments[position]));
    emitter_.redirect(outer);
    emitter_.add(std::move(loop));
    load_carried();
    for (std::size_t position = 0; position < gradients.size(); ++position) {
      if (gradients[position] != TensorId::None) add(op.inputs[position], gradients[position]);
    }
  }

  void start_iteration(const Op& op, const Sym& iteration) {
    cloner_.rebinder().replace(op.as<Loop>().index, iteration);
    const std::vector<Tape>& tapes = sweeps_.at(&op).tapes;
    for (std::size_t position = 0; position < tapes.size(); ++position) {
      const TensorId value = rewind(emitter_, tapes[position], iteration);
      if (position >= op.arguments.size()) continue;
      emitter_.program()[value].name = primal_[op.arguments[position]].name;
      cloner_.rebinder().replace(op.arguments[position], value);
      if (is_active_(op.arguments[position])) adjoints_.start(op.arguments[position], value);
    }
  }

  /// The user's backward runs here. It is then reversed only for the views between it and its inputs.
  void reverse_gradient_rule(const Region& rule) {
    const auto is_seeded = [&](const Op& op) { return op.code == Cotangent && !adjoints_.is_zero(op.inputs[0]); };
    if (std::ranges::none_of(rule, is_seeded)) return;
    for (const Op& op : rule) {
      if (op.code != Cotangent) continue;
      const Tensor output = emitter_.program()[copy_of(op.inputs[0])];
      cotangents_[&op] = is_seeded(op) ? adjoints_.whole(op.inputs[0])
                                       : emitter_.constant(compute_type(output.dtype), output.shape, 0);
    }
    reverse(rule, [&] {
      for (const Op& op : rule) {
        if (op.code != Backpropagate) continue;
        add(op.inputs[1], emitter_.cast(copy_of(op.inputs[0]), compute_type(primal_[op.inputs[1]].dtype)));
      }
    });
  }

  const Program& primal_;
  const Request& request_;
  Activity is_active_;
  MemoryUse memory_;
  std::vector<const Op*> definitions_;
  std::vector<int> uses_;
  Cloner cloner_;
  Emitter emitter_;
  Adjoints adjoints_;
  std::map<const Op*, Sweep> sweeps_;
  std::map<const Op*, TensorId> cotangents_;
};

}  // namespace

Reversed reverse(const Program& primal, const Request& request) {
  Reversed reversed{primal};
  reversed.program.body.clear();
  Reverser reverser(primal, request, reversed.program);
  reverser.run();
  remove_dead_recomputation(reversed.program);
  reversed.tapes = reverser.tape_uses();
  return reversed;
}

}  // namespace tw::autodiff
