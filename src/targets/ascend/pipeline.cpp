#include "passes/execute/promote_to_registers.h"
#include "passes/passes.h"
#include "targets/ascend/fitting.h"
#include "targets/ascend/target.h"

namespace tw::ascend {
namespace {

/// From the tile graph on.
std::vector<Pass> closing_passes(const Chip& chip, const std::vector<Example>& examples) {
  return {
      {"fuse_tiles", reaching(Stage::Block, fuse)},
      {"hoist_checks", hoist_checks},
      {"promote_to_registers", [](Program& program) { promote_to_registers(program, scalar_unit_has); }},
      {"schedule", [&chip, examples](Program& program) { schedule(program, chip, examples); }},
      {"place_memory", place_memory},
      {"insert_barriers", [](Program& program) { insert_barriers(program, barrier_model()); }},
      {"software_pipeline", [&chip, examples](Program& program) { software_pipeline(program, chip, examples); }},
  };
}

/// Each vector instruction has a fixed cost, so tiles are twice as large if UB has room. Only lowering can tell.
void tile_to_fill_ub(Program& program, Machine machine, const Chip& chip, const std::vector<Example>& examples) {
  Machine larger = machine;
  larger.tile_elements *= 2;
  larger.lone_tile_factor /= 2;
  try {
    Program trial = program;
    tile(trial, larger);
    for (const Pass& pass : closing_passes(chip, examples)) pass.run(trial);
    if (keeps_blocks_fused({trial, chip, Work(trial), Sizes(trial, examples)})) machine = larger;
  } catch (const Error& error) {
    // If the kernel has a fault of its own, the real lowering reports it.
    if (error.kind() == ErrorKind::Internal) throw;
  }
  tile(program, machine);
}

}  // namespace

BarrierModel barrier_model() { return {.scopes = {ExecutionScope::CoreGroup}, .can_defer_failure = true}; }

std::vector<Pass> pipeline(const Chip& chip, const std::vector<Layout>& layouts, const std::vector<Example>& examples) {
  // A tile of this many floats leaves room in UB for its temporaries and for second buffers. A matmul's is L0C's size.
  const Machine machine{.lanes = 64,
                        .tile_elements = 4096,
                        .lone_tile_factor = 2,
                        .fewest_matmul_rows = 128,
                        .most_matmul_rows = 128,
                        .matmul_tile_elements = 256,
                        .most_tile_rows = chip.family->most_vector_rows() / 16 * 16,
                        .allocates_on_demand = false};
  std::vector<Pass> passes = opening_passes(layouts);
  passes.insert(passes.begin() + 1,
                {{"bind_positive_strides", [=](Program& program) { bind_positive_strides(program, examples); }},
                 {"adopt_hints", adopt_hints}});
  passes.insert(
      passes.end(),
      {
          {"merge_k_loops", for_machine(machine, merge_k_loops)},
          {"return_in_place", return_in_place},
          {"split_reduction_loops", for_machine(machine, split_reduction_loops)},
          {"retile_loops", for_machine(machine, retile_loops)},
          {"balance_loops", [&chip, examples](Program& program) { balance_loops(program, chip, examples); }},
          {"legalise_matmuls", [&chip](Program& program) { legalise_matmuls(program, chip); }},
          {"split_reductions", for_machine(machine, split_reductions)},
          {"fuse_neighbours", fuse},
          // Before tiling, while extents are still plainly multiples.
          {"split_divided_axes", split_divided_axes},
          {"tile_matmuls", for_machine(machine, tile_matmuls)},
          {"tile_for_cube", [&chip, examples](Program& program) { tile_for_cube(program, chip, examples); }},
          {"tile", [machine, &chip, examples](Program& program) { tile_to_fill_ub(program, machine, chip, examples); }},
      });
  std::ranges::move(closing_passes(chip, examples), std::back_inserter(passes));
  return passes;
}

}  // namespace tw::ascend
