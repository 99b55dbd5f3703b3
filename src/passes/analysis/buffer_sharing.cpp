#include "passes/analysis/buffer_sharing.h"

#include <algorithm>
#include <ranges>
#include <set>

namespace tw {
namespace {

/// The regions around an op, outermost first, each with its parent.
using Path = std::vector<std::pair<const Op*, const Region*>>;

bool exclude_each_other(const Path& a, const Path& b) {
  const auto [first, second] = std::ranges::mismatch(a, b);
  return first != a.end() && second != b.end() && first->first == second->first;
}

class Sharing {
 public:
  explicit Sharing(const Program& program) : program_(program) {
    Path path;
    survey(program.body, path);
    // The last use of a value is the one that may overwrite it.
    for (const Use& use : uses_ | std::views::reverse) link(use);
  }

  std::unordered_map<TensorId, TensorId> classes() {
    std::unordered_map<TensorId, TensorId> found;
    for (const auto& [value, node] : nodes_) found[value] = leader(value);
    return found;
  }

 private:
  struct Node {
    TensorId parent;
    std::size_t depth;
    std::set<const Op*> carriers;  ///< Of the whole class, in its leader.
    std::vector<const Path*> linked_at;
  };
  struct Use {
    TensorId value;
    TensorId successor;
    Path path;
  };

  void survey(const Region& region, Path& path) {
    for (const Op& op : region) {
      if (op.code == OpCode::Empty || op.code == OpCode::Insert) nodes_[op.result] = {op.result, path.size()};
      if (op.code == OpCode::Insert) uses_.push_back({op.inputs.back(), op.result, path});
      for (std::size_t position = 0; op.code == OpCode::Yield && position < op.inputs.size(); ++position) {
        uses_.push_back({op.inputs[position], path.back().first->results[position], path});
      }
      for (std::size_t position = 0; position < op.results.size(); ++position) {
        const TensorId result = op.results[position];
        nodes_[result] = {result, path.size(), {&op}};
        if (op.code != OpCode::For) continue;
        nodes_[op.arguments[position]] = {result, path.size() + 1};
        uses_.push_back({op.inputs[position], result, path});
      }
      for (const Region& inner : op.regions) {
        path.emplace_back(&op, &inner);
        survey(inner, path);
        path.pop_back();
      }
    }
  }

  TensorId leader(TensorId value) {
    while (nodes_.at(value).parent != value) {
      TensorId& parent = nodes_.at(value).parent;
      value = parent = nodes_.at(parent).parent;
    }
    return value;
  }

  void link(const Use& use) {
    const auto found = nodes_.find(use.value);
    if (found == nodes_.end() || program_[use.value].shape != program_[use.successor].shape) return;
    Node& node = found->second;
    const auto is_loop = [](const auto& step) { return step.first->code == OpCode::For; };
    const auto is_exclusive = [&](const Path* other) { return exclude_each_other(*other, use.path); };
    if (std::ranges::any_of(use.path | std::views::drop(node.depth), is_loop) ||
        !std::ranges::all_of(node.linked_at, is_exclusive))
      return;
    Node& from = nodes_.at(leader(use.value));
    Node& to = nodes_.at(leader(use.successor));
    if (&from != &to) {
      if (std::ranges::any_of(from.carriers, [&](const Op* carrier) { return to.carriers.contains(carrier); })) return;
      to.carriers.merge(from.carriers);
      from.parent = to.parent;
    }
    node.linked_at.push_back(&use.path);
  }

  const Program& program_;
  std::unordered_map<TensorId, Node> nodes_;
  std::vector<Use> uses_;
};

}  // namespace

std::unordered_map<TensorId, TensorId> share_buffers(const Program& program) { return Sharing(program).classes(); }

}  // namespace tw
