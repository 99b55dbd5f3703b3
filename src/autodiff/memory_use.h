#pragma once

#include <map>
#include <set>

#include "autodiff/activity.h"
#include "passes/analysis/dependence.h"

namespace tw::autodiff {

/// What the reverse sweep must do about the primal's stores.
class MemoryUse {
 public:
  MemoryUse(const Program& program, const Activity& is_active);

  /// The outer tensors whose contents must be put back before the op is reversed, because it overwrites what a loop or
  /// a branch may read when that is run again.
  [[nodiscard]] std::set<TensorId> to_restore(const Op& op) const;

  /// Whether a store may replace elements that an earlier one needs the gradient of, which must then be cleared.
  [[nodiscard]] bool hides_gradient(const Op& store) const { return hiding_.contains(&store); }

  [[nodiscard]] bool is_read(TensorId memory) const { return read_.contains(memory); }
  [[nodiscard]] bool is_written(TensorId memory) const { return stores_.contains(memory); }

 private:
  struct Write {
    const Op* op;
    std::vector<const Op*> loops;  ///< Around it, within the life of its target.
  };

  void survey(const Region& region, std::vector<const Op*>& path);
  bool may_follow(const Write& later, const Write& earlier, bool is_later_in_order);

  const Program& program_;
  std::map<TensorId, std::size_t> depths_;  ///< Of the declarations.
  std::map<TensorId, std::vector<Write>> stores_;
  std::set<TensorId> read_;
  std::set<TensorId> read_again_;  ///< By a construct that has started so far.
  std::set<const Op*> restored_;
  std::set<const Op*> hiding_;
  std::map<std::pair<const Op*, TensorId>, bool> is_independent_;
};

/// Whether no iteration touches what another writes, in one tensor.
bool is_independent_in(const Program& program, const Op& loop, TensorId memory);

/// Visits an op and everything in it, but for the accesses to tensors that it declares.
void for_each_outer_access(const Op& op, const std::function<void(const Op& access, TensorId memory)>& visit);

}  // namespace tw::autodiff
