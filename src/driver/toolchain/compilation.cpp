#include "driver/toolchain/compilation.h"

#include <atomic>

#include "driver/toolchain/digest.h"
#include "driver/toolchain/files.h"
#include "support/error.h"
#include "support/text.h"

namespace tw {
namespace {

namespace fs = std::filesystem;

std::atomic<std::int64_t> compiler_runs{0};
std::atomic<std::int64_t> cache_hits{0};

/// The one line of a compiler's output that is most likely to explain a failure.
std::string first_complaint(const std::string& output) {
  constexpr std::size_t kMostLetters = 160;
  const std::size_t found = output.find("error: ");
  std::string line = output.substr(found == std::string::npos ? 0 : found, kMostLetters);
  line = line.substr(0, line.find('\n'));
  std::erase_if(line, [](char letter) { return letter < ' ' || letter > '~'; });
  return line.empty() ? "no message" : line;
}

fs::path save_log(const std::string& name, const std::string& text) {
  try {
    const Cache cache;
    cache.put(name, text);
    return cache.folder() / name;
  } catch (const std::system_error&) {
    const TemporaryFolder staging(fs::temp_directory_path());
    fs::path log = cat(staging.path().string(), '-', name);
    write_private_file(staging.path() / name, text);
    fs::rename(staging.path() / name, log);
    return log;
  }
}

}  // namespace

BuildCounts build_counts() { return {compiler_runs, cache_hits}; }
void count_compiler_run() { ++compiler_runs; }
void count_cache_hit() { ++cache_hits; }

std::string compile_cached(const CacheKey& key, const std::function<std::string()>& compile) {
  const Cache cache;
  if (const auto entry = cache.find(key)) {
    count_cache_hit();
    return entry->bytes;
  }
  count_compiler_run();
  std::string bytes = compile();
  try {
    cache.publish(key, bytes);
  } catch (const std::system_error&) {  // NOLINT(bugprone-empty-catch): the result is right without the cache.
  }
  return bytes;
}

void report(const CompileFailure& failure) {
  std::string message =
      cat(failure.compiler, " could not compile ", failure.subject, " (", first_complaint(failure.output), "). ");
  try {
    const fs::path log = save_log(cat("failed-", digest(failure.source), ".log"),
                                  cat(failure.command, "\n\n", failure.output, '\n', failure.source));
    message += cat("Its output is in ", log.string(), ". ");
  } catch (const std::system_error& error) {
    message += cat("Its output could not be saved (", error.what(), "). ");
  }
  throw Error(ErrorKind::Toolchain,
              message + "`tilewright doctor` checks the compiler; TILEWRIGHT_INTERPRET=1 runs kernels without one.");
}

}  // namespace tw
