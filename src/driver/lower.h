#pragma once

#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include "ir/program.h"
#include "passes/pipeline.h"

namespace tw {

/// Sees the program that a pass left, and says whether to go on.
using PassWatcher = std::function<bool(std::string_view pass, const Program& program)>;

/// Runs the passes in order and verifies each one's result. An internal error names the pass.
Program lower(Program program, const std::vector<Pass>& passes, const PassWatcher& after_pass = nullptr);

/// The program as some pass left it.
struct Snapshot {
  std::string after;
  Program program;
};

/// Lowers a program, and keeps the last graph of each stage.
std::vector<Snapshot> stages_of(const Program& recorded, const std::vector<Pass>& passes);

}  // namespace tw
