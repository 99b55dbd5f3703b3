#pragma once

#include <string>

#include "services.h"

namespace emulator {

struct Launch {
  Entry entry;
  const void* parameter;
  int ctas, threads, shared_bytes;
  bool is_cooperative;  ///< Otherwise each CTA must end before the next starts.
  bool is_reversed;     ///< The order in which CTAs, warps and lanes get their turns.
};

/// Runs every thread on this one, each for as long as it can go on, which is the order likeliest to show a missing
/// barrier. Gives what went wrong, or nothing.
std::string run_grid(const Launch& launch);

}  // namespace emulator
