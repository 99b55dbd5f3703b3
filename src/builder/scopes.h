#pragma once

#include <cstddef>
#include <cstdint>
#include <deque>
#include <set>
#include <utility>
#include <vector>

#include "ir/program.h"

namespace tw {

struct Construct;

/// A region being recorded. It can still take ops after it has ended, which is how values leave it.
struct Scope {
  Construct* construct = nullptr;  ///< Null for the kernel's body.
  Scope* parent = nullptr;
  int depth = 0;
  Sym entered = 1;  ///< Whether it runs at all, once its parent does.
  Region ops;
  std::vector<std::pair<std::size_t, Construct*>> nested;  ///< Each comes before the op at that position.
  std::vector<Sym> facts;
  const Scope* gradient_rule = nullptr;  ///< The innermost one that it is or lies in.

  /// Whether what it defines can be used in `other`.
  [[nodiscard]] bool encloses(const Scope& other) const;
};

/// Where to append an op.
struct Place {
  Scope* scope;
  Region* ops;
};

/// A loop or a branch.
struct Construct {
  int id = 0;
  Op op;
  Scope* parent = nullptr;
  std::vector<Scope*> scopes;
  Region preceding, following;
  std::int64_t ops_before = 0;  ///< How many the kernel had when this was opened.
  bool closed = false;
  bool is_while = false;  ///< Its trips do not say whether it is entered, so it goes inside an `If`.
  Sym continues = 1;      ///< The value of a loop's `Condition`.

  Place before() { return {parent, &preceding}; }
  Place after() { return {parent, &following}; }
};

inline Place end_of(Scope& scope) { return {&scope, &scope.ops}; }

/// The tree of regions, and the conditions that are known to hold in the current one.
class Scopes {
 public:
  Scopes();

  [[nodiscard]] Scope& current() const { return *current_; }
  Construct& construct(int id) { return constructs_.at(static_cast<std::size_t>(id)); }

  /// Starts a construct and enters its first region.
  Construct& open(Op op, const Sym& entered);
  /// Leaves one region of the innermost construct for its next.
  void next_region(const Sym& entered);
  Construct& close();
  /// Drops the constructs that are open below `depth`, with all they hold.
  void abandon(int depth);

  /// Makes any scope the current one for a while, with nothing known in it.
  class Visit {
   public:
    Visit(Scopes& scopes, Scope& scope)
        : scopes_(scopes), current_(std::exchange(scopes.current_, &scope)), facts_(std::exchange(scopes.facts_, {})) {}
    Visit(const Visit&) = delete;
    Visit& operator=(const Visit&) = delete;
    ~Visit() {
      scopes_.current_ = current_;
      scopes_.facts_ = std::move(facts_);
    }

   private:
    Scopes& scopes_;
    Scope* current_;
    std::set<Sym> facts_;
  };

  void learn(const Sym& condition);
  [[nodiscard]] bool knows(const Sym& condition) const { return facts_.contains(condition); }

  /// Moves all the ops into one region.
  Region assemble();

 private:
  void enter(Construct& construct, const Sym& entered);
  void leave();

  std::deque<Scope> scopes_;
  std::deque<Construct> constructs_;
  Scope* current_;
  std::set<Sym> facts_;
};

}  // namespace tw
