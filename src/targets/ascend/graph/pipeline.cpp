#include "passes/execute/promote_to_registers.h"
#include "passes/passes.h"
#include "targets/ascend/graph/passes.h"
#include "targets/ascend/graph/units.h"

namespace tw::ascend {

BarrierModel barrier_model() { return {.scopes = {ExecutionScope::CoreGroup}, .can_defer_failure = true}; }

std::vector<Pass> pipeline(const Chip& chip, const std::vector<Layout>& layouts, const std::vector<Example>& examples) {
  // A tile of this many floats leaves room in UB for its temporaries and for second buffers. A matmul's is L0C's size.
  const Machine machine{.lanes = 64,
                        .tile_elements = getenv("TE") ? atoi(getenv("TE")) : 4096,
                        .lone_tile_factor = getenv("LF") ? atoi(getenv("LF")) : 4,
                        .fewest_matmul_rows = 128,
                        .most_matmul_rows = 128,
                        .matmul_tile_elements = 256,
                        .most_tile_rows = chip.family->most_vector_rows() / 16 * 16,
                        .allocates_on_demand = false};
  std::vector<Pass> passes = opening_passes(layouts);
  passes.insert(passes.begin() + 1,
                {{"bind_positive_strides", [=](Program& program) { bind_positive_strides(program, examples); }},
                 {"adopt_hints", adopt_hints}});
  passes.insert(passes.end(),
                {
                    {"merge_k_loops", for_machine(machine, merge_k_loops)},
                    {"split_reduction_loops", for_machine(machine, split_reduction_loops)},
                    {"retile_loops", for_machine(machine, retile_loops)},
                    {"legalise_matmuls", [&chip](Program& program) { legalise_matmuls(program, chip); }},
                    {"split_reductions", for_machine(machine, split_reductions)},
                    {"fuse_neighbours", fuse},
                    // Before tiling, while extents are still plainly multiples.
                    {"split_divided_axes", split_divided_axes},
                    {"tile_matmuls", for_machine(machine, tile_matmuls)},
                    {"tile_for_cube", [&chip, examples](Program& program) { tile_for_cube(program, chip, examples); }},
                    {"tile", for_machine(machine, tile)},
                    {"fuse_tiles", reaching(Stage::Block, fuse)},
                    {"hoist_checks", hoist_checks},
                    {"promote_to_registers", [](Program& program) { promote_to_registers(program, scalar_unit_has); }},
                    {"schedule", [&chip, examples](Program& program) { schedule(program, chip, examples); }},
                    {"place_memory", place_memory},
                    {"insert_barriers", [](Program& program) { insert_barriers(program, barrier_model()); }},
                    {"software_pipeline",
                     [&chip, examples](Program& program) {
                       if (!getenv("NOPIPE")) software_pipeline(program, chip, examples);
                     }},
                });
  return passes;
}

}  // namespace tw::ascend
