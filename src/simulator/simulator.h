// Runs Ascend kernels on the host: their values, their synchronisation and their timing. It knows no IR, and a saved
// project carries a copy of this folder.
#pragma once

#include <array>
#include <cstdint>
#include <exception>
#include <functional>
#include <string>
#include <vector>

#include "ascend/chips.h"
#include "ascend_sim/interface.h"

namespace tl::sim {

struct Options {
  /// Otherwise nothing is read or written but by the scalar unit, and races go unnoticed.
  bool computes_values = true;
  /// Called now and then. If it throws, the launch fails and the Session's `finish` throws the same.
  std::function<void()> poll;
};

/// A stretch of work on one pipe. A long run has its short events merged, and they then have no name.
struct Event {
  const char* name;
  int line;
  double start, end;  ///< In microseconds, as all times here are.
};

struct CoreReport {
  bool is_cube = false;
  int number = 0;  ///< Among the cores of its kind.
  std::array<double, npu::kPipes> busy{};
  std::array<std::vector<Event>, npu::kPipes> events;
};

struct Report {
  std::string violation;  ///< The rule that the kernel broke, if it broke one.
  int line = 0;           ///< Where it did, or 0.
  double microseconds = 0;
  std::int64_t hbm_bytes = 0;
  std::vector<CoreReport> cores;
};

/// While one lives, this thread's launches have its options and leave their report with it. Any other launch computes
/// values, and prints its time or its violation.
class Session {
 public:
  explicit Session(Options options);
  Session(const Session&) = delete;
  Session& operator=(const Session&) = delete;
  ~Session();

  /// Of the last launch.
  Report finish();

 private:
  friend bool run_launch(const Launch& launch);

  Options options_;
  Report report_;
  std::exception_ptr interruption_;
  Session* outer_;
};

bool run_launch(const Launch& launch);

}  // namespace tl::sim
