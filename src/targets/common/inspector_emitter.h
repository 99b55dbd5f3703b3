#pragma once

#include "ir/names.h"
#include "passes/analysis/inspection.h"
#include "targets/common/source_writer.h"

namespace tw {

/// Prints the scalar part of one iteration, as statements of a function that has `boxes` and returns false to give up.
void emit_inspector(const Program& program, const Inspection& inspection, const Region& body, Names& names,
                    SourceWriter& out);

}  // namespace tw
