#include "passes/execute/plan_scratch.h"

#include <algorithm>
#include <map>

#include "passes/analysis/addressing.h"
#include "passes/analysis/dependence.h"
#include "passes/common/editing.h"

namespace tw {
namespace {

Sym bytes_of(const Tensor& tensor) { return product(tensor.shape) * info(tensor.dtype).bytes; }

class ScratchPlanner {
 public:
  ScratchPlanner(const Program& program, const Machine& machine)
      : program_(program), stack_left_(machine.stack_bytes) {}

  void plan(Region& region) {
    declare_at_first_use(region);
    std::map<TensorId, std::size_t> last_use;
    for (std::size_t position = 0; position < region.size(); ++position) {
      for (const Footprint& access : footprints(program_, region[position])) last_use[access.tensor] = position;
    }
    std::multimap<std::size_t, Slot> in_use;  // By last use.
    std::vector<Slot> free;
    for (std::size_t position = 0; position < region.size(); ++position) {
      Op& op = region[position];
      if (op.code != OpCode::Declare) continue;
      while (!in_use.empty() && in_use.begin()->first < position)
        free.push_back(in_use.extract(in_use.begin()).mapped());
      if (const std::optional<Slot> slot = place(op, free)) in_use.emplace(last_use[op.result], *slot);
    }
  }

 private:
  /// Memory that a tensor took, and may pass on.
  struct Slot {
    TensorId tenant;
    Sym bytes;
  };

  /// Earlier passes move declarations out of their way, which would lengthen lifetimes.
  void declare_at_first_use(Region& region) const {
    Region ordered;
    std::map<TensorId, Op> waiting;
    for (Op& op : region) {
      if (op.code == OpCode::Declare) {
        waiting.emplace(op.result, std::move(op));
        continue;
      }
      for (const Footprint& access : footprints(program_, op)) {
        if (auto declaration = waiting.extract(access.tensor)) ordered.push_back(std::move(declaration.mapped()));
      }
      ordered.push_back(std::move(op));
    }
    region = std::move(ordered);
  }

  std::optional<Slot> place(Op& declaration, std::vector<Slot>& free) {
    constexpr std::int64_t kLargestOnStack = 256;
    constexpr std::ptrdiff_t kMostSlotsTried = 16;
    auto& storage = declaration.as<Storage>();
    const Sym bytes = bytes_of(program_[declaration.result]);
    if (const std::optional<std::int64_t> most = most_bytes(program_[declaration.result]);
        most && *most <= std::min(kLargestOnStack, stack_left_)) {
      storage.space = MemorySpace::Stack;
      stack_left_ -= std::max<std::int64_t>(*most, 8);
      return std::nullopt;
    }
    // The latest to be freed is the likeliest to be in the cache.
    const auto last = free.rbegin() + std::min(std::ssize(free), kMostSlotsTried);
    const auto fit =
        std::find_if(free.rbegin(), last, [&](const Slot& slot) { return provably_le(bytes, slot.bytes); });
    if (fit == last) return Slot{declaration.result, bytes};
    storage.reuses = fit->tenant;
    Slot slot{declaration.result, fit->bytes};
    free.erase(std::next(fit).base());
    return slot;
  }

  const Program& program_;
  std::int64_t stack_left_;
};

}  // namespace

void plan_scratch(Program& program, const Machine& machine) {
  ScratchPlanner planner(program, machine);
  for_each_region(program.body, [&](Region& region) { planner.plan(region); });
  program.stage = Stage::Execute;
}

}  // namespace tw
