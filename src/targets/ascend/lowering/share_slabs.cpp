#include <algorithm>
#include <map>

#include "ir/walk.h"
#include "targets/ascend/lowering/lower.h"

namespace tw::ascend {
namespace {

/// When a tensor is in use in one region, by how many of the region's own barriers have been passed.
struct Lifetime {
  const Region* region;
  int first = INT32_MAX, last = -1;
};

/// Which local tensors are never in use at once, with no barrier but those that the program already has.
class Lifetimes {
 public:
  explicit Lifetimes(const Program& program) : program_(program) { visit(program.body, nullptr); }

  [[nodiscard]] bool are_apart(TensorId one, TensorId other) const {
    const std::vector<Lifetime>& a = paths_.at(one);
    const std::vector<Lifetime>& b = paths_.at(other);
    // Any barrier in a region that both are in will do, unless an outer loop runs its stages at once.
    for (std::size_t depth = 0; depth < std::min(a.size(), b.size()) && a[depth].region == b[depth].region; ++depth) {
      const auto [is_pipelined, repeats, barriers] = regions_.at(a[depth].region);
      if (is_pipelined) return false;
      const auto [early, late] = std::minmax(a[depth], b[depth], [](auto& x, auto& y) { return x.first < y.first; });
      if (early.last < late.first) return !repeats || early.first > 0 || late.last < barriers;
    }
    return false;
  }

 private:
  struct RegionInfo {
    bool is_pipelined;
    bool repeats;  ///< Its end may run at the same time as its next start.
    int barriers;
  };

  void visit(const Region& region, const Op* parent) {
    open_.push_back({&region, 0, 0});
    for (const Op& op : region) {
      if (op.code == OpCode::Barrier) open_.back().last = ++open_.back().first;
      if (op.code == OpCode::Declare) {
        paths_[op.result] = open_;
        paths_[op.result].back() = {&region};
      } else if (op.code == OpCode::For || op.code == OpCode::If) {
        for (const Region& inner : op.regions) visit(inner, &op);
      } else {
        for (const Footprint& access : footprints(program_, op)) use(access.tensor);
      }
    }
    const bool is_pipelined =
        parent != nullptr && parent->code == OpCode::For && parent->as<Loop>().initiation_interval > 0;
    regions_[&region] = {is_pipelined, parent != nullptr, open_.back().first};
    open_.pop_back();
  }

  void use(TensorId tensor) {
    const auto path = paths_.find(tensor);
    if (path == paths_.end()) return;
    Lifetime& life = path->second.back();
    life.last = open_[path->second.size() - 1].last;
    life.first = std::min(life.first, life.last);
  }

  const Program& program_;
  std::vector<Lifetime> open_;
  /// From the program's body down to the region that declares the tensor.
  std::map<TensorId, std::vector<Lifetime>> paths_;
  std::map<const Region*, RegionInfo> regions_;
};

}  // namespace

void share_slabs(const Plan& plan, std::vector<Slab>& slabs) {
  const Lifetimes lifetimes(plan.program);
  // Largest first, so that a small tensor does not start a slab that a large one then stretches.
  std::ranges::sort(slabs, {},
                    [&](const Slab& slab) { return std::pair(-plan.sizes.typical(slab.bytes, 1 << 30), slab.tensor); });
  std::map<std::size_t, std::vector<TensorId>> users;
  for (std::size_t position = 0; position < slabs.size(); ++position) {
    Slab& slab = slabs[position];
    const auto host = std::ranges::find_if(users, [&](const auto& entry) {
      return slabs[entry.first].owner == slab.owner &&
             std::ranges::all_of(entry.second, [&](TensorId user) { return lifetimes.are_apart(user, slab.tensor); });
    });
    if (host == users.end()) {
      users[position] = {slab.tensor};
      continue;
    }
    host->second.push_back(slab.tensor);
    slabs[host->first].bytes = max(slabs[host->first].bytes, slab.bytes);
    slab.shares = slabs[host->first].name;
  }
}

}  // namespace tw::ascend
