// Finds races without having to lose one. Instructions run in the order of the program, and each pipe keeps a vector
// clock: how many of every other pipe's instructions it is sure have finished.
#pragma once

#include <cstddef>
#include <unordered_map>
#include <vector>

#include "simulator/elements.h"

namespace tl::sim {

/// For each pipe of each core, a number of instructions.
using Clock = std::vector<std::uint32_t>;

void merge(Clock& into, const Clock& other);

enum class Use : std::uint8_t { Read, Write, Add };

/// Some bytes that an instruction touched.
struct Touch {
  std::int64_t begin, end;
  Use use;
  int actor;  ///< `core * kPipes + pipe`.
  std::uint32_t count;
  int line;
  const char* name;
  std::int64_t period = 0;  ///< If it is not 0, only the first block in each so many bytes is touched.
};

/// What an instruction may rely on.
struct Knowledge {
  const Clock& clock;
  bool keeps_order;

  /// Throws if the touch races with an earlier one, and otherwise adds it to them.
  void admit(std::vector<Touch>& earlier, const Touch& touch, std::string_view memory) const;
};

/// The history of one core's buffers.
class TileHistory {
 public:
  /// Also refuses to read what was never written, or was overwritten through a tile that straddles this one.
  void admit(const Knowledge& knowledge, const TileView& tile, Touch touch);

 private:
  struct Extent {
    std::int32_t begin = 0, end = 0;
  };

  std::array<std::vector<Touch>, npu::kMemories> touches_;
  std::array<std::vector<Extent>, npu::kMemories> writers_;  ///< For each block, the tile that wrote it last.
};

/// The history of global memory, which all cores share.
class GlobalHistory {
 public:
  void admit(const Knowledge& knowledge, Touch touch);
  [[nodiscard]] bool was_written(std::int64_t address) const;

 private:
  static constexpr std::int64_t kPageBytes = 1024;
  std::unordered_map<std::int64_t, std::vector<Touch>> pages_;
};

}  // namespace tl::sim
