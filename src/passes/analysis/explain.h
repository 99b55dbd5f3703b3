#pragma once

#include <vector>

#include "ir/program.h"

namespace tw {

/// What became of each line, with the passes' own remarks. Nothing is said twice. Needs: the execute graph.
std::vector<Remark> explain(const Program& program);

}  // namespace tw
