#pragma once

#include <atomic>
#include <mutex>
#include <string>
#include <vector>

#include "driver/ascend/cann.h"
#include "driver/ascend/faults.h"
#include "targets/ascend/chip.h"

namespace tw::ascend {

/// One NPU, through the context that PyTorch uses too. Any thread may use it.
///
/// All launches share one set of failure records in its memory, which only a synchronisation clears, so a replayed
/// graph loses no failure. A launch that may fail is followed by a copy of them to the host, which a later one reads
/// without waiting.
class Device {
 public:
  /// While one lives, this is the thread's device, and code and memory may be set up although a stream is being
  /// captured.
  class Current {
   public:
    explicit Current(const Device& device);
    Current(const Current&) = delete;
    Current& operator=(const Current&) = delete;
    ~Current();

   private:
    std::int32_t earlier_device_ = -1;  ///< Negative if there is none to go back to.
    int capture_mode_;
  };

  static Device& numbered(int index);
  /// Waits for every NPU that has been used, and throws the first check that has failed on one.
  static void synchronise_all();

  /// The row of its own name or, failing that, the closest of its family.
  [[nodiscard]] const Chip& chip() const { return *chip_; }
  /// How many core groups a launch takes. A virtual NPU has fewer than its chip.
  [[nodiscard]] int groups() const { return groups_; }

  /// Gives the number from which `next_ticket` makes the tickets of that kernel's launches.
  std::int64_t add_kernel(Faults faults);
  [[nodiscard]] std::int64_t next_ticket(std::int64_t kernel);
  [[nodiscard]] std::int64_t* records() const { return records_; }

  // These need a `Current`.

  /// Throws a check that an earlier launch has failed, unless the stream is being captured.
  void raise_earlier_failure(Stream stream);
  void synchronise_unless_capturing(Stream stream);
  void clear(void* memory, std::int64_t bytes, Stream stream) const;
  void queue_copy_of_records(Stream stream) const;

 private:
  explicit Device(int index);
  void synchronise();
  void clear_records() const;

  const Cann& cann_;
  int index_;
  const Chip* chip_ = nullptr;
  int groups_ = 0;
  std::int64_t* records_ = nullptr;
  std::int64_t* copied_records_ = nullptr;  ///< In pinned memory.
  std::atomic<std::int64_t> launches_ = 0;
  std::mutex mutex_;
  std::vector<Faults> kernels_;  ///< By their numbers.
};

}  // namespace tw::ascend
