// The interpreter, in place of compiled code.
#pragma once

#include <memory>
#include <span>

#include "driver/executable.h"
#include "ir/program.h"

namespace tw {

/// Whether TILEWRIGHT_INTERPRET asks for the interpreter.
bool interpreter_requested();

void interpret(const Program& program, std::span<const tl::Argument> arguments, const Host& host);

/// What a target gives when it has no compiler.
std::shared_ptr<Executable> make_interpreted(Program program);

}  // namespace tw
