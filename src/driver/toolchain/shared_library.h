// Builds a library of many translation units, to be kept rather than loaded.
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

}  // namespace tw
