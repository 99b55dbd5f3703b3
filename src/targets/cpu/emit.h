#pragma once

#include <string>
#include <vector>

#include "ir/names.h"
#include "ir/program.h"

namespace tw::cpu {

struct Source {
  /// C++ that exports `tilewright_main`. It includes only tilelib, by paths relative to that folder.
  std::string kernel;
  /// Translation units to link with it. They are the same for many kernels, so each is worth compiling once.
  std::vector<std::string> support;
};

/// Needs: the execute graph. The text suits every ISA: tilelib takes its vector width from the compiler's flags.
Source emit(const Program& program);

/// The same, with each block counting and timing itself. Its entry needs a `tl::TracedContext`.
Source emit_traced(const Program& program);

/// The text that `emit` gives, and where it comes from. It points into the program.
struct Listing {
  std::string text;
  std::vector<const Op*> owners;  ///< For each line, the innermost op behind it, or null.
  Names names;
};
Listing list(const Program& program);

}  // namespace tw::cpu
