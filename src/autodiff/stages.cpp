#include "autodiff/stages.h"

#include "autodiff/combiners.h"
#include "autodiff/emitter.h"
#include "autodiff/peeling.h"
#include "autodiff/ragged_carries.h"
#include "autodiff/shrink_to_uses.h"
#include "autodiff/views.h"
#include "ir/verifier.h"
#include "ir/walk.h"
#include "passes/passes.h"

namespace tw::autodiff {
namespace {

using enum OpCode;

void set_rule_conditions(Program& program, const Sym& condition) {
  walk_mutable(program.body, [&](Op& op) {
    if (is_gradient_rule(op)) op.as<Formula>().value = condition;
  });
}

/// `m[i] = m[i] + x` is the form that the later passes fuse, and let a matmul do.
void spell_out_sums(Program& program) {
  for_each_region(program.body, [&](Region& region) {
    Region out;
    for (Op& op : region) {
      if (op.code == Store && op.inputs.size() == 1 && op.as<Access>().combiner == Combiner::Sum &&
          is_float(program[op.target].dtype)) {
        Emitter emitter(program, out, op.where);
        const TensorId old = emitter.load(op.target, op.as<Access>().index, emitter.shape(op.inputs[0]));
        op.inputs[0] = emitter.apply(Add, {old, op.inputs[0]});
        op.as<Access>().combiner = Combiner::None;
      }
      out.push_back(std::move(op));
    }
    region = std::move(out);
  });
}

}  // namespace

Program to_tensor_graph(Program recorded, const std::vector<int>& same_as) {
  Program program = std::move(recorded);
  std::vector<Layout> layouts(program.parameters.size());
  for (std::size_t position = 0; position < same_as.size(); ++position)
    layouts.at(position).same_as = same_as[position];
  bind_layouts(program, layouts);
  set_rule_conditions(program, Sym::symbol("differentiating"));
  for (void (*pass)(Program&) :
       {resolve_extents, merge_colliding_stores, localise_memory, promote_locals, peel_softmax_loops, compose_views,
        narrow_ragged_carries, compose_views, shrink_to_uses, compose_views}) {
    pass(program);
    simplify(program);
    remove_dead_code(program);
  }
  return program;
}

Program to_recorded(Program graph) {
  Program program = std::move(graph);
  set_rule_conditions(program, 0);
  bufferize(program);
  spell_out_sums(program);
  walk_mutable(program.body, [&](Op& op) {
    if (op.code != Load) return;
    op.code = op.inputs.size() > 1 ? Gather : Remap;
    if (op.code == Remap) op.attributes = Mapping{op.as<Access>().index, program[op.result].shape};
  });
  program.stage = Stage::Recorded;
  verify(program);
  return program;
}

}  // namespace tw::autodiff
