#pragma once

#include "targets/ascend/lowering/context.h"

namespace tw::ascend {

/// Who has a copy of a local tensor.
enum class Owner : std::uint8_t { Chip, Group, VectorCore };

/// A local tensor's part of the workspace. Code finds it at `<name>_at`, with `<name>_bytes` for each copy.
struct Slab {
  std::string name;
  Sym bytes;
  Owner owner;
  TensorId tensor;
  std::string shares;  ///< The name of an earlier slab whose memory it has, if any.
};

/// What both kinds of core are lowered from.
struct Plan {
  const Program& program;
  const Chip& chip;
  const Work& work;
  const Sizes& sizes;
  /// The kinds of core that the kernel runs on.
  Units units = std::max(work.units(program.body), kVector);
};

struct Lowered {
  std::vector<CoreCode> cores;  ///< The cube's first, if the kernel has both.
  std::vector<Slab> slabs;
  std::vector<Remark> remarks;
};

/// Every core runs the program's scalar part, and its share of the parallel loops. The code names the
/// kernel's parameters, `workspace`, `records`, `ticket`, `groups` and `vector_cores`, and ends by jumping to `done` if
/// a check fails.
Lowered lower_program(const Plan& plan, Names& names, TileBudgets& budgets);

/// Lets tensors that barriers keep apart have the same memory, so that the workspace holds only what is in use at once.
void share_slabs(const Plan& plan, std::vector<Slab>& slabs);

}  // namespace tw::ascend
