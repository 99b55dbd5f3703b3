// What every compiler goes through, whether it is a program or a library: the cache, the counts and the error.
#pragma once

#include <cstdint>
#include <functional>
#include <string>

#include "driver/toolchain/cache.h"

namespace tw {

/// Totals for this process.
struct BuildCounts {
  std::int64_t compiler_runs;
  std::int64_t cache_hits;
};
BuildCounts build_counts();
void count_compiler_run();
void count_cache_hit();

/// The entry's bytes, or else those that `compile` gives, which are stored if the cache can be written.
std::string compile_cached(const CacheKey& key, const std::function<std::string()>& compile);

struct CompileFailure {
  std::string compiler;
  std::string subject;  ///< It completes "could not compile".
  std::string command;
  std::string output;
  std::string source;
};

/// Saves a log, and throws a Toolchain error of one line that names it.
[[noreturn]] void report(const CompileFailure& failure);

}  // namespace tw
