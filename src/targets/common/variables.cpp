#include "targets/common/variables.h"

#include <algorithm>

#include "ir/walk.h"

namespace tw {

Variables::Variables(const Program& program, ScalarOps scalar_ops) : program_(program), scalar_ops_(scalar_ops) {
  const std::vector<bool> written = written_tensors(program);
  for (const Parameter& parameter : program.parameters) {
    if (parameter.kind != Parameter::Kind::Tensor || written[number(parameter.tensor)]) continue;
    const Tensor& tensor = program[parameter.tensor];
    if (tensor.dtype == DType::F64 && tensor.shape.empty() && tensor.alias_class == 0)
      variables_.insert(parameter.tensor);
  }
  find_candidates(program.body, {});
  for (std::size_t before = 0; before != variables_.size();) {
    before = variables_.size();
    walk(program.body, [&](const Op& op) {
      if (op.code != OpCode::Block || is_scalar(op)) return;
      for (const Op& inner : op.regions[0]) variables_.erase(inner.target);
    });
  }
}

/// What one iteration of an independent loop writes, the cores with other iterations would never learn.
void Variables::find_candidates(const Region& region, std::set<TensorId> writable) {
  for (const Op& op : region) {
    if (op.code == OpCode::Declare && program_[op.result].shape.empty()) {
      variables_.insert(op.result);
      writable.insert(op.result);
    }
    if (!writable.contains(op.target)) variables_.erase(op.target);
    const bool is_shared = op.code == OpCode::For && op.as<Loop>().independent;
    for (const Region& inner : op.regions) find_candidates(inner, is_shared ? std::set<TensorId>() : writable);
  }
}

bool Variables::is_scalar(const Op& block) const {
  return block.as<Domain>().extents.empty() && std::ranges::all_of(block.regions[0], [&](const Op& op) {
           if (info(op.code).group == OpGroup::Elementwise) {
             return scalar_ops_(op.code, compute_type(program_[op.inputs.back()].dtype));
           }
           return op.target == TensorId::None || (op.code == OpCode::Store && is_variable(op.target));
         });
}

std::vector<Footprint> Variables::shared_footprints(const Op& op) const {
  const std::set<TensorId> own = declared_in(op);
  std::vector<Footprint> found = footprints(program_, op);
  std::erase_if(found,
                [&](const Footprint& access) { return is_variable(access.tensor) || own.contains(access.tensor); });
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
