// Builds libraries other than the CPU's kernels.
#pragma once

#include <functional>
#include <string>
#include <vector>

#include "driver/toolchain/build.h"

namespace tw {

struct SharedLibrary {
  std::string file_name;
  std::vector<Unit> units;
  std::vector<std::string> exported;  ///< Every other symbol is private.
};

/// Gives the file's bytes. Each unit's object is cached. `poll` is as in BuildPlan.
std::string build_shared_library(const SharedLibrary& library, const std::function<void()>& poll);

/// Gives the handle of the plan's library, which stays loaded. It is built unless the cache has it. `outside` stands,
/// in the key, for the headers and libraries that are not in the plan. `notify` is told if the cache cannot be written.
void* load_library(const std::optional<Compiler>& compiler, BuildPlan plan, const std::string& outside,
                   const std::function<void(const std::string&)>& notify = {});

}  // namespace tw
