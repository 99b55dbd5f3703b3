// From an execute graph to the sources of an Ascend kernel.
#pragma once

#include <string>
#include <vector>

#include "targets/ascend/graph/passes.h"

namespace tw::ascend {

struct Sources {
  /// An identifier made from the kernel's name. It begins the name of each function.
  std::string name;
  /// PTO-ISA C++, which includes tilelib's ascend/device.h.
  std::string kernel;
  /// The host's side, launch.cpp and launch.h, which include the kernel as "kernel.cpp".
  std::string launcher;
  std::string header;
  /// For the device compiler's --cce-aicore-arch.
  std::string aicore_arch;
  /// For each parameter, whether the launcher reads it on the host, and passes its value.
  std::vector<bool> is_by_value;
  /// The user's line behind each line of the kernel, from its first.
  std::vector<Location> origins;
  std::vector<Remark> remarks;
  /// Whether its loops or branches depend on what it computes, so that it cannot be timed without values.
  bool follows_results = false;
};

std::vector<Pass> pipeline(const Chip& chip, const std::vector<Layout>& layouts, const std::vector<Example>& examples);

/// Needs: what `pipeline` leaves for the same layouts and examples.
Sources emit(const Program& program, const Chip& chip, const std::vector<Layout>& layouts,
             const std::vector<Example>& examples);

}  // namespace tw::ascend
