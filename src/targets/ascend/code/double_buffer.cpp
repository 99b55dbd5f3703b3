#include <algorithm>
#include <map>
#include <utility>

#include "targets/ascend/code/passes.h"

namespace tw::ascend {
namespace {

constexpr unsigned bit(Pipe pipe) { return 1U << static_cast<unsigned>(pipe); }

class DoubleBufferer {
 public:
  using SlotBytes = std::array<std::int64_t, kRings.size()>;

  /// Turns may grow to the sizes that their slots have anyway.
  DoubleBufferer(CoreCode& code, const Chip& chip, const SlotBytes& slot_bytes)
      : code_(code), uses_(code.buffers.size()), slot_bytes_(slot_bytes) {
    for_each_statement(code.statements, [&](const Statement& statement) {
      for (const Touch& touch : statement.touches) {
        if (touch.buffer < 0) continue;
        ++uses_[touch.buffer].count;
        (touch.writes ? uses_[touch.buffer].writers : uses_[touch.buffer].readers) |= bit(touch.pipe);
      }
    });
    // A cube core's buffers are sized to fill their memories, so either all of a kind are in a ring, or none is.
    for (int buffer = 0; buffer < std::ssize(uses_); ++buffer) {
      const Buffer& held = code.buffers[buffer];
      if (held.memory == Memory::Vec || ring_for(buffer) < 0) continue;
      const std::int64_t bytes = by_block_[{held.block, held.memory}] += held.bytes;
      if (2 * bytes > chip.family->usable(held.memory)) too_large_ |= 1U << ring_for(buffer);
    }
  }

  SlotBytes run() {
    visit(code_.statements, false, false);
    return largest_turns_;
  }

 private:
  struct Uses {
    int count = 0;
    unsigned writers = 0, readers = 0;
  };
  /// Of some statements: how often they touch each buffer that others touch too, and the rings that they use.
  struct Summary {
    std::map<int, int> touches;
    unsigned rings = 0;
  };
  struct Span {
    std::size_t first, last;
  };
  /// Buffers that share one use of a ring's slot.
  struct Turn {
    Span span;
    std::int64_t bytes;
    std::vector<int> buffers;
  };
  using Turns = std::array<std::vector<Turn>, kRings.size()>;

  [[nodiscard]] int ring_for(int buffer) const {
    const auto* ring = std::ranges::find_if(kRings, [&](const Ring& each) {
      return uses_[buffer].writers == bit(each.producer) &&
             (uses_[buffer].readers & ~bit(each.producer)) == bit(each.consumer);
    });
    return ring == kRings.end() ? -1 : static_cast<int>(ring - kRings.begin());
  }

  /// `is_guarded` says that the statements are those of a branch with no other side.
  Summary visit(Statements& statements, bool in_loop, bool is_guarded) {
    Summary all;
    std::map<int, Span> spans;
    std::vector<unsigned> inner_rings(statements.size());
    for (std::size_t position = 0; position < statements.size(); ++position) {
      Statement& statement = statements[position];
      const auto note = [&](int buffer, int count) {
        all.touches[buffer] += count;
        spans.try_emplace(buffer, Span{position, position}).first->second.last = position;
      };
      for (const Touch& touch : statement.touches) {
        if (touch.buffer >= 0) note(touch.buffer, 1);
      }
      for (Statements* inner : {&statement.body, &statement.otherwise}) {
        const Summary found = visit(*inner, in_loop || (statement.kind == Statement::Kind::Loop && statement.repeats),
                                    statement.kind == Statement::Kind::Branch && statement.otherwise.empty());
        for (const auto& [buffer, count] : found.touches) note(buffer, count);
        inner_rings[position] |= found.rings;
      }
      all.rings |= inner_rings[position];
    }

    const auto is_free = [&](int ring, std::size_t first, std::size_t last) {
      unsigned taken = too_large_;
      for (std::size_t position = first; position <= last; ++position) taken |= inner_rings[position];
      return ((taken >> ring) & 1U) == 0;
    };
    Turns turns;
    for (const auto& [buffer, span] : spans) {
      if (all.touches[buffer] != uses_[buffer].count) continue;
      all.touches.erase(buffer);
      const int ring = ring_for(buffer);
      if (ring < 0 || (!in_loop && code_.buffers[buffer].memory == Memory::Vec)) continue;
      if (is_free(ring, span.first, span.last)) turns[ring].push_back({span, code_.buffers[buffer].bytes, {buffer}});
    }
    for (int ring = 0; ring < std::ssize(turns); ++ring) {
      join_turns(turns[ring], slot_bytes_[ring],
                 [&](std::size_t first, std::size_t last) { return is_free(ring, first, last); });
      // The statements around a guard may have a turn that this one can join.
      if (is_guarded && turns[ring].size() == 1 && ((all.rings >> ring) & 1U) == 0) {
        for (const int buffer : turns[ring][0].buffers) all.touches[buffer] = uses_[buffer].count;
        turns[ring].clear();
      }
      for (const Turn& turn : turns[ring]) {
        for (const int buffer : turn.buffers) code_.buffers[buffer].ring = ring;
        all.rings |= 1U << ring;
        largest_turns_[ring] = std::max(largest_turns_[ring], turn.bytes);
      }
    }
    enclose(statements, turns);
    return all;
  }

  /// Buffers that are live together share a slot. So do neighbours, where that takes little more memory, since each
  /// turn in an iteration keeps the producer from running as far ahead.
  template <class IsFree>
  void join_turns(std::vector<Turn>& turns, std::int64_t slot_bytes, const IsFree& is_free) const {
    constexpr std::int64_t kSmallBytes = 2048;
    std::ranges::sort(turns, {}, [](const Turn& turn) { return turn.span.first; });
    for (const bool joins_small : {false, true}) {
      for (Turn& next : std::exchange(turns, {})) {
        const auto joins = [&](const Turn& last) {
          if (next.span.first <= last.span.last) return true;
          return joins_small && code_.buffers[next.buffers[0]].memory == Memory::Vec &&
                 (std::min(last.bytes, next.bytes) <= kSmallBytes ||
                  last.bytes + next.bytes <= slot_bytes + kSmallBytes) &&
                 is_free(last.span.last, next.span.first);
        };
        if (turns.empty() || !joins(turns.back())) {
          turns.push_back(std::move(next));
          continue;
        }
        Turn& last = turns.back();
        last.span.last = std::max(last.span.last, next.span.last);
        last.bytes += next.bytes;
        last.buffers.insert(last.buffers.end(), next.buffers.begin(), next.buffers.end());
      }
    }
  }

  static void enclose(Statements& statements, const Turns& turns) {
    std::size_t position = 0;
    const auto mark = [&](Statement::Kind kind, std::size_t Span::* end) {
      for (int ring = 0; ring < std::ssize(turns); ++ring) {
        if (std::ranges::any_of(turns[ring], [&](const Turn& turn) { return turn.span.*end == position; }))
          statements.push_back({.kind = kind, .ring = ring});
      }
    };
    for (Statement& statement : std::exchange(statements, {})) {
      mark(Statement::Kind::Acquire, &Span::first);
      statements.push_back(std::move(statement));
      mark(Statement::Kind::Release, &Span::last);
      ++position;
    }
  }

  CoreCode& code_;
  std::vector<Uses> uses_;
  SlotBytes slot_bytes_;
  SlotBytes largest_turns_{};
  std::map<std::pair<const Op*, Memory>, std::int64_t> by_block_;
  unsigned too_large_ = 0;
};

}  // namespace

void double_buffer(CoreCode& code, const Chip& chip) {
  CoreCode trial = code;
  DoubleBufferer(code, chip, DoubleBufferer(trial, chip, {}).run()).run();
}

}  // namespace tw::ascend
