#pragma once

#include <optional>

#include "simulator/costs.h"
#include "simulator/hazards.h"
#include "simulator/l0_layouts.h"
#include "simulator/timeline.h"

namespace tl::sim {

/// What the cores of a launch share.
struct Shared {
  Shared(const npu::Chip& chip, std::span<const Region> regions, bool computes_values)
      : chip(chip), regions(regions), computes_values(computes_values), memory(chip, regions), timeline(chip) {}

  const npu::Chip& chip;
  std::span<const Region> regions;
  bool computes_values;
  MemorySystem memory;
  GlobalHistory history;
  Timeline timeline;
};

/// What one who waits for it learns.
struct Signal {
  double time = 0;
  Clock clock;
  int line = 0;
};

/// One cube or vector core: its buffers, its pipes and its flags. Everything here may throw a Violation.
class Core {
 public:
  Core(Shared& shared, int index, int core_count, bool is_cube);

  void issue(const Instruction& instruction);
  void place(const TileView& tile) const;
  std::uint64_t element(const TileView& tile, std::int64_t offset, const std::uint64_t* value, int line);
  std::uint64_t read(const void* address, int bytes);
  void invalidate(std::int64_t address, int line);
  void note_store(std::int64_t address, int line);
  void fence();
  /// Neither a signal to another core nor the kernel's end flushes the scalar unit's cache.
  void require_stores_done() const;

  void set_flag(npu::Pipe from, npu::Pipe to, std::int64_t id, int line);
  void wait_flag(npu::Pipe from, npu::Pipe to, std::int64_t id);
  void drain(npu::Pipe pipe);
  void drain_all();

  /// Says that the pipe's work so far is done.
  [[nodiscard]] Signal signal(npu::Pipe pipe, int line) const;
  /// Holds a pipe until the signal. Since the scalar unit issues every instruction, holding that holds them all.
  void receive(npu::Pipe pipe, const Signal& signal);

  /// Where a flag was set that nothing has waited for, and its description.
  [[nodiscard]] std::optional<std::pair<int, std::string>> stray_flag() const;

  /// How far it has got, so that cores can take turns in the order of time.
  [[nodiscard]] double progress() const { return std::max(pipes_[0].free, last_transfer_); }
  [[nodiscard]] double finish() const;

 private:
  struct PipeState {
    double free = 0;
    double done = 0;
    std::uint32_t issued = 0;
    Clock clock;
  };
  struct ScalarTouch {
    std::int64_t address, bytes;
    bool writes;
  };
  struct ScalarStore {
    std::int64_t address;
    int line;
    bool is_sent;  ///< By a dcci. It has arrived only after a dsb.
  };
  static constexpr int kFlagIds = 8;

  PipeState& state(npu::Pipe pipe) { return pipes_[static_cast<std::size_t>(pipe)]; }
  [[nodiscard]] int actor(npu::Pipe pipe) const { return index_ * npu::kPipes + static_cast<int>(pipe); }
  [[nodiscard]] Knowledge knowledge(npu::Pipe pipe);
  Touch next_touch(npu::Pipe pipe, const char* name, int line);
  std::optional<Signal>& flag(npu::Pipe from, npu::Pipe to, std::int64_t id);
  void require_pipe(npu::Pipe pipe) const;
  void spend_scalar(double cycles, const char* name, int line);
  void require_free_flags(const Instruction& instruction);
  void schedule(const Instruction& instruction, npu::Pipe pipe);
  void execute(const Instruction& instruction, npu::Pipe pipe);
  void touch_global(npu::Pipe pipe, Touch touch, const void* first, std::int64_t bytes);

  Shared& shared_;
  const npu::Family& family_;
  int index_;
  bool is_cube_;
  Buffers buffers_;
  TileHistory history_;
  L0Layouts layouts_;
  std::array<PipeState, npu::kPipes> pipes_;
  std::vector<std::optional<Signal>> flags_;
  std::vector<ScalarTouch> scalar_touches_;  ///< Checked already, with nothing but scalar work since.
  std::vector<ScalarStore> stores_;
  std::int64_t invalidated_ = 0;
  int invalidated_at_ = 0;
  double last_transfer_ = 0;
};

}  // namespace tl::sim
