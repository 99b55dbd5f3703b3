#include "driver/toolchain/files.h"

#include <fcntl.h>
#include <glob.h>
#include <grp.h>
#include <pwd.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <cstdlib>
#include <fstream>
#include <system_error>

namespace tw {
namespace {

[[noreturn]] void fail_on_path(const std::filesystem::path& path, int error = errno) {
  // Which file met the end is chance, and naming it would make each kernel's warning a new one.
  if (error == ENOSPC || error == EDQUOT) throw std::system_error(error, std::generic_category(), "the disk is full");
  throw std::system_error(error, std::generic_category(), path.string());
}

/// Many systems give each user a group of their own, and then make all their folders writable by it.
bool is_own_group(gid_t id) {
  std::array<char, 4096> user_text{};
  std::array<char, 4096> group_text{};
  passwd user{};
  group entry{};
  passwd* found_user = nullptr;
  group* found_group = nullptr;
  getpwuid_r(geteuid(), &user, user_text.data(), user_text.size(), &found_user);
  getgrgid_r(id, &entry, group_text.data(), group_text.size(), &found_group);
  return found_user != nullptr && found_group != nullptr && user.pw_gid == id &&
         std::string_view(user.pw_name) == entry.gr_name && entry.gr_mem[0] == nullptr;
}

}  // namespace

std::string environment(const char* name) {
  const char* value = std::getenv(name);
  return value == nullptr ? "" : value;
}

std::filesystem::path expand_user(const std::string& path) {
  if (!path.starts_with('~')) return path;
  const std::string user = path.substr(0, path.find('/'));
  glob_t found{};
  const bool is_known = glob(user.c_str(), GLOB_TILDE_CHECK | GLOB_NOCHECK, nullptr, &found) == 0;
  const std::string home = is_known ? found.gl_pathv[0] : user;
  globfree(&found);
  return home + path.substr(user.size());
}

std::optional<std::string> read_file(const std::filesystem::path& path, std::size_t most) {
  std::error_code error;
  const std::uintmax_t size = std::filesystem::file_size(path, error);
  if (error) return std::nullopt;
  std::string bytes(std::min<std::uintmax_t>(size, most), '\0');
  if (!std::ifstream(path, std::ios::binary).read(bytes.data(), std::ssize(bytes))) return std::nullopt;
  return bytes;
}

void write_private_file(const std::filesystem::path& path, std::string_view bytes) {
  const int file = open(path.c_str(), O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, S_IRUSR | S_IWUSR);
  if (file < 0) fail_on_path(path);
  while (!bytes.empty()) {
    const ssize_t written = write(file, bytes.data(), bytes.size());
    if (written >= 0) {
      bytes.remove_prefix(written);
    } else if (const int error = errno; error != EINTR) {
      close(file);
      fail_on_path(path, error);
    }
  }
  if (close(file) != 0) fail_on_path(path);
}

void make_private_folders(const std::filesystem::path& path) {
  std::filesystem::path folder;
  for (const auto& name : path) {
    folder /= name;
    if (access(folder.c_str(), F_OK) != 0 && mkdir(folder.c_str(), S_IRWXU) != 0 && errno != EEXIST) {
      fail_on_path(folder);
    }
  }
}

std::optional<std::filesystem::path> exposed_part(const std::filesystem::path& path) {
  struct stat top{};
  if (stat("/", &top) != 0) fail_on_path("/");  // Its owner is the superuser, whatever number a container gives it.
  for (std::filesystem::path part = path; part.has_relative_path(); part = part.parent_path()) {
    struct stat status{};
    if (lstat(part.c_str(), &status) != 0) fail_on_path(part);
    if (status.st_uid != geteuid() && status.st_uid != top.st_uid) return part;
    // Others can add to a sticky folder such as /tmp, but cannot replace what is already there.
    if (part != path && (status.st_mode & S_ISVTX) != 0) continue;
    if ((status.st_mode & S_IWOTH) != 0) return part;
    if ((status.st_mode & S_IWGRP) != 0 && !is_own_group(status.st_gid)) return part;
  }
  return std::nullopt;
}

TemporaryFolder::TemporaryFolder(const std::filesystem::path& parent) {
  std::string name = std::filesystem::canonical(parent) / "tilewright-XXXXXX";
  if (mkdtemp(name.data()) == nullptr) fail_on_path(parent);
  path_ = name;
}

TemporaryFolder::~TemporaryFolder() {
  std::error_code ignored;
  std::filesystem::remove_all(path_, ignored);
}

}  // namespace tw
