// Builds a library of many translation units, to be kept rather than loaded.
#pragma once

#include <functional>
#include <string>
#include <vector>

#include "driver/toolchain/isa.h"

namespace tw {

struct Unit {
  std::string name;  ///< Of its file, without the suffix.
  std::string text;  ///< It may include the embedded files, as the source tree does.
  Isa isa = Isa::Baseline;
  std::vector<std::string> flags;  ///< They follow the usual ones, and so override them.
};

struct SharedLibrary {
  std::string file_name;
  std::vector<Unit> units;
  std::vector<std::string> exported;  ///< Every other symbol is private.
};

/// Gives the file's bytes. Each unit's object is cached. `poll` is as in BuildOptions.
std::string build_shared_library(const SharedLibrary& library, const std::function<void()>& poll);

}  // namespace tw
