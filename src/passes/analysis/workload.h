// How much one run of a block does, as the profiler counts it.
#pragma once

#include <string_view>
#include <vector>

#include "ir/program.h"

namespace tw {

struct Workload {
  struct Traffic {
    std::size_t parameter;
    bool is_write;
    Sym elements;
  };

  Sym points;
  /// Each arithmetic op or math function counts 1, and a multiply-add 2. Casts and moves are free, and what is the same
  /// along an axis counts once.
  Sym flops;
  std::vector<Traffic> traffic;  ///< Of the kernel's parameters, which no schedule could do without.
};

Workload workload_of(const Program& program, const Op& block);

/// In program order, which is how the profiler and program.json number them.
std::vector<const Op*> blocks_of(const Program& program);

/// "matmul", "packed matmul", "reduction", "scan", "sort", "check" or "elementwise".
std::string_view kind_of(const Op& block);

}  // namespace tw
