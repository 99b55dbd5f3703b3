#include "driver/toolchain/compiler.h"

#include <unistd.h>

#include <algorithm>
#include <array>
#include <filesystem>
#include <iterator>
#include <sstream>

#include "driver/toolchain/digest.h"
#include "driver/toolchain/files.h"
#include "driver/toolchain/tilelib.h"
#include "support/error.h"
#include "support/text.h"

namespace tw {
namespace {

bool is_program(const std::filesystem::path& path) {
  std::error_code missing;
  return std::filesystem::is_regular_file(path, missing) && access(path.c_str(), X_OK) == 0;
}

/// Links are kept, since a compiler takes its language from the name that it is called by.
std::optional<std::filesystem::path> find_program(const std::string& name) {
  if (name.find('/') != std::string::npos) {
    const std::filesystem::path path = expand_user(name);
    return is_program(path) ? std::optional(std::filesystem::absolute(path)) : std::nullopt;
  }
  std::istringstream folders(std::getenv("PATH") != nullptr ? environment("PATH") : "/usr/bin:/bin");
  for (std::string folder; std::getline(folders, folder, ':');) {
    std::filesystem::path path = std::filesystem::path(folder) / name;
    if (path.is_absolute() && is_program(path)) return path;
  }
  return std::nullopt;
}

/// The start of a program holds its build ID. Some compilers are 100 MB, so the rest counts only by its size.
std::string program_identity(const std::filesystem::path& path) {
  constexpr std::size_t kHashedBytes = 128 << 10;
  std::error_code unreadable;
  return cat(std::filesystem::file_size(path, unreadable), ':', digest(read_file(path, kHashedBytes).value_or("")));
}

std::vector<std::string> extra_flags() {
  constexpr std::array kUnsafe = {
      "-ffast-math",        "-Ofast",           "-funsafe-math-optimizations", "-ffinite-math-only",
      "-fassociative-math", "-freciprocal-math"};
  std::vector<std::string> flags = split_words(environment("TILEWRIGHT_CXXFLAGS"));
  for (const std::string& flag : flags) {
    if (std::ranges::find(kUnsafe, flag) != kUnsafe.end()) {
      throw Error(ErrorKind::Toolchain,
                  cat("TILEWRIGHT_CXXFLAGS has ", flag, ", which would make kernels give wrong results. Remove it."));
    }
  }
  return flags;
}

std::string_view newest_instruction(Isa isa) {
  switch (isa) {
    case Isa::Avx2Vnni: return "{vex} vpdpbusd %ymm0, %ymm0, %ymm0";
    case Isa::Avx512Vnni: return "vpdpbusd %zmm0, %zmm0, %zmm0";
    case Isa::Avx512Bf16: return "vdpbf16ps %zmm0, %zmm0, %zmm0";
    case Isa::Amx: return "tilerelease";
    case Isa::NeonDot: return "sdot v0.4s, v0.16b, v0.16b";
    default: return "";
  }
}

}  // namespace

std::vector<std::string> split_words(const std::string& text) {
  std::istringstream stream(text);
  return {std::istream_iterator<std::string>(stream), {}};
}

std::optional<Compiler> compiler_named(const std::string& setting) {
  std::vector<std::string> command = find_program(setting) ? std::vector{setting} : split_words(setting);
  const auto program = command.empty() ? std::nullopt : find_program(command[0]);
  if (!program) return std::nullopt;
  command[0] = *program;
  std::vector<std::string> parts;
  for (const std::string& word : command) {
    const auto named = find_program(word);
    parts.push_back(named ? program_identity(*named) : word);
  }
  return Compiler{std::move(command), digest_of_all(parts)};
}

std::optional<Compiler> find_compiler() {
  if (const std::string chosen = environment("TILEWRIGHT_CXX"); !chosen.empty()) return compiler_named(chosen);
  for (const std::string& name : std::array<std::string, 4>{environment("CXX"), "c++", "g++", "clang++"}) {
    if (auto compiler = compiler_named(name)) return compiler;
  }
  return std::nullopt;
}

std::string no_compiler_notice() {
  const std::string chosen = environment("TILEWRIGHT_CXX");
  if (chosen.empty()) {
    return "No C++ compiler was found, so kernels are interpreted, which is slow: install g++ or clang++, or set "
           "TILEWRIGHT_CXX.";
  }
  return cat("No C++ compiler was found at '", chosen,
             "', so kernels are interpreted, which is slow: correct or unset TILEWRIGHT_CXX.");
}

std::string too_old_for(const Compiler& compiler, Isa isa) {
  return cat(compiler.command[0], " or its assembler is too old for ", isa);
}

std::vector<std::string> unit_flags(Isa isa) {
  std::vector<std::string> flags = split_words(
      "-std=c++20 -O2 -ffp-contract=off -fwrapv -fno-strict-aliasing -fno-math-errno -fno-exceptions -fno-rtti "
      "-fno-threadsafe-statics -fPIC -fvisibility=hidden -Wno-psabi -pipe");
  for (const auto& more : {compiler_flags(isa), extra_flags()}) flags.insert(flags.end(), more.begin(), more.end());
  return flags;
}

std::vector<IsaOptions> isa_options(Isa isa) {
  std::vector<IsaOptions> options;
  for (std::optional<Isa> next = isa; next; next = without_extension(*next)) {
    // Otherwise g++ copies vectors in halves, which stalls the load that follows.
    if (next == Isa::Avx2 || next == Isa::Avx2Vnni) options.push_back({*next, {"-mmove-max=256", "-mstore-max=256"}});
    options.push_back({*next});
  }
  return options;
}

std::string trial_program(Isa isa) { return cat("void trial() { asm(\"", newest_instruction(isa), "\"); }\n"); }

std::string toolchain_settings(Isa isa) {
  return cat(tilelib_digest(), ' ', isa, ' ', join(isa_options(isa).front().tuning_flags, " "), ' ',
             join(unit_flags(isa), " "));
}

std::vector<std::string> kernel_link_flags() {
  if (!extra_flags().empty()) return {};  // Such flags may bring libraries of their own, as sanitizers do.
  // Without libstdc++, GNU ld takes 26 ms and not 43. Without the start files, nothing can set flush-to-zero.
  return {"-nostdlib", "-lm", "-lc", "-lgcc"};
}

std::string without_line_marks(const std::string& source) {
  std::string kept;
  std::istringstream lines(source);
  for (std::string line; std::getline(lines, line);) {
    const std::size_t start = line.find_first_not_of(' ');
    if (start == std::string::npos || line.compare(start, 6, "#line ") != 0) kept += line + '\n';
  }
  return kept;
}

}  // namespace tw
