#include "autodiff/memory_use.h"

#include <algorithm>

#include "ir/walk.h"

namespace tw::autodiff {

using enum OpCode;

MemoryUse::MemoryUse(const Program& program, const Activity& is_active) : program_(program) {
  // Proofs are tried in pairs, so a limit keeps this linear.
  constexpr std::size_t kMostStores = 64;
  std::vector<const Op*> path;
  survey(program.body, path);
  for (const auto& [memory, writes] : stores_) {
    for (std::size_t later = 0; is_active(memory) && later < writes.size(); ++later) {
      if (writes[later].op->as<Access>().combiner != Combiner::None) continue;
      bool hides = writes.size() > kMostStores;
      for (std::size_t other = 0; !hides && other < writes.size(); ++other) {
        hides = is_active(writes[other].op->inputs[0]) && may_follow(writes[later], writes[other], other < later);
      }
      if (hides) hiding_.insert(writes[later].op);
    }
  }
}

void MemoryUse::survey(const Region& region, std::vector<const Op*>& path) {
  for (const Op& op : region) {
    if (op.code == Declare) depths_[op.result] = path.size();
    if (op.code == Load || op.code == ReadScalar) read_.insert(op.inputs[0]);
    if (op.code == Store) {
      Write write{&op};
      std::ranges::copy_if(std::span(path).subspan(depths_[op.target]), std::back_inserter(write.loops),
                           [](const Op* outer) { return outer->code == For; });
      stores_[op.target].push_back(std::move(write));
      if (read_again_.contains(op.target)) restored_.insert(&op);
    }
    if (op.regions.empty()) continue;
    for_each_outer_access(op, [&](const Op& access, TensorId memory) {
      if (access.code != Store) read_again_.insert(memory);
    });
    path.push_back(&op);
    for (const Region& inner : op.regions) survey(inner, path);
    path.pop_back();
  }
}

bool MemoryUse::may_follow(const Write& later, const Write& earlier, bool is_later_in_order) {
  const TensorId memory = later.op->target;
  for (const Op* loop : later.loops) {
    if (std::ranges::count(earlier.loops, loop) == 0) break;
    const auto [known, is_new] = is_independent_.try_emplace({loop, memory});
    if (is_new) known->second = is_independent_in(program_, *loop, memory);
    if (!known->second) return true;
  }
  return is_later_in_order &&
         may_overlap(program_, footprints(program_, *later.op)[0], footprints(program_, *earlier.op)[0]);
}

std::set<TensorId> MemoryUse::to_restore(const Op& op) const {
  std::set<TensorId> found;
  for_each_outer_access(op, [&](const Op& access, TensorId memory) {
    if (restored_.contains(&access)) found.insert(memory);
  });
  return found;
}

bool is_independent_in(const Program& program, const Op& loop, TensorId memory) {
  return iterations_are_independent(program, loop, [&](TensorId tensor) { return tensor != memory; });
}

void for_each_outer_access(const Op& op, const std::function<void(const Op&, TensorId)>& visit) {
  std::set<TensorId> own;
  const auto note = [&](const Op& inner) {
    for (const TensorId defined : defined_tensors(inner)) own.insert(defined);
    const TensorId memory = inner.code == Load || inner.code == ReadScalar ? inner.inputs[0] : inner.target;
    if (memory != TensorId::None && !own.contains(memory)) visit(inner, memory);
  };
  note(op);
  for (const Region& region : op.regions) walk(region, note);
}

}  // namespace tw::autodiff
