#include <algorithm>

#include "cuda/abi.h"
#include "ir/walk.h"
#include "passes/analysis/addressing.h"
#include "passes/analysis/matmuls.h"
#include "targets/common/sizes.h"
#include "targets/cuda/blocks.h"
#include "targets/cuda/plan.h"

namespace tw::cuda {
namespace {

/// Beside no matmul, tiles take less, so that several blocks share a multiprocessor.
constexpr int kMostTileBytes = 40 << 10;
/// For a tensor of no fixed size: a tile of floats.
constexpr int kLikelyBytes = 16 << 10;
constexpr int kAlignment = 16;

class MemoryPlanner {
 public:
  MemoryPlanner(const Program& program, Plan& plan) : program_(program), plan_(plan), sizes_(program, {}) {
    int matmul_bytes = 0;
    walk(program.body, [&](const Op& op) {
      if (is_matmul(op)) matmul_bytes = std::max(matmul_bytes, matmul_shared_bytes(program, op));
    });
    plan.matmul_offset = tl::gpu::kExchangeBytes;
    plan.shared_bytes = top_ = plan.matmul_offset + matmul_bytes;
    limit_ = matmul_bytes > 0 ? kMostSharedBytes : kMostTileBytes;
  }

  void place(const Region& region, const std::optional<Sym>& teams, bool is_alone) {
    for (const Op& op : region) {
      if (op.code == OpCode::Declare) place(op.result, teams, is_alone);
      if (op.code == OpCode::If) {
        for (const Region& branch : op.regions) place(branch, teams, is_alone);
      }
      if (op.code != OpCode::For) continue;
      const Sharing sharing = plan_.sharing.at(&op);
      const std::optional<Sym> trips = sharing == Sharing::InOrder ? Sym(1) : sizes_.most(op.as<Loop>().trips);
      const int top = top_;
      // Each factor is capped, so that their product cannot wrap.
      constexpr std::int64_t kMostTeams = 1 << 16;
      place(op.regions[0],
            teams && trips ? std::optional(min(*teams * clamp(*trips, 1, kMostTeams), kMostTeams)) : std::nullopt,
            is_alone || sharing == Sharing::Singly);
      // The block syncs after each iteration that has memory, so whatever follows can have it.
      if (op.as<Loop>().independent) top_ = top;
    }
  }

 private:
  void place(TensorId id, const std::optional<Sym>& teams, bool is_alone) {
    if (plan_.variables.is_variable(id) || plan_.fused_sums.contains(id)) return;
    Placement& placement = plan_.places[id];
    const std::optional<std::int64_t> most = most_bytes(program_[id]);
    const bool is_known = most && *most <= kMostSharedBytes;
    const int room = is_known ? static_cast<int>(*most + kAlignment - 1) / kAlignment * kAlignment : kLikelyBytes;
    const bool is_fixed =
        std::ranges::all_of(program_[id].shape, [](const Sym& dim) { return dim.constant().has_value(); });
    if (is_alone && top_ + room <= limit_ && (is_known || !is_fixed)) {
      placement = {top_, room};
      top_ += room;
      plan_.shared_bytes = std::max(plan_.shared_bytes, top_);
      if (is_known) return;
    }
    const Room in_workspace = room_for(program_[id], sizes_);
    placement.slab = static_cast<int>(plan_.slabs.size());
    plan_.slabs.push_back({in_workspace.is_enough ? std::optional(in_workspace.bytes) : std::nullopt, teams});
  }

  const Program& program_;
  Plan& plan_;
  Sizes sizes_;
  int top_ = 0;
  int limit_ = 0;
};

}  // namespace

void plan_memory(const Program& program, Plan& plan) { MemoryPlanner(program, plan).place(program.body, 1, false); }

}  // namespace tw::cuda
