// The C++ statements that several targets spell alike.
#pragma once

#include <functional>

#include "ir/names.h"
#include "ir/program.h"
#include "targets/common/source_writer.h"

namespace tw {

/// The statement for a Let or a ReadScalar.
std::string scalar_definition(const Program& program, const Op& op, Names& names);

/// "for (i64 i = 0; i < n; ++i)"
std::string loop_header(const Sym& index, const Sym& trips, Names& names);
/// The same, with a variable `more` if the loop is conditional.
std::string loop_header(const Loop& loop, Names& names);
/// The statement for a Condition, which sets `more`.
std::string condition_statement(const Op& op, Names& names);

void emit_branch(const Op& op, Names& names, SourceWriter& out, const std::function<void(const Region&)>& emit_side);

/// A call that records the failure of a check and is false.
std::string failure_call(const Assertion& assertion, Names& names, std::string_view witness = "");

}  // namespace tw
