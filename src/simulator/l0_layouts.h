// The multiply instruction is told only m, k and n, so it takes its operands, and leaves its sums, packed by those
// sizes rounded up to boxes. The instructions that fill and empty L0 do the same only for a compact tile.
#pragma once

#include <map>
#include <utility>

#include "simulator/elements.h"

namespace tl::sim {

class L0Layouts {
 public:
  /// Throws if the instruction takes a tile to be laid out otherwise than its writer left it.
  void admit(const Instruction& instruction);

 private:
  /// The rows and the columns by which boxes are placed.
  using Size = std::pair<std::int64_t, std::int64_t>;

  void require_layout(const Instruction& instruction, const TileView& tile, Size taken) const;

  std::map<std::pair<TileType, std::int64_t>, Size> written_;
};

}  // namespace tl::sim
