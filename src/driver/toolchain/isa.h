#pragma once

#include "runtime/isa.h"

namespace tw {

/// The best that this processor runs, or the one that TILEWRIGHT_ISA names. Throws a Toolchain error if it names any
/// other.
Isa host_isa();

}  // namespace tw
