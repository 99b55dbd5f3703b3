#include <algorithm>
#include <map>

#include "targets/ascend/code/passes.h"

namespace tw::ascend {
namespace {

/// Buffers that take memory at the same time.
struct LiveSet {
  std::vector<int> buffers;
  std::int64_t bytes = 0;
};

class Placer {
 public:
  Placer(CoreCode& code, const Chip& chip) : buffers_(code.buffers), chip_(chip), lives_(code.buffers.size()) {
    measure(code.statements);
  }

  Overflow run() {
    Overflow overflow;
    for (int memory = 0; memory < tl::npu::kMemories; ++memory) {
      live_sets_.clear();
      const std::int64_t bytes = place_others(static_cast<Memory>(memory), place_rings(static_cast<Memory>(memory)));
      if (bytes <= chip_.family->usable(static_cast<Memory>(memory))) continue;
      if (static_cast<Memory>(memory) != Memory::Vec) internal_error("a cube tile does not fit");
      overflow = {bytes, blame()};
    }
    return overflow;
  }

 private:
  struct Life {
    int first = -1, last = -1;
    std::vector<int> overwritable;  ///< The operands of its first instruction whose memory it could take.
  };

  void measure(const Statements& statements) {
    for (const Statement& statement : statements) {
      const int start = position_++;
      if (statement.kind == Statement::Kind::Acquire) slots_[statement.ring].emplace_back();
      for (const TileUse& tile : statement.tiles) {
        Life& life = lives_[tile.buffer];
        const int ring = buffers_[tile.buffer].ring;
        if (life.first < 0) (ring >= 0 ? slots_[ring].back() : others_).push_back(tile.buffer);
        if (life.first < 0 && statement.works_in_place && &tile == statement.tiles.data())
          life.overwritable = overwritable(statement.tiles);
        life.first = life.first < 0 ? start : life.first;
        life.last = start;
      }
      measure(statement.body);
      measure(statement.otherwise);
      if (statement.kind != Statement::Kind::Loop) continue;
      // What a loop reads from before it must last through every iteration.
      for (const int buffer : others_) {
        if (lives_[buffer].first < start && lives_[buffer].last > start) lives_[buffer].last = position_;
      }
      ++position_;
    }
  }

  /// The sources that fill a buffer just as the result does, and that the instruction sees in no other way.
  [[nodiscard]] std::vector<int> overwritable(const std::vector<TileUse>& tiles) const {
    const TileUse& result = tiles[0];
    std::vector<int> found;
    for (const TileUse& source : std::span(tiles).subspan(1)) {
      const auto is_alike = [&](const TileUse& tile) {
        return tile.buffer != source.buffer || (tile.type == result.type && tile.offset.empty());
      };
      if (result.offset.empty() && std::ranges::all_of(tiles, is_alike) &&
          buffers_[source.buffer].bytes == buffers_[result.buffer].bytes)
        found.push_back(source.buffer);
    }
    return found;
  }

  /// Returns where they end.
  std::int64_t place_rings(Memory memory) {
    std::int64_t base = 0;
    for (const std::vector<std::vector<int>>& slots : slots_) {
      std::int64_t slot_bytes = 0;
      std::vector<int> placed;
      for (const std::vector<int>& slot : slots) {
        LiveSet set;
        for (const int buffer : slot) {
          if (buffers_[buffer].memory != memory) continue;
          buffers_[buffer].address = base + set.bytes;
          set.bytes += buffers_[buffer].bytes;
          set.buffers.push_back(buffer);
          placed.push_back(buffer);
        }
        slot_bytes = std::max(slot_bytes, set.bytes);
        set.bytes *= 2;
        live_sets_.push_back(std::move(set));
      }
      for (const int buffer : placed) buffers_[buffer].slot_bytes = slot_bytes;
      base += 2 * slot_bytes;
    }
    return base;
  }

  /// Each takes the place of an operand that dies as it is made, or else the lowest gap, in the order of their first
  /// use. Returns where they end.
  std::int64_t place_others(Memory memory, std::int64_t base) {
    std::int64_t end = base;
    std::map<std::int64_t, int> live;
    for (const int buffer : others_) {
      Buffer& placed = buffers_[buffer];
      if (placed.memory != memory) continue;
      std::erase_if(live, [&](const auto& entry) { return lives_[entry.second].last < lives_[buffer].first; });
      placed.address = base;
      for (const auto& [address, other] : live) {
        if (placed.address + placed.bytes <= address) break;
        placed.address = address + buffers_[other].bytes;
      }
      for (const int source : lives_[buffer].overwritable) {
        if (buffers_[source].ring < 0 && lives_[source].last == lives_[buffer].first)
          placed.address = buffers_[source].address;
      }
      live[placed.address] = buffer;
      end = std::max(end, placed.address + placed.bytes);
      LiveSet& set = live_sets_.emplace_back(LiveSet{{}, placed.address + placed.bytes - base});
      for (const auto& [address, other] : live) set.buffers.push_back(other);
    }
    return end;
  }

  /// The owners of the larger buffers in the larger live sets.
  [[nodiscard]] std::vector<const Op*> blame() const {
    const std::int64_t largest = std::ranges::max(live_sets_, {}, &LiveSet::bytes).bytes;
    std::vector<const Op*> blocks;
    for (const LiveSet& set : live_sets_) {
      if (4 * set.bytes < 3 * largest) continue;
      std::int64_t biggest = 0;
      for (const int buffer : set.buffers) biggest = std::max(biggest, buffers_[buffer].bytes);
      for (const int buffer : set.buffers) {
        const Op* const owner = buffers_[buffer].block;
        if (2 * buffers_[buffer].bytes >= biggest && std::ranges::count(blocks, owner) == 0) blocks.push_back(owner);
      }
    }
    return blocks;
  }

  std::vector<Buffer>& buffers_;
  const Chip& chip_;
  std::vector<Life> lives_;
  std::array<std::vector<std::vector<int>>, kRings.size()> slots_;  ///< The buffers of each use of each ring.
  std::vector<int> others_;
  std::vector<LiveSet> live_sets_;
  int position_ = 0;
};

}  // namespace

Overflow place_buffers(CoreCode& code, const Chip& chip) { return Placer(code, chip).run(); }

}  // namespace tw::ascend
