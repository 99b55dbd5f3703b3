#include "passes/pipeline.h"

#include "passes/passes.h"

namespace tw {

std::vector<Pass> opening_passes(const std::vector<Layout>& layouts, bool has_packed_matmul) {
  return {
      {"bind_layouts", [layouts](Program& program) { bind_layouts(program, layouts); }},
      {"drop_gradient_rules", drop_gradient_rules},
      {"resolve_extents", resolve_extents},
      has_packed_matmul ? Pass{"drop_decompositions", drop_decompositions} : Pass{"decompose", decompose},
      {"simplify", simplify},
      // Dead loads would make memory look live.
      {"remove_dead_code", remove_dead_code},
      {"localise_memory", localise_memory},
      // Dead uses would make values look shared.
      {"remove_dead_values", remove_dead_code},
      {"narrow_integers", narrow_integers},
      {"promote_locals", promote_locals},
      // Constants now reach what reads them through a local tensor.
      {"simplify_values", simplify},
      {"sink_gathers", sink_gathers},
      {"remove_dead_carries", remove_dead_code},
      {"bound_exponents", bound_exponents},
      // As one step, so that the last tensor graph is the one with values.
      {"form_blocks",
       [](Program& program) {
         bufferize(program);
         form_blocks(program);
       }},
      {"coalesce_copies", coalesce_copies},
      {"forward_concat_operands", forward_concat_operands},
      {"update_in_place", update_in_place},
      // Before results are forwarded, which a branch between a matmul and its sum would prevent.
      {"peel_loops", peel_loops},
      {"forward_results", forward_results},
      {"hoist_extents", hoist_extents},
      // Before tiling, while indices are as simple as the user wrote them.
      {"find_independent_loops", find_independent_loops},
  };
}

std::vector<Pass> pipeline(const Machine& machine, const std::vector<Layout>& layouts) {
  std::vector<Pass> passes = opening_passes(layouts, true);
  const std::vector<Pass> rest{
      {"inline_unpacking", inline_unpacking},
      // Early, since a loop with no sequential one inside is retiled further.
      {"merge_k_loops", for_machine(machine, merge_k_loops)},
      {"return_in_place", return_in_place},
      {"split_reduction_loops", for_machine(machine, split_reduction_loops)},
      {"retile_loops", for_machine(machine, retile_loops)},
      {"tile_sums", for_machine(machine, tile_sums)},
      {"split_reductions", for_machine(machine, split_reductions)},
      {"split_concat_readers", split_concat_readers},
      // Before tiling, which would split a block apart from the reduction that reads it.
      {"fuse_neighbours", fuse},
      {"merge_row_axes", merge_row_axes},
      {"tile_matmuls", for_machine(machine, tile_matmuls)},
      {"stage_operands", for_machine(machine, stage_operands)},
      {"tile", for_machine(machine, tile)},
      // Tiling brings more blocks together.
      {"fuse_tiles", reaching(Stage::Block, fuse)},
      // After fusion, which passes on only the values that memory would hold exactly.
      {"fold_roundings", fold_roundings},
      {"plan_inspectors", plan_inspectors},
      {"hoist_checks", hoist_checks},
      {"share_phases", for_machine(machine, share_phases)},
      {"schedule", for_machine(machine, schedule)},
      {"plan_scratch", for_machine(machine, plan_scratch)},
  };
  passes.insert(passes.end(), rest.begin(), rest.end());
  return passes;
}

}  // namespace tw
