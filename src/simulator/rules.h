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

/// Whether the scalar unit writes its tmp when it is called, before the vector pipe has got that far.
bool writes_scratch_at_once(const npu::Family& family, const Instruction& instruction);

/// Whether a vector instruction does part of its work on the scalar unit, with EVENT_ID0 both ways between the two.
bool waits_for_scalar_unit(const npu::Family& family, const Instruction& instruction);

/// Whether a TCVT stops at the ends of its result's range. A2A3 heeds SaturationMode::OFF for only six pairs.
bool saturates(const npu::Family& family, const Instruction& conversion);

}  // namespace tl::sim
