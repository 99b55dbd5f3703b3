#include "passes/common/editing.h"
#include "passes/passes.h"
#include "targets/cuda/epilogues.h"
#include "targets/cuda/target.h"

namespace tw::cuda {
namespace {

/// An epilogue follows its matmul's tiles, so it gets none of its own.
void hold_epilogues(Program& program) {
  const std::vector<int> uses = count_private_uses(program);
  for_each_region(program.body, [&](Region& region) {
    for (std::size_t position = 0; position < region.size(); ++position) {
      if (const std::optional<Epilogue> epilogue = find_epilogue(program, uses, region, position)) {
        auto& domain = region[epilogue->position].as<Domain>();
        domain.forced_tile.assign(domain.extents.size(), Domain::kWhole);
      }
    }
  });
}

}  // namespace

std::vector<Pass> pipeline(const std::vector<Layout>& layouts) {
  // A tile gives each thread of a CTA 16 elements, and its temporaries fit shared memory.
  const Machine machine{.lanes = 32, .tile_elements = 4096};
  std::vector<Pass> passes = opening_passes(layouts);
  passes.insert(passes.end(), {{"retile_loops", for_machine(machine, retile_loops)},
                               {"split_reductions", for_machine(machine, split_reductions)},
                               {"fuse_neighbours", fuse},
                               {"hold_epilogues", hold_epilogues},
                               {"tile", for_machine(machine, tile)},
                               {"fuse_tiles", reaching(Stage::Block, fuse)},
                               {"fold_roundings", fold_roundings},
                               {"hoist_checks", reaching(Stage::Execute, hoist_checks)}});
  return passes;
}

}  // namespace tw::cuda
