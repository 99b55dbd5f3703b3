// The code of one kind of core, between the execute graph and its text: instructions, with the memory that they touch.
#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "passes/analysis/dependence.h"
#include "targets/ascend/chip.h"

namespace tw::ascend {

/// Memory in a core that holds one value. Tiles are views of it.
struct Buffer {
  std::string name;
  Memory memory;
  std::int64_t bytes;
  const Op* block;  ///< Whose tiles must shrink if it does not fit.
  int ring = -1;    ///< From `double_buffer`.
  /// From `place_buffers`. In a ring, this is in the first slot.
  std::int64_t address = 0;
  std::int64_t slot_bytes = 0;
};

struct TileUse {
  int buffer;
  std::string type;
  std::string extents;
  std::string offset;  ///< In bytes from the start of the buffer, or empty.
  bool moves = false;  ///< The statement gives it other addresses, so no other can use the same variable.
};

struct Touch {
  Pipe pipe;
  bool writes;
  int buffer = -1;
  MemoryId global = 0;  ///< If it is in no buffer.
};

/// Two slots of memory that one pipe fills and another empties, in turn.
struct Ring {
  Pipe producer;
  Pipe consumer;
  std::string_view slot;  ///< The variable that says which is in use.
};
constexpr std::array<Ring, 5> kRings = {{
    {Pipe::MTE2, Pipe::V, "in_slot"},
    {Pipe::V, Pipe::MTE3, "out_slot"},
    {Pipe::MTE2, Pipe::MTE1, "l1_slot"},
    {Pipe::MTE1, Pipe::M, "l0_slot"},
    {Pipe::M, Pipe::FIX, "acc_slot"},
}};

struct Statement;
using Statements = std::vector<Statement>;

struct Statement {
  enum class Kind : std::uint8_t {
    Text,         ///< Lines of C++, in which `$n` is a tile and `@n` its address.
    Loop,         ///< `text` is its header.
    Branch,       ///< Likewise, or empty for a plain scope.
    Exit,         ///< A jump forwards, after a failure.
    CoreBarrier,  ///< With other cores. The pipes are drained first.
    Acquire,      ///< Waits until the ring's next slot is empty.
    Release,
    Flag,         ///< `to` waits for all that `from` has been given so far.
    PipeBarrier,  ///< `from` waits for itself.
  };

  Kind kind = Kind::Text;
  std::string text;
  std::vector<TileUse> tiles;
  std::vector<Touch> touches;
  /// The variable, buffer or local tensor without whose readers it can go. If there is none, it stays.
  std::string defines;
  Location where;
  Statements body, otherwise;
  std::optional<MemoryId> declares;
  bool works_in_place = false;  ///< Its first tile, which it writes, may have the memory of another of that type.
  bool repeats = true;          ///< Of a loop: it may run more than once.
  bool always_runs = false;     ///< Of a loop or a scope.
  /// Of a loop: its iterations share no global memory but what it declares. Of a branch: it shares none with what
  /// follows it before the next barrier.
  bool is_independent = false;
  int ring = -1;
  Pipe from = Pipe::S, to = Pipe::S;
};

struct CoreCode {
  Statements statements;
  std::vector<Buffer> buffers;
};

/// Visits a parent before the statements in it.
template <class List, class Visit>
void for_each_statement(List& statements, const Visit& visit) {
  for (auto& statement : statements) {
    visit(statement);
    for_each_statement(statement.body, visit);
    for_each_statement(statement.otherwise, visit);
  }
}

}  // namespace tw::ascend
