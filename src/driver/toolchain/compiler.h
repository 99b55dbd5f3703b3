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

std::vector<std::string> split_words(const std::string& text);

/// `setting` is a path, which may have spaces in it, or several words such as "ccache g++".
std::optional<Compiler> compiler_named(const std::string& setting);

/// TILEWRIGHT_CXX and nothing else, if that is set. Otherwise the first of CXX, c++, g++ and clang++ that exists.
std::optional<Compiler> find_compiler();

/// What to tell the user when there is none.
std::string no_compiler_notice();

/// The start of a sentence.
std::string too_old_for(const Compiler& compiler, Isa isa);

/// The flags of every translation unit. They end with TILEWRIGHT_CXXFLAGS.
std::vector<std::string> unit_flags(Isa isa);

/// One way to compile for a processor.
struct IsaOptions {
  Isa isa = Isa::Baseline;
  std::vector<std::string> tuning_flags;  ///< They only make code faster, and Clang and g++ before 12 refuse them.

  bool operator==(const IsaOptions&) const = default;
};

/// The best first, and then what older tools may accept: no tuning, or a set of the same width with less in it.
std::vector<IsaOptions> isa_options(Isa isa);

/// A program that compiles only if the assembler knows the newest instructions of `isa`.
std::string trial_program(Isa isa);

/// All that decides a unit's code but for the compiler and the unit itself, for the cache's keys.
std::string toolchain_settings(Isa isa);

/// What follows the inputs in a command that links a kernel.
std::vector<std::string> kernel_link_flags();

/// Moving a kernel within its file, or the file itself, changes only these lines.
std::string without_line_marks(const std::string& source);

}  // namespace tw
