// The CUDA target. A kernel is one launch, in which the grid splits into CTA groups for its independent loops.
#pragma once

#include <string>
#include <vector>

#include "ir/program.h"
#include "passes/pipeline.h"

namespace tw::cuda {

/// Every GPU from sm_80 on gives a CTA this much.
constexpr int kMostSharedBytes = 96 << 10;

std::vector<Pass> pipeline(const std::vector<Layout>& layouts);

/// A word of the kernel's parameter that comes from an argument.
struct ArgumentWord {
  enum class Field : std::uint8_t {
    Address,  ///< 0 for a number.
    Number,   ///< Its bits, if the argument is a number and not a tensor.
    Dim,
    Stride,
  };
  int parameter;
  Field field;
  int dim = 0;
};

/// A local tensor's place in the workspace. It has two words, after those of the arguments: its address, and the bytes
/// from one CTA group's copy to the next.
struct Slab {
  std::optional<Sym> bytes;   ///< Over the arguments. None if data decides it, and the kernel then checks its room.
  std::optional<Sym> copies;  ///< The most CTA groups that have one at once. None is one for each CTA.
};

struct Source {
  std::string text;  ///< It defines the kernel `tilewright_main`, and includes only tilelib.
  std::vector<ArgumentWord> words;
  std::vector<Slab> slabs;
  int shared_bytes = 0;
  /// How deep the CTA groups nest that have barriers. If any have, all CTAs must be resident at once.
  int barrier_depth = 0;
};

/// Needs: what `pipeline` leaves.
Source emit(const Program& program);

}  // namespace tw::cuda
