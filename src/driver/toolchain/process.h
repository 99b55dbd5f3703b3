#pragma once

#include <sys/types.h>

#include <array>
#include <filesystem>
#include <functional>
#include <string>
#include <vector>

namespace tw {

/// A program run with no shell and no input. Unless it has finished, it is killed, with everything that it started,
/// at the end of the scope, or of this process, however that comes.
class Process {
 public:
  /// `command` starts with an absolute path. `folder` is where it runs and keeps its temporary files.
  /// Throws a Toolchain error if it cannot be started.
  Process(std::vector<std::string> command, const std::filesystem::path& folder);
  Process(const Process&) = delete;
  Process& operator=(const Process&) = delete;
  ~Process();

  /// Waits, calling `poll` every few hundredths of a second. Returns whether the program succeeded.
  bool finish(const std::function<void()>& poll);

  [[nodiscard]] const std::vector<std::string>& command() const { return command_; }
  /// The start of what it printed, and the signal that ended it if one did.
  [[nodiscard]] const std::string& output() const { return output_; }

 private:
  bool read_output(int milliseconds);
  void close_pipes();

  std::vector<std::string> command_;
  std::string output_;
  pid_t id_ = 0;
  int pipe_ = -1;
  bool pipe_closed_ = false;
  std::array<int, 2> lifeline_ = {-1, -1};  ///< A pipe that nothing writes to. The program holds its reading end.
};

}  // namespace tw
