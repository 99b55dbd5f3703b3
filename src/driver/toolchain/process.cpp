#include "driver/toolchain/process.h"

#include <fcntl.h>
#include <poll.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <csignal>
#include <system_error>

#include "support/error.h"
#include "support/text.h"

namespace tw {
namespace {

std::vector<char*> null_terminated(std::vector<std::string>& strings) {
  std::vector<char*> pointers;
  for (std::string& text : strings) pointers.push_back(text.data());
  pointers.push_back(nullptr);
  return pointers;
}

/// Messages are read, so they must be in English. What was preloaded into this process is not meant for a compiler.
std::vector<std::string> child_environment(const std::filesystem::path& folder) {
  std::vector<std::string> variables = {"LC_ALL=C", "TMPDIR=" + folder.string(), "PWD=" + folder.string()};
  for (char** entry = environ; *entry != nullptr; ++entry) {
    const std::string_view variable = *entry;
    const std::string_view name = variable.substr(0, variable.find('='));
    if (name != "LC_ALL" && name != "TMPDIR" && name != "PWD" && name != "LD_PRELOAD") variables.emplace_back(variable);
  }
  return variables;
}

/// Returns an error number.
int spawn_in_own_group(pid_t& id, std::vector<std::string>& command, const std::filesystem::path& folder, int output,
                       int lifeline) {
  std::vector<std::string> variables = child_environment(folder);
  const std::vector<char*> arguments = null_terminated(command);
  const std::vector<char*> settings = null_terminated(variables);
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  posix_spawn_file_actions_adddup2(&actions, output, STDOUT_FILENO);
  posix_spawn_file_actions_adddup2(&actions, output, STDERR_FILENO);
  posix_spawn_file_actions_adddup2(&actions, lifeline, lifeline);  // Keeps it open across exec.
  posix_spawn_file_actions_addopen(&actions, STDIN_FILENO, "/dev/null", O_RDONLY, 0);
  posix_spawn_file_actions_addchdir_np(&actions, folder.c_str());
  // A compiler waits for its own children, which it cannot do if it inherits an ignored SIGCHLD.
  sigset_t restored;
  sigemptyset(&restored);
  sigaddset(&restored, SIGCHLD);
  posix_spawnattr_t attributes;
  posix_spawnattr_init(&attributes);
  posix_spawnattr_setsigdefault(&attributes, &restored);
  posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETPGROUP | POSIX_SPAWN_SETSIGDEF);
  const int error = posix_spawn(&id, arguments[0], &actions, &attributes, arguments.data(), settings.data());
  posix_spawnattr_destroy(&attributes);
  posix_spawn_file_actions_destroy(&actions);
  return error;
}

/// Has Linux kill the group once the pipe's writing end is closed. PR_SET_PDEATHSIG would spare a compiler's children.
void kill_when_closed(int reading_end, pid_t group) {
  fcntl(reading_end, F_SETOWN, -group);
  fcntl(reading_end, F_SETSIG, SIGKILL);
  fcntl(reading_end, F_SETFL, O_ASYNC);
}

}  // namespace

Process::Process(std::vector<std::string> command, const std::filesystem::path& folder) : command_(std::move(command)) {
  std::array<int, 2> ends = {-1, -1};
  const bool has_pipes = pipe2(ends.data(), O_CLOEXEC) == 0 && pipe2(lifeline_.data(), O_CLOEXEC) == 0;
  const int error = has_pipes ? spawn_in_own_group(id_, command_, folder, ends[1], lifeline_[0]) : errno;
  close(ends[1]);
  pipe_ = ends[0];
  if (error != 0) {
    close_pipes();
    throw Error(ErrorKind::Toolchain, cat("Could not run ", command_[0], ": ", std::generic_category().message(error),
                                          ". Set TILEWRIGHT_CXX to a working C++20 compiler."));
  }
  kill_when_closed(lifeline_[0], id_);
}

Process::~Process() {
  if (id_ > 0) {
    kill(-id_, SIGKILL);
    while (waitpid(id_, nullptr, 0) < 0 && errno == EINTR) {
    }
  }
  close_pipes();
}

void Process::close_pipes() {
  fcntl(lifeline_[0], F_SETFL,
        0);  // What a finished program leaves running, such as a cache's server, is its own affair.
  for (const int end : {pipe_, lifeline_[0], lifeline_[1]}) close(end);
}

bool Process::finish(const std::function<void()>& poll) {
  constexpr int kPollMilliseconds = 30;
  int status = 0;  // Stays so if the application reaps children itself; a missing result is then noticed later.
  // The pipe closing does not mark the end: a daemon, or a fork made by another thread, may keep it open.
  while (waitpid(id_, &status, WNOHANG) == 0) {
    if (!read_output(pipe_closed_ ? 1 : kPollMilliseconds) && poll) poll();
  }
  id_ = 0;
  while (read_output(0)) {
  }
  if (WIFSIGNALED(status)) output_ += cat("error: ended by signal ", WTERMSIG(status), "\n");
  return status == 0;
}

/// Returns whether anything happened in that time.
bool Process::read_output(int milliseconds) {
  constexpr std::size_t kMostKept = 1 << 20;
  pollfd waiting = {.fd = pipe_closed_ ? -1 : pipe_, .events = POLLIN};
  if (::poll(&waiting, 1, milliseconds) <= 0) return false;
  std::array<char, 4096> buffer{};
  const ssize_t size = read(pipe_, buffer.data(), buffer.size());
  pipe_closed_ = size == 0;
  if (size > 0 && output_.size() < kMostKept) output_.append(buffer.data(), size);
  return size >= 0;
}

}  // namespace tw
