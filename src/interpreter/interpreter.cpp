#include "interpreter/interpreter.h"

#include <algorithm>
#include <cstring>
#include <exception>
#include <unordered_map>

#include "interpreter/block.h"
#include "interpreter/state.h"
#include "interpreter/tensor_ops.h"
#include "ir/walk.h"
#include "support/text.h"

namespace tw::interpreter {
namespace {

/// An op costs about as much time as this many elements.
constexpr std::int64_t kOpWork = 32;

Observed observed(const Array& array, DType dtype) {
  const auto bytes = static_cast<std::size_t>(info(dtype).bytes);
  Observed copy{dtype, array.valid(), std::vector<std::byte>(static_cast<std::size_t>(volume(array.valid())) * bytes)};
  std::byte* next = copy.data.data();
  for_each_point(array.valid(), [&](Point point) {
    const std::uint64_t bits = array.is_written(point) ? convert(array.read(point), dtype).bits : 0;
    std::memcpy(next, &bits, bytes);
    next += bytes;
  });
  return copy;
}

/// Runs regions: control flow, scalars, and the lives of tensors.
class Interpreter {
 public:
  Interpreter(const Program& program, Observer* observer) : state_(program, observer), observer_(observer) {}

  void bind_arguments(std::span<const tl::Argument> arguments) {
    const Program& program = state_.program();
    if (arguments.size() != program.parameters.size()) internal_error("interpreter: wrong number of arguments");
    for (std::size_t position = 0; position < arguments.size(); ++position) {
      bind_argument(program.parameters[position], arguments[position]);
    }
    for (const Parameter& parameter : program.parameters) {
      if (parameter.kind == Parameter::Kind::Integer) continue;
      const Shape& shape = program[parameter.tensor].shape;
      const Extents& given = state_.tensor(parameter.tensor).shape();
      if (state_.values(shape) != given) {
        internal_error(cat("interpreter: a parameter of shape ", shape, " was given [", join(given), "]"));
      }
    }
  }

  void run(const Region& region) {
    const std::vector<std::vector<TensorId>>& dying = last_uses(region);
    for (std::size_t position = 0; position < region.size(); ++position) {
      run_located(region[position]);
      for (const TensorId tensor : dying[position]) state_.release(tensor);
    }
    for (const Op& op : region) {
      for (const Sym& symbol : defined_symbols(op)) state_.unbind(symbol);
    }
  }

 private:
  void bind_argument(const Parameter& parameter, const tl::Argument& argument) {
    const auto bind_if_free = [&](const Sym& symbol, std::int64_t value) {
      if (symbol.is_symbol() && !state_.is_bound(symbol)) state_.bind(symbol, value);
    };
    if (parameter.kind == Parameter::Kind::Integer) {
      bind_if_free(parameter.symbol, integer_value(load_element(DType::I64, argument.data)));
      return;
    }
    const Tensor& tensor = state_.program()[parameter.tensor];
    for (std::size_t dim = 0; dim < tensor.shape.size(); ++dim) bind_if_free(tensor.shape[dim], argument.shape[dim]);
    for (std::size_t dim = 0; dim < tensor.strides.size(); ++dim) {
      bind_if_free(tensor.strides[dim], argument.strides[dim]);
    }
    state_.define(parameter.tensor, Array(tensor.dtype, argument, tensor.shape.size()));
  }

  /// For each op of the region, the region's tensors that no later op mentions.
  const std::vector<std::vector<TensorId>>& last_uses(const Region& region) {
    const auto [entry, is_new] = last_uses_.try_emplace(&region, region.size());
    if (!is_new) return entry->second;
    std::unordered_map<TensorId, std::size_t> last;
    for (std::size_t position = 0; position < region.size(); ++position) {
      const auto note = [&](TensorId tensor) {
        if (const auto found = last.find(tensor); found != last.end()) found->second = position;
      };
      const auto note_uses = [&](const Op& op) {
        note(op.target);
        for (const TensorId input : op.inputs) note(input);
      };
      note_uses(region[position]);
      for (const Region& inner : region[position].regions) walk(inner, note_uses);
      for (const TensorId defined : defined_tensors(region[position])) last[defined] = position;
    }
    for (const auto& [tensor, position] : last) entry->second[position].push_back(tensor);
    return entry->second;
  }

  void run_located(const Op& op) {
    state_.tick(kOpWork);
    try {
      run(op);
    } catch (const Violation& violation) {
      throw Error(ErrorKind::Internal, cat("interpreter: ", info(op.code).name, " ", violation.what()), op.where);
    } catch (const Error& error) {
      if (error.kind() != ErrorKind::Memory || error.where() != nullptr) throw;
      throw Error(error.kind(), error.message(), op.where);
    }
  }

  void run(const Op& op) {
    switch (op.code) {
      case OpCode::For: run_loop(op); break;
      case OpCode::If:
        run(op.regions.at(state_.value(op.as<Formula>().value) != 0 ? 0 : 1));
        receive(op.results);
        break;
      case OpCode::Yield: pass_on(op.inputs); break;
      case OpCode::Condition: goes_on_[&op] = state_.value(op.as<Formula>().value) != 0; break;
      case OpCode::Barrier: break;
      case OpCode::Block: run_block(op, state_); break;
      case OpCode::Let: bind(op, state_.values(op.as<Binding>().values)); break;
      case OpCode::ReadScalar:
        bind(op, {integer_value(state_.tensor(op.inputs[0]).read(state_.values(op.as<Binding>().values)))});
        break;
      case OpCode::ValidShape: bind(op, state_.tensor(op.inputs[0]).valid()); break;
      case OpCode::Check:
        if (state_.value(op.as<Assertion>().condition) == 0) fail_check(op, state_, {});
        break;
      case OpCode::CheckEach: check_each(op, state_); break;
      case OpCode::Observe: observe(op); break;
      case OpCode::Store:
        report(op, op.inputs[0], op.target);
        store(op, state_);
        break;
      case OpCode::Assign:
        report(op, op.inputs[0], op.target);
        assign(op, state_);
        break;
      default:
        if (op.code == OpCode::Declare) take_memory(op);
        state_.define(op.result, compute(op, state_));
        state_.tick(volume(state_.tensor(op.result).valid()));
        report(op, op.result, op.result);
    }
  }

  void run_loop(const Op& op) {
    const auto& loop = op.as<Loop>();
    const std::int64_t trips = state_.value(loop.trips);
    if (loop.independent && state_.program().stage != Stage::Recorded) {
      run_backwards(op, trips);
    } else {
      const auto condition = std::ranges::find(op.regions[0], OpCode::Condition, &Op::code);
      pass_on(op.inputs);
      for (std::int64_t iteration = 0; iteration < trips; ++iteration) {
        receive(op.arguments);
        run_iteration(op, iteration);
        if (loop.conditional && !goes_on_.at(&*condition)) break;
      }
      receive(op.results);
    }
    state_.unbind(loop.index);
  }

  void pass_on(std::span<const TensorId> values) {
    for (const TensorId value : values) passed_.push_back(state_.tensor(value).clone());
  }

  void receive(std::span<const TensorId> tensors) {
    for (std::size_t position = 0; position < tensors.size(); ++position) {
      if (passed_.at(position).shape() != state_.values(state_.program()[tensors[position]].shape)) {
        throw Violation("carries a value whose shape changes");
      }
      state_.define(tensors[position], std::move(passed_[position]));
    }
    passed_.clear();
  }

  void run_iteration(const Op& op, std::int64_t iteration) {
    state_.bind(op.as<Loop>().index, iteration);
    state_.tick();
    loops_.push_back({&op, iteration});
    run(op.regions[0]);
    loops_.pop_back();
  }

  /// A pass that calls iterations independent when they are not gives a different result this way. As on the workers,
  /// the failure that counts is that of the first iteration to have one.
  void run_backwards(const Op& op, std::int64_t trips) {
    const std::size_t depth = loops_.size();
    std::exception_ptr earliest;
    for (std::int64_t remaining = trips; remaining > 0; --remaining) {
      try {
        run_iteration(op, remaining - 1);
      } catch (const Error& error) {
        if (error.kind() == ErrorKind::Internal) throw;
        earliest = std::current_exception();
        loops_.resize(depth);
      }
    }
    if (earliest) std::rethrow_exception(earliest);
  }

  void bind(const Op& op, const Extents& values) {
    const std::vector<Sym>& symbols = op.as<Binding>().symbols;
    if (symbols.size() != values.size()) throw Violation("binds the wrong number of symbols");
    for (std::size_t position = 0; position < symbols.size(); ++position) {
      state_.bind(symbols[position], values[position]);
    }
  }

  /// Ends the life of whichever tensor last had the memory that this Declare takes.
  void take_memory(const Op& op) {
    const TensorId reused = op.as<Storage>().reuses;
    if (reused == TensorId::None) {
      owners_[op.result] = occupants_[op.result] = op.result;
      return;
    }
    const auto found = owners_.find(reused);
    if (found == owners_.end()) throw Violation("reuses the memory of a tensor that was never declared");
    const TensorId owner = found->second;
    state_.release(occupants_[owner]);
    owners_[op.result] = owner;
    occupants_[owner] = op.result;
  }

  void observe(const Op& op) {
    if (observer_ == nullptr) return;
    std::vector<Observed> tensors;
    tensors.reserve(op.inputs.size());
    for (const TensorId input : op.inputs) {
      tensors.push_back(observed(state_.tensor(input), state_.tensor(input).dtype()));
    }
    observer_->observe(op, tensors, state_.values(op.as<Probe>().values), loops_);
  }

  void report(const Op& op, TensorId value, TensorId destination) {
    if (observer_ == nullptr || !observer_->wants_result(op)) return;
    observer_->computed(op, observed(state_.tensor(value), state_.tensor(destination).dtype()), loops_);
  }

  State state_;
  Observer* observer_;
  std::vector<LoopPosition> loops_;
  std::vector<Array> passed_;                    ///< From a yield, or the start of a loop, to what takes them.
  std::unordered_map<const Op*, bool> goes_on_;  ///< What each Condition last found.
  std::unordered_map<const Region*, std::vector<std::vector<TensorId>>> last_uses_;
  std::unordered_map<TensorId, TensorId> owners_;     ///< For a declared tensor, the first to have its memory.
  std::unordered_map<TensorId, TensorId> occupants_;  ///< For such an owner, the latest.
};

}  // namespace
}  // namespace tw::interpreter

namespace tw {

void interpret(const Program& program, std::span<const tl::Argument> arguments, Observer* observer) {
  interpreter::Interpreter running(program, observer);
  running.bind_arguments(arguments);
  running.run(program.body);
}

}  // namespace tw
