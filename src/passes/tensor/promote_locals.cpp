#include "passes/tensor/promote_locals.h"

#include <algorithm>
#include <map>
#include <set>

#include "ir/walk.h"
#include "passes/analysis/addressing.h"
#include "passes/common/editing.h"

namespace tw {
namespace {

using enum OpCode;

/// The local tensors that act as variables. One that a loop fills a slice at a time stays memory, so that the loop's
/// iterations stay independent.
class Variables {
 public:
  explicit Variables(const Program& program) : program_(program) {
    survey(program.body, 0);
    for (const auto& [tensor, local] : locals_) {
      if (local.is_replaced_inside || (local.is_written_inside && local.has_only_corners)) found_.insert(tensor);
    }
    // A copy of a variable is one too, so that `y = index_add(y, ...)` is one chain of values.
    for (const auto& [copy, source] : copies_) {
      if (found_.contains(source)) found_.insert(copy);
    }
  }

  [[nodiscard]] bool contains(TensorId tensor) const { return found_.contains(tensor); }

 private:
  struct Local {
    int depth = 0;
    bool is_written = false;
    bool is_written_inside = false;  ///< In a loop or a branch that it is declared outside.
    bool is_replaced_inside = false;
    bool has_only_corners = true;
  };

  void survey(const Region& region, int depth) {
    for (const Op& op : region) {
      if (op.code == Declare) locals_[op.result].depth = depth;
      if (op.code == Load && covers_memory(program_, op)) snapshots_[op.result] = op.inputs[0];
      if (const auto local = locals_.find(op.target); local != locals_.end()) add_store(op, local->second, depth);
      for (const Region& inner : op.regions) survey(inner, depth + 1);
    }
  }

  void add_store(const Op& op, Local& local, int depth) {
    const bool is_whole = covers_memory(program_, op);
    if (is_whole && !local.is_written && snapshots_.contains(op.inputs[0]))
      copies_.emplace_back(op.target, snapshots_[op.inputs[0]]);
    local.is_written = true;
    local.is_written_inside |= depth > local.depth;
    local.is_replaced_inside |= depth > local.depth && is_whole;
    local.has_only_corners &=
        is_plain_store(op) && is_leading_corner(op.as<Access>().index, program_[op.inputs[0]].shape);
  }

  const Program& program_;
  std::map<TensorId, Local> locals_;
  std::map<TensorId, TensorId> snapshots_;
  std::vector<std::pair<TensorId, TensorId>> copies_;
  std::set<TensorId> found_;
};

class Promoter {
 public:
  explicit Promoter(Program& program) : program_(program), variables_(program), rebinder_(program) {}

  Region promote(Region region) {
    Region out;
    for (std::size_t position = 0; position < region.size(); ++position) {
      Op& op = region[position];
      rebinder_.apply(op);
      if (!op.regions.empty()) {
        promote_construct(op);
      } else if (op.code == Declare && variables_.contains(op.result)) {
        op.code = Empty;
        op.attributes = {};
        op.result = new_version(op.result);
      } else if (variables_.contains(op.target)) {
        if (!promote_store(op, std::span(region).subspan(position + 1))) continue;
      } else if (!op.inputs.empty() && variables_.contains(op.inputs[0]) && !promote_read(op)) {
        continue;
      }
      out.push_back(std::move(op));
    }
    return out;
  }

 private:
  TensorId new_version(TensorId variable) {
    const TensorId version = current_[variable] = program_.add(program_[variable]);
    versions_.insert(version);
    return version;
  }

  /// These two return whether anything is left of the op.
  bool promote_read(Op& op) {
    const bool is_whole = op.code == Load && covers_memory(program_, op);
    op.inputs[0] = current_.at(op.inputs[0]);
    if (is_whole) {
      rebinder_.replace(op.result, op.inputs[0]);
    } else if (op.code == Load) {
      op.code = Remap;
      op.attributes = Mapping{op.as<Access>().index, program_[op.result].shape};
    }
    return !is_whole;
  }

  bool promote_store(Op& op, std::span<const Op> later) {
    const TensorId variable = op.target;
    const TensorId value = op.inputs[0];
    if (covers_memory(program_, op) && program_[value].dtype == program_[variable].dtype &&
        (versions_.contains(value) || is_only_passed_on(variable, later))) {
      current_[variable] = value;
      return false;
    }
    op.code = Insert;
    op.inputs.push_back(current_.at(variable));
    op.target = TensorId::None;
    op.result = new_version(variable);
    return true;
  }

  /// Whether what was just stored goes straight into a loop or a branch, or out of the region. Otherwise the store
  /// becomes an Insert, which keeps the place where the user had the value computed.
  [[nodiscard]] bool is_only_passed_on(TensorId variable, std::span<const Op> later) const {
    constexpr std::size_t kMostOpsPassed = 256;
    for (const Op& op : later.first(std::min(later.size(), kMostOpsPassed))) {
      if (!op.regions.empty()) return std::ranges::count(carried_by(op), variable) > 0;
      const bool reduces = op.code == Reduce || op.code == Scan || op.code == Sort || op.code == Matmul;
      const bool stores = op.code == Store && (op.target == variable || !variables_.contains(op.target));
      if (reduces || stores || std::ranges::count(op.inputs, variable) > 0) return false;
    }
    return later.size() <= kMostOpsPassed;
  }

  /// The outer variables that it writes, in the order of their last stores.
  [[nodiscard]] std::vector<TensorId> carried_by(const Op& construct) const {
    std::vector<TensorId> carried;
    for (const Region& region : construct.regions) {
      walk(region, [&](const Op& op) {
        if (!current_.contains(op.target)) return;
        std::erase(carried, op.target);
        carried.push_back(op.target);
      });
    }
    return carried;
  }

  void promote_construct(Op& op) {
    const std::vector<TensorId> carried = carried_by(op);
    const auto values = [&] {
      std::vector<TensorId> found(carried.size());
      std::ranges::transform(carried, found.begin(), [&](TensorId variable) { return current_.at(variable); });
      return found;
    };
    if (op.code == For) {
      op.inputs = values();
      for (const TensorId variable : carried) op.arguments.push_back(new_version(variable));
    }
    const std::vector<TensorId> on_entry = values();
    for (Region& region : op.regions) {
      for (std::size_t position = 0; position < carried.size(); ++position)
        current_[carried[position]] = on_entry[position];
      region = promote(std::move(region));
      if (!carried.empty()) region.push_back({.code = Yield, .inputs = values(), .where = op.where});
    }
    for (const TensorId variable : carried) op.results.push_back(new_version(variable));
  }

  Program& program_;
  Variables variables_;
  Rebinder rebinder_;
  std::map<TensorId, TensorId> current_;  ///< The value of each variable that has been declared.
  std::set<TensorId> versions_;           ///< The values that were made for variables.
};

}  // namespace

void promote_locals(Program& program) { program.body = Promoter(program).promote(std::move(program.body)); }

}  // namespace tw
