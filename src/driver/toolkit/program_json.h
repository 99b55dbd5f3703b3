// program.json: a kernel's graphs and code, tied to the user's lines. docs/toolkit.md lists its fields.
#pragma once

#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "ir/program.h"
#include "passes/pipeline.h"
#include "targets/ascend/target.h"

namespace tw {

/// The program as some pass left it.
struct Snapshot {
  std::string after;
  Program program;
};

/// Lowers a program, and keeps the last graph of each stage.
std::vector<Snapshot> stages_of(const Program& recorded, const std::vector<Pass>& passes);

/// Ties a swimlane to its program. Equal graphs have equal ids.
std::string kernel_id(const Program& last_graph, std::string_view target);

/// A whole file, of one kernel. The graphs are in order, and the code is that of the last, if it is an execute graph.
std::string cpu_program_json(std::span<const Snapshot> graphs);
std::string ascend_program_json(std::span<const Snapshot> graphs, std::string_view chip,
                                const ascend::Sources& sources);

}  // namespace tw
