// Which C++ compiler is used, and what it is told.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "driver/toolchain/isa.h"

namespace tw {

struct Compiler {
  std::vector<std::string> command;  ///< An absolute path, and any words that the variable had after it.
  std::string identity;  ///< A digest of the program's contents, so that nothing is run to tell its version.
};

/// TILEWRIGHT_CXX and nothing else, if that is set. Otherwise the first of CXX, c++, g++ and clang++ that exists.
std::optional<Compiler> find_compiler();

/// What to tell the user when there is none.
std::string no_compiler_notice();

/// Everything that decides the code of one translation unit. It ends with TILEWRIGHT_CXXFLAGS.
std::vector<std::string> unit_flags(Isa isa, bool debug);

/// Flags that only make code faster, and that Clang and g++ before 12 refuse.
std::vector<std::string> gnu_tuning_flags(Isa isa);

/// Whether the output of a failed compile suggests tools too old for what `isa` adds to `without_extension(isa)`.
bool refuses_extension(const std::string& output, Isa isa);

/// Moving a kernel within its file, or the file itself, changes only these lines.
std::string without_line_marks(const std::string& source);

/// The one line of a compiler's output that is most likely to explain a failure.
std::string first_complaint(const std::string& output);

/// What follows the inputs in a command that makes a shared library.
std::vector<std::string> link_flags();

}  // namespace tw
