// Runs the system's C++ compiler: from translation units to a shared library.
#pragma once

#include <filesystem>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "driver/toolchain/cache.h"
#include "driver/toolchain/compiler.h"

namespace tw {

struct Unit {
  std::string name;  ///< Of its file, without the suffix.
  std::string text;  ///< It may include the embedded files.
  Isa isa = Isa::Baseline;
  std::vector<std::string> flags;  ///< They follow the usual ones, and so override them.
  bool caches_object = true;       ///< If so, it includes only embedded files, since the key covers no others.
};

struct BuildPlan {
  std::string subject;  ///< What errors call it.
  std::vector<Unit> units;
  std::map<std::string, std::string> files;  ///< Written beside the units and `tilelib`, by their relative paths.
  std::vector<std::string> link_flags;
  bool is_for_host = true;         ///< Otherwise the compiler is a device's, and a unit gets no flags but its own.
  std::optional<CacheKey> key;     ///< To publish the library under.
  bool allows_downgrades = false;  ///< Otherwise tools that are too old for a unit's ISA are an error.
  int jobs = 1;                    ///< The most compilers that run at once.
  /// Called every few hundredths of a second while a compiler runs. If it throws, the compiler is stopped.
  std::function<void()> poll;
};

struct BuildResult {
  std::map<Isa, Isa> downgrades;   ///< Each set that the tools are too old for, and the one that took its place.
  std::string cache_problem;       ///< Why the build was made in the temporary folder, if it was.
  bool is_less_optimised = false;  ///< The compiler crashed at the usual level.

  /// The cache's problem as a sentence for the user, or nothing.
  [[nodiscard]] std::string cache_notice() const;
};

/// Builds in the cache or, if that cannot be written, in the temporary folder. `use` gets the library's file before it
/// is removed, and throws std::system_error if the place will not do. Any failure is a Toolchain error.
BuildResult build_library(const Compiler& compiler, const BuildPlan& plan,
                          const std::function<void(const std::filesystem::path&)>& use);

/// A handle for dlsym, or null if the cache lacks the library.
std::shared_ptr<void> load_cached_library(const CacheKey& key);

/// Builds a library that has a key, and loads it.
std::pair<std::shared_ptr<void>, BuildResult> build_and_load_library(const Compiler& compiler, const BuildPlan& plan);

}  // namespace tw
