// The scalar part of a loop, which an inspector runs first, to say what each iteration is going to touch.
#pragma once

#include <set>
#include <string>
#include <vector>

#include "passes/analysis/dependence.h"

namespace tw {

class Inspection {
 public:
  Inspection(const Program& program, const Op& loop);

  /// Why the loop cannot be inspected. Empty if it can.
  [[nodiscard]] const std::string& obstacle() const { return obstacle_; }
  /// The integers that pass from one iteration to the next.
  [[nodiscard]] const std::vector<TensorId>& carried() const { return carried_; }
  /// The other tensors that it writes, besides an iteration's own.
  [[nodiscard]] const std::vector<TensorId>& watched() const { return watched_; }

  /// Whether the scalar part can run the op or, for a loop or a branch, knows which way it goes.
  [[nodiscard]] bool runs(const Op& op) const;
  /// Whether the op, or one inside it, computes something that the scalar part needs or touches a watched tensor.
  [[nodiscard]] bool needs(const Op& op) const;

  struct Bounds {
    Sym exists = 1;
    std::vector<Sym> low, high;  ///< `high` is one past the last.
  };
  /// In symbols that the scalar part has.
  [[nodiscard]] Bounds bounds_of(const Footprint& access) const;

 private:
  void find_unknowns(const Region& region, bool is_reached);
  void find_obstacle(const Op& loop);
  [[nodiscard]] bool moves(const Sym& value) const;
  [[nodiscard]] bool is_known(const Sym& value) const;
  [[nodiscard]] bool is_watched(TensorId tensor) const;
  [[nodiscard]] std::string name_of(TensorId tensor) const;

  const Program& program_;
  std::set<TensorId> own_;
  std::set<MemoryId> written_;
  std::set<TensorId> integers_;  ///< Local scalars, all of whose stores in the loop the scalar part can make.
  std::set<SymbolId> moving_;    ///< The symbols that may differ from one iteration to the next.
  std::set<SymbolId> unknown_;
  std::vector<TensorId> carried_;
  std::vector<TensorId> watched_;
  std::string obstacle_;
};

}  // namespace tw
