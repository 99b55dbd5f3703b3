#pragma once

#include <bitset>
#include <cstdint>
#include <limits>
#include <map>
#include <optional>
#include <string>
#include <unordered_map>
#include <utility>
#include <vector>

#include "builder/scopes.h"
#include "builder/variable.h"

namespace tw {

/// Index arithmetic written by hand stays well below this size, and so stays in view of the dependence analysis.
constexpr std::int64_t kLargestUnnamed = 64;

struct Handle {
  Variable variable;
  Scope* scope = nullptr;
  Sym presence = 1;  ///< Positive where it holds a value: see leaf.h.
  /// Other handles that may be the same object to the front end, each with the condition under which it is.
  std::map<Value, Sym> may_aliases;
  bool aliased = false;   ///< It is the root of an alias.
  bool released = false;  ///< The front end has dropped it.
};

struct SymbolFacts {
  Scope* scope = nullptr;
  bool from_data = false;
  bool is_parameter = false;
  std::optional<Sym> definition;  ///< Of a `Let`.
  std::optional<Sym> outside;     ///< What stands for it after its scope has ended.
};

/// What `check_usage` looks for in a tensor.
enum class Role : std::uint8_t {
  Plain,
  Declared,
  View,
  Slot,  ///< It takes a value across the edge of a loop or branch, so filling it is not the user's read.
};

/// Wider than any rank, since an operation may split dims on its way.
using DimSet = std::bitset<64>;

struct TensorFacts {
  Role role = Role::Plain;
  bool is_parameter = false;
  int depth = 0;                             ///< Of the scope that makes it.
  bool is_read = false, is_written = false;  ///< By any op so far.
  bool has_propagated_write =
      false;  ///< A write was repeated to or from it, so the IR does not show what the user did.
  std::optional<Value> owner;
  DimSet ragged_dims;                               ///< Those that may not be wholly valid: see whole_dims.h.
  int name_rank = std::numeric_limits<int>::max();  ///< See `Builder::name`.
};

/// `name = value`, where the name held an argument.
struct Rebinding {
  std::string name;
  TensorId argument;
  std::optional<Value> value;
  Location where;
};

/// Everything that a `Builder` knows.
struct BuilderState {
  Program program;
  Location where;
  std::shared_ptr<const TileHints> hints;
  Scopes scopes;
  std::vector<TensorFacts> tensors;
  std::unordered_map<Value, Handle> handles;
  std::unordered_map<SymbolId, SymbolFacts> symbols;
  std::map<Sym, Sym> names;                         ///< The symbol of each large expression.
  std::unordered_map<SymbolId, TensorId> counters;  ///< The variable behind each carried integer.
  std::vector<std::pair<Sym, Sym>> equal_dims;
  std::vector<Rebinding> rebindings;
  Substitution whole_extents;  ///< The size that each valid extent equals, where that is known.
  bool has_late_ragged_dims = false;
  bool stops_gradients = false;
  std::int64_t op_count = 0;
  std::map<int, std::int64_t> writes_by_depth;  ///< How many ops have written the tensors of each `TensorFacts::depth`.

  [[noreturn]] void fail(ErrorKind kind, const std::string& message) const;

  Place here() const { return end_of(scopes.current()); }
  TensorId add_tensor(Tensor tensor);
  Value add_handle(Variable variable, Scope& scope);

  /// Appends an op as it is, and notes the symbols that it defines.
  void put(Place place, Op op);
  TensorId put(Place place, Op op, DType dtype, Shape shape);

  /// The expression or, if it is large, a name for it. The `Let` goes as far out as its symbols allow.
  Sym shortened(const Sym& value);

  Handle& handle(Value value);
  SymbolFacts& facts(const Sym& symbol);
  TensorFacts& facts(TensorId tensor) { return tensors[static_cast<std::size_t>(tensor)]; }

  /// The innermost scope that defines one of its symbols, or null if it has none.
  Scope* innermost(const Sym& value);
  bool visible(const Sym& value, const Scope& from);
  bool visible(const Shape& shape, const Scope& from);
  bool from_data(const Sym& value);
};

/// A new symbol with those constant bounds.
Sym symbol_like(std::string name, const Interval& like);

/// The handle that owns the elements.
inline Value root_of(BuilderState& state, Value value) { return state.handle(value).variable.alias_of.value_or(value); }

}  // namespace tw
