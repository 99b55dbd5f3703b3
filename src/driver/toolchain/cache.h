#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <string_view>

namespace tw {

constexpr std::string_view kCacheAdvice = "Set TILEWRIGHT_CACHE_DIR to a folder that only you can write to.";

/// Names an entry.
struct CacheKey {
  std::string content;   ///< A digest of everything that decides what the code does.
  std::string compiler;  ///< The compiler's identity. When it is empty, `find` takes the work of any compiler.
  std::string suffix;
};

/// Of the outcome of a tuning, which holds for any compiler.
CacheKey tuning_key(std::string content);

struct CacheEntry {
  std::filesystem::path path;
  std::string bytes;
};

struct CacheUsage {
  std::int64_t kernels = 0;
  std::int64_t tunings = 0;
  std::int64_t bytes = 0;
};

/// Compiled code and the outcomes of tunings on disk, shared by all of one user's processes.
///
/// An entry is one file: its bytes, then a checksum of them and of its name. A loader ignores that tail, so a library
/// is loaded where it lies. An entry appears by one rename and never changes, so there are no locks.
class Cache {
 public:
  /// Opens the folder that the environment names, and creates it if need be.
  Cache();

  [[nodiscard]] const std::filesystem::path& folder() const { return folder_; }
  [[nodiscard]] std::int64_t limit() const { return limit_; }
  /// Why the folder cannot be used, if it cannot. The cache then holds nothing.
  [[nodiscard]] const std::string& problem() const { return problem_; }

  /// A damaged entry is not found.
  [[nodiscard]] std::optional<CacheEntry> find(const CacheKey& key) const;

  /// Where to make temporary folders. What a killed process left there is cleared in time.
  /// Throws std::system_error if the cache cannot be written, as `publish` does.
  [[nodiscard]] std::filesystem::path workplace() const;

  /// Adds an entry, and drops those least recently used if the cache has outgrown its limit.
  void publish(const CacheKey& key, const std::string& bytes) const;

  /// Whether these are the name and the whole contents of a kernel's file in some cache.
  [[nodiscard]] static bool is_entry(const std::string& name, std::string_view contents);
  /// Adds such a file.
  void adopt(const std::string& name, const std::string& contents) const;

  /// Adds a file as it is, such as a log.
  void put(const std::string& name, const std::string& contents) const;

  [[nodiscard]] CacheUsage usage() const;

  /// Drops the entries least recently used until at most `bytes` are left.
  void trim(std::int64_t bytes) const;

 private:
  std::filesystem::path folder_;
  std::int64_t limit_;
  std::string problem_;
};

}  // namespace tw
