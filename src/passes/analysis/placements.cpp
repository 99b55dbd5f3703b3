#include "passes/analysis/placements.h"

#include <algorithm>

#include "ir/walk.h"
#include "passes/analysis/addressing.h"

namespace tw {

Placements::Placements(const Program& program, ScalarOps scalar_ops)
    : program_(program), scalar_ops_(scalar_ops), storage_(program.tensors.size()) {
  const std::vector<bool> written = written_tensors(program);
  for (const Parameter& parameter : program.parameters) {
    if (parameter.kind != Parameter::Kind::Tensor || written[number(parameter.tensor)]) continue;
    const Tensor& tensor = program[parameter.tensor];
    if (tensor.dtype == DType::F64 && tensor.shape.empty() && tensor.alias_class == 0)
      storage_[number(parameter.tensor)].space = MemorySpace::Register;
  }
  walk(program.body, [&](const Op& op) {
    if (op.code == OpCode::Declare) storage_[number(op.result)] = op.as<Storage>();
  });
}

bool Placements::is_in_memory(TensorId tensor) const {
  return !is_in_register(tensor) && (*this)[tensor].space != MemorySpace::Accumulator;
}

bool Placements::is_scalar(const Op& block) const {
  return block.as<Domain>().extents.empty() && std::ranges::all_of(block.regions[0], [&](const Op& op) {
           if (info(op.code).group == OpGroup::Elementwise)
             return scalar_ops_(op.code, compute_type(program_[op.inputs.back()].dtype));
           return op.target == TensorId::None || (op.code == OpCode::Store && is_in_register(op.target));
         });
}

bool Placements::fills_accumulator(const Op& op) const {
  return op.code == OpCode::Block && sink_of(op).code == OpCode::MatmulInto &&
         (*this)[sink_of(op).target].space == MemorySpace::Accumulator;
}

std::vector<Footprint> Placements::footprints_in_memory(const Op& op) const {
  const std::set<TensorId> own = declared_in(op);
  std::vector<Footprint> found = footprints(program_, op);
  std::erase_if(found,
                [&](const Footprint& access) { return !is_in_memory(access.tensor) || own.contains(access.tensor); });
  return found;
}

std::set<TensorId> declared_in(const Op& op) {
  std::set<TensorId> found;
  for (const Region& region : op.regions) {
    walk(region, [&](const Op& inner) {
      if (inner.code == OpCode::Declare) found.insert(inner.result);
    });
  }
  return found;
}

}  // namespace tw
