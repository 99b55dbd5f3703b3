// program.json: a kernel's graphs and code, tied to the user's lines. docs/toolkit.md lists its fields.
#pragma once

#include <span>
#include <string>
#include <string_view>

#include "driver/lower.h"
#include "driver/target.h"

namespace tw {

/// Ties a swimlane to its program. Equal graphs have equal ids.
std::string kernel_id(const Program& last_graph, std::string_view target);

/// A whole file, of one kernel. The graphs are in order, and the code is that of the last, if it is an execute graph.
std::string program_json(std::span<const Snapshot> graphs, const Target& target, const VariantKey& key);

}  // namespace tw
