// Files, folders and the environment.
#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <string_view>

namespace tw {

/// Empty if the variable is not set.
std::string environment(const char* name);

/// With a leading `~` or `~user` replaced, since not every way of setting a variable goes through a shell.
std::filesystem::path expand_user(const std::string& path);

/// The first `most` bytes of a regular file, or nothing if it cannot be read.
std::optional<std::string> read_file(const std::filesystem::path& path, std::size_t most = SIZE_MAX);

/// Creates a file that only this user can read. Throws std::system_error, as do the functions below.
void write_private_file(const std::filesystem::path& path, std::string_view bytes);

/// Creates a folder, and any that are missing above it, for this user alone.
void make_private_folders(const std::filesystem::path& path);

/// The first of a canonical path and the folders above it that another user could change, if there is one.
std::optional<std::filesystem::path> exposed_part(const std::filesystem::path& path);

/// A new private folder, removed with its contents at the end of the scope.
class TemporaryFolder {
 public:
  explicit TemporaryFolder(const std::filesystem::path& parent);
  TemporaryFolder(const TemporaryFolder&) = delete;
  TemporaryFolder& operator=(const TemporaryFolder&) = delete;
  ~TemporaryFolder();

  [[nodiscard]] const std::filesystem::path& path() const { return path_; }

 private:
  std::filesystem::path path_;
};

}  // namespace tw
