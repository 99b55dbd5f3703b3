// Which operands each instruction takes on each chip. These throw a Violation.
#pragma once

#include "ascend/chips.h"
#include "ascend_sim/interface.h"

namespace tl::sim {

/// Its shape, its alignment, and that it lies inside its buffer.
void check_tile(const npu::Family& family, bool on_cube, const TileView& tile);

/// Returns the pipe that runs it.
npu::Pipe check_instruction(const npu::Family& family, bool on_cube, const Instruction& instruction);

/// Whether it uses the top of UB as scratch.
bool overwrites_reserve(const npu::Family& family, const Instruction& instruction);

}  // namespace tl::sim
