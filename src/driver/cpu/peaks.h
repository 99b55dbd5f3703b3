// What this machine can do at best, on all the threads that a kernel would get. Benchmarks take their rooflines
// from these.
#pragma once

namespace tw {

struct Peaks {
  double read_bytes_per_second;
  double flops;  ///< In fp32, with a fused multiply-add counted as two.
};

/// Takes about a second. Throws a Toolchain error if there is no compiler.
Peaks measure_peaks();

}  // namespace tw
