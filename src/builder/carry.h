// Values that pass from one iteration of the innermost loop to the next.
#pragma once

#include <map>
#include <optional>
#include <utility>
#include <vector>

#include "builder/carry_type.h"

namespace tw {

/// What one loop carries. Keep it across attempts at recording the loop, since it learns from those that fail. Each
/// attempt calls `prepare` before the loop opens, `begin` at the start of the body and `advance` at its end.
class Carries {
 public:
  /// The front end's number for a leaf, which is the same in every recording of the loop.
  using Key = int;
  /// The body may make the first, which is carried, the same object as the second.
  using Alias = std::pair<Key, Key>;

  struct Request {
    Key key = 0;
    CarryType type;
    Leaf initial;
  };

  /// `outer` has the tensors that the body can reach before the loop, by keys that no request has. `expected` comes
  /// from `aliases` of an earlier recording, and spares an attempt.
  Carries(std::map<Key, Value> outer, std::vector<Alias> expected)
      : outer_(std::move(outer)), expected_(expected), aliases_(std::move(expected)) {}

  void prepare(Builder& builder, const std::vector<Request>& requests);
  /// The values at the start of an iteration.
  std::vector<Leaf> begin(Builder& builder);
  /// False means that some tensors turn out to alias others, so the body must be recorded again.
  bool advance(Builder& builder, const std::vector<Leaf>& next);
  /// The values after the loop.
  std::vector<Leaf> finish(Builder& builder, int loop);

  [[nodiscard]] const std::vector<Alias>& aliases() const { return aliases_; }

 private:
  struct Carry {
    Key key = 0;
    CarryType type;
    Leaf initial, current, next;
    std::optional<Value> first;  ///< What the slot holds before the loop.
    TensorId slot = TensorId::None;

    [[nodiscard]] std::optional<Value> tensor(bool at_end) const { return (at_end ? next : initial).tensor(); }
  };
  /// A carried tensor may be the same object as an outer one, or as another carried one.
  struct Pairing {
    Key key = 0;
    std::optional<Value> outer;
    Key other_key = -1;

    friend bool operator==(const Pairing&, const Pairing&) = default;
  };

  [[nodiscard]] const Carry* find_tensor(Key key) const;
  void add_pairing(const Pairing& pairing);
  void pair_with_outer(BuilderState& state, Key key, Value value);
  void add_pairings(BuilderState& state, bool at_end);
  void begin_pairings(Builder& builder);
  void note_aliases(BuilderState& state, std::size_t from);

  std::map<Key, Value> outer_;
  std::vector<Alias> expected_, aliases_;
  std::vector<Carry> carries_;
  std::vector<Pairing> pairings_;
  std::vector<std::pair<Pairing, Sym>> flags_;
};

}  // namespace tw
