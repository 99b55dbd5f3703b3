#pragma once

#include <string>

#include "driver/cuda/libraries.h"

namespace tw::cuda {

/// Machine code for an architecture such as "sm_90", through the disk cache.
std::string compile_cubin(const Nvrtc& compiler, const std::string& source, const std::string& architecture);

}  // namespace tw::cuda
