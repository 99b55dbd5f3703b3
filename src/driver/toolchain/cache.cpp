#include "driver/toolchain/cache.h"

#include <fcntl.h>
#include <sys/stat.h>

#include <algorithm>
#include <charconv>
#include <chrono>
#include <vector>

#include "driver/toolchain/digest.h"
#include "driver/toolchain/files.h"
#include "support/error.h"
#include "support/text.h"

namespace tw {
namespace {

namespace fs = std::filesystem;

/// Changes with the format of entries. Being a folder of our own, it also keeps `trim` away from the user's files.
constexpr std::string_view kCacheVersion = "compiled-v1";
constexpr std::string_view kTuningSuffix = ".tuning";

fs::path cache_root() {
  if (const fs::path chosen = expand_user(environment("TILEWRIGHT_CACHE_DIR")); !chosen.empty()) return chosen;
  if (const fs::path base = expand_user(environment("XDG_CACHE_HOME")); base.is_absolute()) return base / "tilewright";
  if (const fs::path home = environment("HOME"); home.is_absolute()) return home / ".cache" / "tilewright";
  return {};
}

std::int64_t cache_limit() {
  constexpr double kMebibyte = 1 << 20;
  const std::string text = environment("TILEWRIGHT_CACHE_MB");
  double megabytes = 1024;
  const char* end = text.data() + text.size();
  const auto [stop, error] = std::from_chars(text.data(), end, megabytes);
  if (!text.empty() && (error != std::errc() || stop != end || !(megabytes >= 0))) {
    throw Error(ErrorKind::Toolchain,
                cat("TILEWRIGHT_CACHE_MB is '", text, "'. Give a size such as 500, or unset it."));
  }
  return static_cast<std::int64_t>(std::min(megabytes * kMebibyte, 1e18));
}

std::string entry_name(const CacheKey& key) { return cat(key.content, '-', key.compiler, key.suffix); }

std::string entry_checksum(const fs::path& path, std::string_view bytes) {
  return digest(path.filename().string() + digest(bytes));
}

std::optional<CacheEntry> read_entry(const fs::path& path) {
  std::optional<std::string> bytes = read_file(path);
  if (!bytes || bytes->size() < kDigestLength) return std::nullopt;
  const std::string checksum = bytes->substr(bytes->size() - kDigestLength);
  bytes->resize(bytes->size() - kDigestLength);
  try {
    if (checksum != entry_checksum(path, *bytes) || exposed_part(path)) return std::nullopt;
  } catch (const std::system_error&) {
    return std::nullopt;  // Another process has just dropped it.
  }
  utimensat(AT_FDCWD, path.c_str(), nullptr, 0);  // Marks it as recently used.
  return CacheEntry{path, std::move(*bytes)};
}

struct ListedFile {
  std::string name;  ///< A path would hold each of its components too, and a full cache lists tens of thousands.
  fs::file_time_type used;
  std::int64_t bytes;  ///< Negative for a folder.
};

/// Other processes add and remove files meanwhile, so no failure here is an error.
std::vector<ListedFile> list_files(const fs::path& folder) {
  std::vector<ListedFile> files;
  std::error_code error;
  for (fs::directory_iterator file(folder, error), end; !error && file != end; file.increment(error)) {
    std::error_code gone;
    const auto bytes = static_cast<std::int64_t>(file->file_size(gone));
    const auto used = file->last_write_time(gone);
    if (!gone) files.push_back({file->path().filename().string(), used, bytes});
  }
  return files;
}

}  // namespace

CacheKey tuning_key(std::string content) { return {std::move(content), "any", std::string(kTuningSuffix)}; }

Cache::Cache() : folder_(cache_root()), limit_(cache_limit()) {
  if (folder_.empty()) {
    problem_ = "HOME is not set";
    return;
  }
  folder_ /= kCacheVersion;
  try {
    make_private_folders(folder_);
    folder_ = fs::canonical(folder_);
    if (const auto exposed = exposed_part(folder_)) problem_ = cat("other users can write to ", exposed->string());
  } catch (const std::system_error& error) {
    problem_ = error.what();
  }
}

std::optional<CacheEntry> Cache::find(const CacheKey& key) const {
  if (!problem_.empty()) return std::nullopt;
  if (!key.compiler.empty()) return read_entry(folder_ / entry_name(key));
  for (const ListedFile& file : list_files(folder_)) {
    if (!file.name.starts_with(key.content) || !file.name.ends_with(key.suffix)) continue;
    if (auto entry = read_entry(folder_ / file.name)) return entry;
  }
  return std::nullopt;
}

fs::path Cache::workplace() const {
  if (!problem_.empty()) throw std::system_error(std::make_error_code(std::errc::permission_denied), problem_);
  fs::path place = folder_ / "work";
  make_private_folders(place);
  const auto abandoned = fs::file_time_type::clock::now() - std::chrono::hours(24);
  for (const ListedFile& file : list_files(place)) {
    std::error_code ignored;
    if (file.used < abandoned) fs::remove_all(place / file.name, ignored);
  }
  return place;
}

void Cache::publish(const CacheKey& key, const std::string& bytes) const {
  const std::string name = entry_name(key);
  const std::string checksum = entry_checksum(name, bytes);
  put(name, bytes + checksum);

  // Listing a full cache takes as long as a compile. So it is done, on average, once for each hundredth of the limit
  // that is added, with the checksum as the dice, and leaves a tenth of the limit free.
  const double dice = static_cast<double>(std::stoull(checksum.substr(0, 8), nullptr, 16)) / 0x1p32;
  if (dice * static_cast<double>(limit_) <= 100 * static_cast<double>(bytes.size())) trim(limit_ - limit_ / 10);
}

bool Cache::is_entry(const std::string& name, std::string_view contents) {
  if (fs::path(name).filename() != name || !name.ends_with(".so") || contents.size() < kDigestLength) return false;
  return contents.ends_with(entry_checksum(name, contents.substr(0, contents.size() - kDigestLength)));
}

void Cache::adopt(const std::string& name, const std::string& contents) const {
  if (!is_entry(name, contents)) throw Error(ErrorKind::Toolchain, cat('\'', name, "' is not an entry of a cache"));
  put(name, contents);
}

void Cache::put(const std::string& name, const std::string& contents) const {
  const TemporaryFolder staging(workplace());
  write_private_file(staging.path() / name, contents);
  fs::rename(staging.path() / name, folder_ / name);
}

CacheUsage Cache::usage() const {
  CacheUsage usage;
  if (!problem_.empty()) return usage;
  for (const ListedFile& file : list_files(folder_)) {
    usage.kernels += file.name.ends_with(".so") || file.name.ends_with(".cubin") ? 1 : 0;
    usage.tunings += file.name.ends_with(kTuningSuffix) ? 1 : 0;
    usage.bytes += std::max<std::int64_t>(file.bytes, 0);
  }
  return usage;
}

void Cache::trim(std::int64_t bytes) const {
  if (!problem_.empty()) return;
  std::vector<ListedFile> files = list_files(folder_);
  std::erase_if(files, [](const ListedFile& file) { return file.bytes < 0; });
  std::ranges::sort(files, std::greater(), &ListedFile::used);
  std::int64_t total = 0;
  for (const ListedFile& file : files) {
    total += std::max<std::int64_t>(file.bytes, 1);
    std::error_code ignored;
    if (total > bytes) fs::remove(folder_ / file.name, ignored);
  }
}

}  // namespace tw
