// What the instructions compute. Each has passed its rules.
#pragma once

#include <functional>

#include "simulator/elements.h"

namespace tl::sim {

/// Called before an instruction touches some bytes of global memory.
using GlobalAccess = std::function<void(const std::byte* first, std::int64_t bytes)>;

/// The runs of global memory that a load or a store moves, which are the tensor's rows or, for DN, its columns.
struct Runs {
  explicit Runs(const GlobalView& global);
  [[nodiscard]] std::byte* start(std::int64_t run) const;

  const GlobalView& global;
  std::int64_t count;
  std::int64_t bytes;
};

void transfer(Buffers& buffers, const Instruction& instruction, const GlobalAccess& access);
void compute(Buffers& buffers, const Instruction& instruction);
void rearrange(Buffers& buffers, const Instruction& instruction);
void multiply(Buffers& buffers, const Instruction& instruction);

}  // namespace tl::sim
