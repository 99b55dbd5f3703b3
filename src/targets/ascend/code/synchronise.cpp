#include <algorithm>
#include <utility>

#include "targets/ascend/code/passes.h"

namespace tw::ascend {
namespace {

using Kind = Statement::Kind;

constexpr unsigned bit(Pipe pipe) { return 1U << static_cast<unsigned>(pipe); }
constexpr unsigned kEveryPipe = (1U << tl::npu::kPipes) - 1;

/// A touch that some pipe may not know to be over.
struct Pending {
  Pipe pipe;
  bool writes;
  int memory;  ///< -1 for global memory, where `begin` is the tensor.
  std::int64_t begin, end;
  int ring = -1;
  unsigned known_to = 0;

  [[nodiscard]] bool conflicts_with(const Pending& other) const {
    return memory == other.memory && begin < other.end && other.begin < end && (writes || other.writes);
  }
  [[nodiscard]] bool lies_in(const Pending& other) const {
    return memory == other.memory && other.begin <= begin && end <= other.end;
  }
};

/// The latest comes last.
using State = std::vector<Pending>;

/// Each statement is synchronised within itself first, and then against what came before it. The flags for the second
/// part go in front of the whole statement, so that a loop does not repeat them.
class Synchroniser {
 public:
  Synchroniser(const CoreCode& code, const Chip& chip) : buffers_(code.buffers), family_(*chip.family) {}

  /// Returns the touches that the statements leave pending.
  State order(Statements& statements) {
    State state;
    for (Statement& statement : std::exchange(statements, {})) {
      State own = order_inside(statement);
      add_after(state, std::move(statement), statements);
      const Statement& added = statements.back();
      if (added.kind == Kind::Release) release(state, added.ring);
      for (const Touch& touch : added.touches) own.push_back(pending(touch));
      for (const Pending& touch : own) remember(state, touch, added.kind == Kind::Text && touch.memory >= 0);
    }
    return state;
  }

 private:
  State order_inside(Statement& statement) {
    State left = order(statement.body);
    if (statement.kind == Kind::Loop && statement.repeats) order_iterations(statement, left);
    for (const Pending& touch : order(statement.otherwise)) remember(left, touch, false);
    if (statement.kind == Kind::Branch && statement.is_independent)
      std::erase_if(left, [](const Pending& touch) { return touch.memory < 0; });
    return left;
  }

  void order_iterations(Statement& loop, State earlier) {
    if (loop.is_independent) {
      std::set<MemoryId> own;
      for_each_statement(loop.body, [&](const Statement& inner) {
        if (inner.declares) own.insert(*inner.declares);
      });
      std::erase_if(earlier, [&](const Pending& touch) { return touch.memory < 0 && !own.contains(touch.begin); });
    }
    for (Statement& statement : std::exchange(loop.body, {})) add_after(earlier, std::move(statement), loop.body);
  }

  /// Adds the statement, after whatever makes it safe from the pending touches, and brings those up to date.
  void add_after(State& state, Statement statement, Statements& out) {
    while (true) {
      State after = state;
      const std::optional<std::pair<Pipe, Pipe>> missing = follow(after, statement);
      if (!missing) {
        state = std::move(after);
        break;
      }
      const auto [from, to] = *missing;
      follow(state,
             out.emplace_back(Statement{.kind = from == to ? Kind::PipeBarrier : Kind::Flag, .from = from, .to = to}));
    }
    out.push_back(std::move(statement));
  }

  /// Passes the pending touches through a statement, as far as the first flag or barrier that it lacks.
  std::optional<std::pair<Pipe, Pipe>> follow(State& state, const Statement& statement) const {
    if (state.empty()) return std::nullopt;
    switch (statement.kind) {
      case Kind::Exit: return std::nullopt;
      case Kind::CoreBarrier: state.clear(); return std::nullopt;
      case Kind::Flag:
      case Kind::PipeBarrier: learn(state, statement.from, statement.to); return std::nullopt;
      case Kind::Loop:
      case Kind::Branch: return follow_both_ways(state, statement);
      default: return find_missing(state, statement);
    }
  }

  std::optional<std::pair<Pipe, Pipe>> follow_both_ways(State& state, const Statement& statement) const {
    State other = state;
    for (const auto& [way, statements] :
         {std::pair(&state, &statement.body), std::pair(&other, &statement.otherwise)}) {
      for (const Statement& inner : *statements) {
        if (const auto missing = follow(*way, inner)) return missing;
      }
    }
    if (statement.always_runs) return std::nullopt;
    for (const Pending& touch : other) remember(state, touch, false);
    return std::nullopt;
  }

  /// A flag from the latest touch often orders the earlier ones too, and any flag may spare a barrier.
  [[nodiscard]] std::optional<std::pair<Pipe, Pipe>> find_missing(const State& state,
                                                                  const Statement& statement) const {
    std::optional<std::pair<Pipe, Pipe>> barrier;
    for (auto earlier = state.rbegin(); earlier != state.rend(); ++earlier) {
      for (const Touch& touch : statement.touches) {
        if ((earlier->known_to & bit(touch.pipe)) != 0 || !earlier->conflicts_with(pending(touch))) continue;
        if (earlier->pipe != touch.pipe) return std::pair(earlier->pipe, touch.pipe);
        barrier = {touch.pipe, touch.pipe};
      }
    }
    return barrier;
  }

  /// The scalar unit issues every instruction, so what it has waited for, they all have.
  static void learn(State& state, Pipe from, Pipe to) {
    for (Pending& touch : state) {
      const bool is_covered = touch.pipe == from || (from != to && (touch.known_to & bit(from)) != 0);
      if (is_covered) touch.known_to |= to == Pipe::S ? kEveryPipe : bit(to);
    }
    std::erase_if(state, [](const Pending& touch) { return touch.known_to == kEveryPipe; });
  }

  /// The ring's own flags order the next use of the slot after all that its consumer has done or waited for.
  static void release(State& state, int ring) {
    const Pipe consumer = kRings[ring].consumer;
    std::erase_if(state, [&](const Pending& touch) {
      return touch.ring == ring && (touch.pipe == consumer || (touch.known_to & bit(consumer)) != 0);
    });
    for (Pending& touch : state) {
      if (touch.ring != ring) continue;
      touch.known_to |= kEveryPipe & ~bit(touch.pipe);
      touch.ring = -1;
    }
  }

  /// A touch that is certain to happen stands for the earlier ones that had to finish before it.
  static void remember(State& state, Pending touch, bool is_certain) {
    std::erase_if(state, [&](const Pending& earlier) {
      if (!earlier.lies_in(touch)) return false;
      if (is_certain && touch.writes && earlier.ring == touch.ring) return true;
      const bool is_alike = earlier.pipe == touch.pipe && earlier.writes == touch.writes &&
                            earlier.ring == touch.ring && touch.lies_in(earlier);
      if (is_alike) touch.known_to &= earlier.known_to;
      return is_alike;
    });
    state.push_back(touch);
  }

  [[nodiscard]] Pending pending(const Touch& touch) const {
    const unsigned known_to = family_.keeps_order(touch.pipe) ? bit(touch.pipe) : 0;
    if (touch.buffer < 0) return {touch.pipe, touch.writes, -1, touch.global, touch.global + 1, -1, known_to};
    const Buffer& buffer = buffers_[touch.buffer];
    return {touch.pipe,  touch.writes, static_cast<int>(buffer.memory), buffer.address, buffer.address + buffer.bytes,
            buffer.ring, known_to};
  }

  const std::vector<Buffer>& buffers_;
  const tl::npu::Family& family_;
};

}  // namespace

void synchronise(CoreCode& code, const Chip& chip) { Synchroniser(code, chip).order(code.statements); }

}  // namespace tw::ascend
