#include "targets/ascend/graph/units.h"

#include "passes/analysis/matmuls.h"

namespace tw::ascend {

bool scalar_unit_has(OpCode code, DType type) {
  using enum OpCode;
  if (code == Sin || code == Cos || code == Tan) return type == DType::F32;
  if (code == Sqrt || code == Rsqrt || code == Exp || code == Log) return type == DType::F64;
  return code == Cbrt || code <= Rint || (code >= Add && code != Atan2 && code != Hypot);
}

Work::Work(const Program& program) : Placements(program, scalar_unit_has) {}

Units Work::units(const Op& op) const {
  if (op.code == OpCode::Block) return is_matmul(op) ? kCube : is_scalar(op) ? kScalar : kVector;
  unsigned found = kScalar;
  for (const Region& region : op.regions) found |= units(region);
  return static_cast<Units>(found);
}

Units Work::units(const Region& region) const {
  unsigned found = kScalar;
  for (const Op& op : region) found |= units(op);
  return static_cast<Units>(found);
}

}  // namespace tw::ascend
