// Which blocks of the grid run each loop, where they wait for each other, and where local tensors live.
#pragma once

#include <map>
#include <set>

#include "targets/common/variables.h"
#include "targets/cuda/epilogues.h"
#include "targets/cuda/target.h"

namespace tw::cuda {

enum class Sharing : std::uint8_t {
  InOrder,  ///< The team runs every iteration.
  Singly,   ///< Each iteration goes to one block.
  InTeams,  ///< The same, but if there are few, each gets a team.
};

struct Placement {
  int shared_offset = -1;  ///< If it is in shared memory, whenever it fits `shared_room`.
  int shared_room = 0;
  int slab = -1;  ///< If it may be in the workspace.
};

struct Plan {
  explicit Plan(const Program& program);

  Variables variables;
  std::map<const Op*, Sharing> sharing;
  std::map<const Op*, Epilogue> epilogues;  ///< By their matmuls.
  std::set<TensorId> fused_sums;

  std::set<const Op*> sync_before;
  /// Loops whose next iteration must wait. In one that is shared out, only a team of one block has another.
  std::set<const Op*> sync_after_iteration;
  /// After these the team meets, and stops if any of it has failed.
  std::set<const Op*> agree_after;

  std::map<TensorId, Placement> places;
  std::vector<Slab> slabs;
  int matmul_offset = 0;  ///< In shared memory.
  int shared_bytes = 0;
  int barrier_depth = 0;
};

/// Needs: `variables` and `epilogues`.
void plan_sharing(const Program& program, Plan& plan);
/// Needs: `sharing`.
void plan_memory(const Program& program, Plan& plan);
/// Needs: `places`.
void plan_barriers(const Program& program, Plan& plan);

}  // namespace tw::cuda
