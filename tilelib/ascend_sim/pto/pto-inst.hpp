// The header that a kernel includes for PTO-ISA. This one is Tilewright's own, and runs the kernel on the simulator.
#pragma once

#include "../instructions.h"
