#include "builder/builder.h"

#include <algorithm>

#include "builder/control.h"
#include "builder/escape.h"
#include "builder/may_alias.h"
#include "builder/state.h"
#include "builder/transfer.h"

namespace tw {

Builder::Builder(std::string name) : state_(std::make_unique<BuilderState>()) {
  state_->program.name = std::move(name);
}

Builder::~Builder() = default;

void Builder::at(Location where, std::shared_ptr<const TileHints> hints) {
  state_->where = std::move(where);
  state_->hints = std::move(hints);
}

const Location& Builder::where() const { return state_->where; }

void Builder::fail(ErrorKind kind, const std::string& message) const { state_->fail(kind, message); }

const Program& Builder::program() const { return state_->program; }

Variable Builder::resolve(Value value) {
  const Handle& handle = state_->handle(value);
  if (handle.released) internal_error("a tensor was used after its front end released it");
  lift(*state_, value, state_->scopes.current());
  check_present(*this, handle.presence);
  return handle.variable;
}

Sym Builder::resolve(const Sym& value) {
  const Scope& scope = state_->scopes.current();
  Sym usable = value;
  if (!state_->visible(value, scope)) {
    usable = lift(*state_, value, scope);
    check_present(*this, was_computed(*state_, value, scope));
  }
  return state_->shortened(usable);
}

const Variable& Builder::describe(Value value) const { return state_->handle(value).variable; }

bool Builder::has(Value value) const { return state_->handles.contains(value); }

Value Builder::add(Variable variable) { return state_->add_handle(std::move(variable), state_->scopes.current()); }

void Builder::emit(Op op) {
  const TensorId target = op.target;
  state_->put(state_->here(), std::move(op));
  if (target != TensorId::None) propagate_write(*state_, target);
}

TensorId Builder::emit(Op op, DType dtype, Shape shape) {
  return state_->put(state_->here(), std::move(op), dtype, std::move(shape));
}

Shape Builder::valid_shape(TensorId tensor) { return put_valid_shape(*state_, state_->here(), tensor); }

std::optional<Sym> Builder::recently_read(TensorId tensor, const std::vector<Sym>& index) const {
  constexpr std::size_t kMostOpsBack = 64;
  const Scope& scope = state_->scopes.current();
  const std::size_t since = scope.nested.empty() ? 0 : scope.nested.back().first;
  for (std::size_t back = 1; back <= kMostOpsBack && since + back <= scope.ops.size(); ++back) {
    const Op& op = scope.ops[scope.ops.size() - back];
    if (op.target != TensorId::None) break;
    if (op.code == OpCode::ReadScalar && op.inputs[0] == tensor && op.as<Binding>().values == index) {
      return op.as<Binding>().symbols[0];
    }
  }
  return std::nullopt;
}

bool Builder::is_parameter(TensorId tensor) const { return state_->facts(tensor).is_parameter; }

bool Builder::from_data(const Sym& value) const { return state_->from_data(value); }

int Builder::add_message(ErrorKind kind, std::string text, std::size_t fields) {
  std::vector<Message>& messages = state_->program.messages;
  messages.push_back({.kind = kind, .text = std::move(text), .where = state_->where, .fields = fields});
  return static_cast<int>(messages.size() - 1);
}

void Builder::check(const Sym& condition, ErrorKind kind, std::string text, std::vector<Sym> values) {
  const Sym holds = ne(condition, 0);
  if (holds == Sym(1) || state_->scopes.knows(holds)) return;
  const bool always_reached = state_->scopes.current().depth == 0;
  const auto is_constant = [](const Sym& value) { return value.constant().has_value(); };
  if (holds == Sym(0) && always_reached && std::ranges::all_of(values, is_constant)) {
    std::vector<std::int64_t> numbers(values.size());
    std::ranges::transform(values, numbers.begin(), &Sym::offset);
    throw failure({.kind = kind, .text = std::move(text), .where = state_->where, .fields = numbers.size()}, numbers);
  }
  const int message = add_message(kind, std::move(text), values.size());
  emit({.code = OpCode::Check,
        .attributes = Assertion{.condition = holds, .message = message, .values = std::move(values)}});
  state_->scopes.learn(holds);
}

void Builder::assume_no_broadcast(const Sym& a, const Sym& b) {
  const std::pair pair(std::min(a, b), std::max(a, b));
  if (a != b && std::ranges::find(state_->equal_dims, pair) == state_->equal_dims.end()) {
    state_->equal_dims.push_back(pair);
  }
}

void Builder::expect_write(Value value) { state_->facts(describe(value).tensor).role = Role::Declared; }

void Builder::expect_read(Value value) { state_->facts(describe(value).tensor).role = Role::View; }

void Builder::name(Value value, std::string_view name, int rank) {
  if (!has(value) || describe(value).alias_of) return;
  const TensorId tensor = describe(value).tensor;
  TensorFacts& facts = state_->facts(tensor);
  if (facts.is_parameter || facts.name_rank <= rank) return;
  facts.name_rank = rank;
  state_->program[tensor].name = name;
}

}  // namespace tw
