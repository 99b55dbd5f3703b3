#include <algorithm>
#include <map>
#include <utility>

#include "targets/ascend/code/passes.h"

namespace tw::ascend {
namespace {

constexpr unsigned bit(Pipe pipe) { return 1U << static_cast<unsigned>(pipe); }

class DoubleBufferer {
 public:
  DoubleBufferer(CoreCode& code, const Chip& chip) : code_(code), uses_(code.buffers.size()) {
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

  void run() { visit(code_.statements, false); }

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

  [[nodiscard]] int ring_for(int buffer) const {
    const auto* ring = std::ranges::find_if(kRings, [&](const Ring& each) {
      return uses_[buffer].writers == bit(each.producer) &&
             (uses_[buffer].readers & ~bit(each.producer)) == bit(each.consumer);
    });
    return ring == kRings.end() ? -1 : static_cast<int>(ring - kRings.begin());
  }

  Summary visit(Statements& statements, bool in_loop) {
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
        const Summary found = visit(*inner, in_loop || (statement.kind == Statement::Kind::Loop && statement.repeats));
        for (const auto& [buffer, count] : found.touches) note(buffer, count);
        inner_rings[position] |= found.rings;
      }
      all.rings |= inner_rings[position];
    }

    std::array<std::vector<Span>, kRings.size()> held;
    for (const auto& [buffer, span] : spans) {
      if (all.touches[buffer] != uses_[buffer].count) continue;
      all.touches.erase(buffer);
      const int ring = ring_for(buffer);
      if (ring < 0 || (!in_loop && code_.buffers[buffer].memory == Memory::Vec)) continue;
      unsigned taken = too_large_;
      for (std::size_t position = span.first; position <= span.last; ++position) taken |= inner_rings[position];
      if (((taken >> ring) & 1U) != 0) continue;
      code_.buffers[buffer].ring = ring;
      held[ring].push_back(span);
      all.rings |= 1U << ring;
    }
    enclose(statements, held);
    return all;
  }

  /// Buffers that are live together share a slot.
  static void enclose(Statements& statements, const std::array<std::vector<Span>, kRings.size()>& held) {
    std::array<int, kRings.size()> open{};
    std::size_t position = 0;
    for (Statement& statement : std::exchange(statements, {})) {
      for (int ring = 0; ring < std::ssize(held); ++ring) {
        const auto starting = static_cast<int>(std::ranges::count(held[ring], position, &Span::first));
        if (open[ring] == 0 && starting > 0) statements.push_back({.kind = Statement::Kind::Acquire, .ring = ring});
        open[ring] += starting;
      }
      statements.push_back(std::move(statement));
      for (int ring = 0; ring < std::ssize(held); ++ring) {
        const auto ending = static_cast<int>(std::ranges::count(held[ring], position, &Span::last));
        open[ring] -= ending;
        if (open[ring] == 0 && ending > 0) statements.push_back({.kind = Statement::Kind::Release, .ring = ring});
      }
      ++position;
    }
  }

  CoreCode& code_;
  std::vector<Uses> uses_;
  std::map<std::pair<const Op*, Memory>, std::int64_t> by_block_;
  unsigned too_large_ = 0;
};

}  // namespace

void double_buffer(CoreCode& code, const Chip& chip) { DoubleBufferer(code, chip).run(); }

}  // namespace tw::ascend
