#include "builder/signature.h"

#include <algorithm>

#include "abi.h"
#include "builder/escape.h"
#include "builder/state.h"
#include "builder/transfer.h"
#include "builder/usage.h"
#include "support/text.h"

namespace tw {
namespace {

constexpr std::int64_t kLargestResultDim = 10'000;

Sym parameter_symbol(BuilderState& state, std::string name, std::optional<Sym> lower) {
  Sym symbol = Sym::symbol(std::move(name), std::move(lower));
  state.symbols[symbol.id()] = {.scope = &state.scopes.current(), .is_parameter = true};
  return symbol;
}

TensorId add_memory(BuilderState& state, Parameter::Kind kind, Tensor tensor) {
  const TensorId id = state.add_tensor(std::move(tensor));
  state.facts(id).is_parameter = true;
  state.program.parameters.push_back({.kind = kind, .tensor = id});
  return id;
}

/// The expression over parameters alone, if it has such a form.
std::optional<Sym> over_parameters(BuilderState& state, Sym value) {
  while (value.size() <= kLargestResultDim) {
    Substitution definitions;
    bool possible = true;
    for_each_symbol(value, [&](const Sym& symbol) {
      const SymbolFacts& facts = state.facts(symbol);
      if (facts.definition) definitions.emplace(symbol.id(), *facts.definition);
      possible &= facts.is_parameter || facts.definition.has_value();
    });
    if (!possible) break;
    if (definitions.empty()) return value;
    value = substitute(value, definitions);
  }
  return std::nullopt;
}

void zero_unless_whole(BuilderState& state, TensorId result, TensorId source) {
  const Tensor tensor = state.program[source];
  const Shape valid = put_valid_shape(state, state.here(), source);
  Sym partial = 0;
  for (std::size_t dim = 0; dim < valid.size(); ++dim) partial = logical_or(partial, lt(valid[dim], tensor.shape[dim]));
  if (partial == Sym(0)) return;
  Region ops;
  const Place inside{&state.scopes.current(), &ops};
  const TensorId zeros =
      state.put(inside, {.code = OpCode::Constant, .attributes = Literal{}},
                state.program[result].dtype == DType::F8E8M0 ? DType::F32 : tensor.dtype, state.program[result].shape);
  put_store_flat(state, inside, result, zeros);
  put_if(state, state.here(), partial, std::move(ops));
}

}  // namespace

Value add_tensor_parameter(Builder& builder, const std::string& name, DType dtype,
                           const std::vector<std::optional<Sym>>& dims) {
  if (dims.size() > tl::kMaxRank) {
    builder.fail(ErrorKind::Shape, cat('\'', name, "' has ", dims.size(), " dims; the most is ", tl::kMaxRank));
  }
  Shape shape;
  for (const std::optional<Sym>& dim : dims) {
    shape.push_back(dim ? *dim : parameter_symbol(builder.state(), cat(name, ".shape[", shape.size(), ']'), 0));
  }
  const TensorId tensor =
      add_memory(builder.state(), Parameter::Kind::Tensor, {.dtype = dtype, .shape = shape, .name = name});
  return builder.add({.tensor = tensor, .dtype = dtype, .shape = shape});
}

Sym add_integer_parameter(Builder& builder, const std::string& name, std::optional<Sym> lower) {
  Sym symbol = parameter_symbol(builder.state(), name, std::move(lower));
  builder.state().program.parameters.push_back({.kind = Parameter::Kind::Integer, .symbol = symbol});
  return symbol;
}

Value add_float_parameter(Builder& builder, const std::string& name) {
  const TensorId tensor = add_memory(builder.state(), Parameter::Kind::Tensor, {.dtype = DType::F64, .name = name});
  return builder.add({.tensor = tensor, .dtype = DType::F64, .weak = true});
}

int add_result(Builder& builder, Value value) {
  BuilderState& state = builder.state();
  const Variable variable = builder.resolve(value);
  Shape shape;
  for (const Sym& dim : variable.shape) {
    const std::optional<Sym> known = over_parameters(state, dim);
    if (!known) {
      builder.fail(ErrorKind::Shape,
                   cat("the returned tensor's shape ", variable.shape,
                       " is not known until the kernel runs, but results are allocated before that. Return a tensor "
                       "whose shape follows from the arguments' shapes, or write into an output argument"));
    }
    shape.push_back(*known);
  }
  const TensorId source = elements_at(builder, value, state.scopes.current());
  const TensorId result =
      add_memory(state, Parameter::Kind::Result, {.dtype = variable.dtype, .shape = shape, .name = "result"});
  zero_unless_whole(state, result, source);
  builder.emit({.code = OpCode::Store,
                .inputs = {source},
                .target = result,
                .attributes = Access{.index = identity_index(shape.size())}});
  return static_cast<int>(state.program.parameters.size() - 1);
}

void note_rebinding(Builder& builder, const std::string& name, Value previous, std::optional<Value> value) {
  BuilderState& state = builder.state();
  const TensorId tensor = builder.describe(previous).tensor;
  if (tensor != TensorId::None && builder.is_parameter(tensor) && value != previous) {
    state.rebindings.push_back({.name = name, .argument = tensor, .value = value, .where = state.where});
  }
}

std::vector<std::pair<Sym, Sym>> equal_dims(const Builder& builder) { return builder.state().equal_dims; }

Program finish(Builder& builder) {
  BuilderState& state = builder.state();
  if (state.scopes.current().depth != 0) internal_error("a loop or branch is still open at the end of the kernel");
  state.program.body = state.scopes.assemble();
  check_usage(state);
  return std::move(state.program);
}

}  // namespace tw
