#include "simulator/core.h"

#include <algorithm>
#include <cstring>
#include <utility>

#include "simulator/rules.h"
#include "simulator/violation.h"

namespace tl::sim {
namespace {

using npu::Assumed;
using npu::kPipes;
using npu::Pipe;

std::string flag_name(int from, int to, std::int64_t id) {
  std::ostringstream text;
  text << "(PIPE_" << npu::kPipeNames[from] << ", PIPE_" << npu::kPipeNames[to] << ", EVENT_ID" << id << ')';
  return text.str();
}

}  // namespace

Core::Core(Shared& shared, int index, int core_count, bool is_cube)
    : shared_(shared),
      family_(*shared.chip.family),
      index_(index),
      is_cube_(is_cube),
      buffers_(family_),
      flags_(kPipes * kPipes * kFlagIds) {
  for (PipeState& pipe : pipes_) pipe.clock.resize(shared.computes_values ? core_count * kPipes : 0);
}

Knowledge Core::knowledge(Pipe pipe) { return {state(pipe).clock, family_.keeps_order(pipe)}; }

Touch Core::next_touch(Pipe pipe, const char* name, int line) {
  return {.use = Use::Read, .actor = actor(pipe), .count = ++state(pipe).issued, .line = line, .name = name};
}

void Core::place(const TileView& tile) const { check_tile(family_, is_cube_, tile); }

void Core::issue(const Instruction& instruction) {
  if (instruction.form == Form::Reshape) instruction.destination->address = instruction.sources[0]->address;
  const Pipe pipe = check_instruction(family_, is_cube_, instruction);
  if (instruction.form == Form::Reshape) return;
  scalar_touches_.clear();
  schedule(instruction, pipe);
  if (waits_for_scalar_unit(family_, instruction)) {
    require_free_flags(instruction);
    const double busy = cost_of(family_, instruction, pipe).busy;
    state(Pipe::S).free = state(pipe).free - busy;
    spend_scalar(busy, instruction.name, instruction.line);
  }
  if (shared_.computes_values) execute(instruction, pipe);
}

void Core::require_free_flags(const Instruction& instruction) {
  for (const auto& [from, to] : {std::pair(Pipe::V, Pipe::S), std::pair(Pipe::S, Pipe::V)}) {
    require(!flag(from, to, 0), instruction.name, " uses the flag ",
            flag_name(static_cast<int>(from), static_cast<int>(to), 0), " itself on this chip, and it is already set");
  }
}

void Core::schedule(const Instruction& instruction, Pipe pipe) {
  const Cost cost = cost_of(family_, instruction, pipe);
  PipeState& queue = state(pipe);
  state(Pipe::S).free += Assumed::kIssue;
  const double start = std::max(queue.free, state(Pipe::S).free);
  queue.free = start + cost.busy;
  if (instruction.form == Form::Load || instruction.form == Form::Store) {
    queue.free = std::max(queue.free, shared_.memory.serve(Runs(*instruction.global), start));
    if (instruction.form == Form::Load) last_transfer_ = start;
  }
  queue.done = std::max(queue.done, queue.free + cost.latency);
  shared_.timeline.add(index_, pipe, {instruction.name, instruction.line, start, queue.free});
}

void Core::execute(const Instruction& instruction, Pipe pipe) {
  if (writes_scratch_at_once(family_, instruction)) {
    Touch early = next_touch(Pipe::S, instruction.name, instruction.line);
    early.use = Use::Write;
    history_.admit(knowledge(Pipe::S), *instruction.scratch, early);
    state(pipe).clock[actor(Pipe::S)] = early.count;
  }
  Touch touch = next_touch(pipe, instruction.name, instruction.line);
  for (const TileView* source : instruction.sources) {
    if (source != nullptr) history_.admit(knowledge(pipe), *source, touch);
  }
  touch.use = Use::Write;
  for (const TileView* written : {static_cast<const TileView*>(instruction.destination), instruction.scratch}) {
    if (written != nullptr) history_.admit(knowledge(pipe), *written, touch);
  }
  layouts_.admit(instruction);
  if (instruction.scratch != nullptr) buffers_.spoil(*instruction.scratch);
  if (overwrites_reserve(family_, instruction)) {
    const auto bytes = static_cast<int>(family_.bytes[0] - family_.usable_vec_bytes);
    buffers_.spoil({.type = Type::U8, .rows = 1, .columns = bytes, .address = family_.usable_vec_bytes});
  }
  const Form form = instruction.form;
  if (instruction.global != nullptr) {
    touch.use = form != Form::Store ? Use::Read : instruction.first != 0 ? Use::Add : Use::Write;
    transfer(buffers_, instruction,
             [&](const std::byte* first, std::int64_t bytes) { touch_global(pipe, touch, first, bytes); });
  } else if (form == Form::Matmul) {
    multiply(buffers_, instruction);
  } else if (instruction.arithmetic != Arithmetic::None || form == Form::RowExpand || form == Form::ColumnExpand ||
             form == Form::Convert || form == Form::Compare) {
    compute(buffers_, instruction);
  } else {
    rearrange(buffers_, instruction);
  }
}

void Core::touch_global(Pipe pipe, Touch touch, const void* first, std::int64_t bytes) {
  touch.begin = reinterpret_cast<std::intptr_t>(first);
  touch.end = touch.begin + bytes;
  bool is_inside = false;
  bool is_written = false;
  for (const Region& region : shared_.regions) {
    const auto begin = reinterpret_cast<std::intptr_t>(region.begin);
    const auto end = reinterpret_cast<std::intptr_t>(region.end);
    is_inside |= begin <= touch.begin && touch.end <= end && (region.is_written || touch.use == Use::Read);
    is_written |= region.is_written && begin < touch.end && touch.begin < end;
  }
  require(is_inside, touch.name, touch.use == Use::Read ? " reads" : " writes", " outside the memory of the launch");
  if (is_written) shared_.history.admit(knowledge(pipe), touch);
}

void Core::spend_scalar(double cycles, const char* name, int line) {
  PipeState& scalar = state(Pipe::S);
  shared_.timeline.add(index_, Pipe::S, {name, line, scalar.free, scalar.free + cycles});
  scalar.free += cycles;
}

std::uint64_t Core::element(const TileView& tile, std::int64_t offset, const std::uint64_t* value, int line) {
  const char* const name = value != nullptr ? "SetValue" : "GetValue";
  spend_scalar(Assumed::kScalarAccess, name, line);
  require(0 <= offset && offset < std::int64_t{tile.rows} * tile.columns, name, " is given the offset ", offset,
          ", which is outside its tile");
  const std::int64_t bytes = bytes_of(tile);
  if (std::ranges::none_of(scalar_touches_, [&](const ScalarTouch& known) {
        return known.address == tile.address && known.bytes == bytes && (known.writes || value == nullptr);
      })) {
    require(tile.space == TileType::Vec, name, " needs a tile in UB");
    place(tile);
    Touch touch = next_touch(Pipe::S, name, line);
    touch.use = value != nullptr ? Use::Write : Use::Read;
    if (shared_.computes_values) history_.admit(knowledge(Pipe::S), tile, touch);
    scalar_touches_.push_back({tile.address, bytes, value != nullptr});
  }
  std::uint64_t bits = 0;
  if (!shared_.computes_values) return bits;
  const int size = info(tile.type).bytes;
  std::byte* const address = buffers_.bytes(tile) + offset * size;
  if (value != nullptr) std::memcpy(address, value, size);
  std::memcpy(&bits, address, size);
  return bits;
}

void Core::invalidate(std::int64_t address, int line) {
  invalidated_ = address;
  invalidated_at_ = line;
  constexpr std::int64_t kLineBytes = 64;
  for (ScalarStore& store : stores_) store.is_sent |= store.address / kLineBytes == address / kLineBytes;
}

void Core::note_store(std::int64_t address, int line) { stores_.push_back({address, line, false}); }

void Core::fence() {
  std::erase_if(stores_, [](const ScalarStore& store) { return store.is_sent; });
}

void Core::require_stores_done() const {
  if (stores_.empty()) return;
  violate("a scalar store (line ", stores_[0].line, ") may not have reached global memory, since no ",
          stores_[0].is_sent ? "dsb follows its dcci" : "dcci and dsb follow it");
}

std::uint64_t Core::read(const void* address, int bytes) {
  const auto place = reinterpret_cast<std::intptr_t>(address);
  const bool is_fresh = std::exchange(invalidated_, 0) == place;
  const int line = is_fresh ? invalidated_at_ : 0;
  spend_scalar(is_fresh ? Assumed::kScalarRead : Assumed::kScalarAccess, "read", line);
  std::uint64_t bits = 0;
  if (shared_.computes_values) {
    touch_global(Pipe::S, next_touch(Pipe::S, "a scalar read", line), address, bytes);
    require(is_fresh || !shared_.history.was_written(place),
            "the scalar unit reads what the kernel has written, with no dcci to drop an older copy");
  } else if (std::ranges::none_of(shared_.regions, [&](const Region& region) {
               return region.begin <= address && static_cast<const char*>(address) + bytes <= region.end;
             })) {
    return bits;  // The checks of indices have not run.
  }
  std::memcpy(&bits, address, bytes);
  return bits;
}

void Core::require_pipe(Pipe pipe) const {
  require(static_cast<int>(pipe) < kPipes, "a flag needs one pipe, not PIPE_ALL");
  const bool is_cubes = pipe == Pipe::M || pipe == Pipe::MTE1 || pipe == Pipe::FIX;
  require(is_cube_ ? pipe != Pipe::V : !is_cubes, is_cube_ ? "a cube" : "a vector", " core has no PIPE_",
          npu::kPipeNames[static_cast<std::size_t>(pipe)]);
}

std::optional<Signal>& Core::flag(Pipe from, Pipe to, std::int64_t id) {
  require_pipe(from);
  require_pipe(to);
  require(from != to && 0 <= id && id < kFlagIds, "a flag needs two different pipes, and an id from 0 to 7");
  scalar_touches_.clear();
  state(Pipe::S).free += 1;
  return flags_[(static_cast<int>(from) * kPipes + static_cast<int>(to)) * kFlagIds + id];
}

void Core::set_flag(Pipe from, Pipe to, std::int64_t id, int line) {
  std::optional<Signal>& slot = flag(from, to, id);
  if (slot) violate("set_flag", flag_name(static_cast<int>(from), static_cast<int>(to), id), " is already set");
  slot = signal(from, line);
  slot->time += Assumed::kFlag;
}

void Core::wait_flag(Pipe from, Pipe to, std::int64_t id) {
  const std::optional<Signal> taken = std::exchange(flag(from, to, id), std::nullopt);
  if (!taken) {
    violate("wait_flag", flag_name(static_cast<int>(from), static_cast<int>(to), id),
            " is unmatched: nothing has set that flag, so the core would hang");
  }
  receive(to, *taken);
}

std::optional<std::pair<int, std::string>> Core::stray_flag() const {
  for (int at = 0; at < std::ssize(flags_); ++at) {
    if (!flags_[at]) continue;
    return std::pair(flags_[at]->line, flag_name(at / kFlagIds / kPipes, at / kFlagIds % kPipes, at % kFlagIds));
  }
  return std::nullopt;
}

Signal Core::signal(Pipe pipe, int line) const {
  require_pipe(pipe);
  const PipeState& from = pipes_[static_cast<std::size_t>(pipe)];
  Signal made{std::max({from.free, from.done, pipes_[0].free}), from.clock, line};
  if (!made.clock.empty()) made.clock[actor(pipe)] = from.issued;
  return made;
}

void Core::receive(Pipe pipe, const Signal& signal) {
  scalar_touches_.clear();
  state(pipe).free = std::max(state(pipe).free, signal.time);
  for (PipeState& held : pipes_) {
    if (pipe == Pipe::S || &held == &state(pipe)) merge(held.clock, signal.clock);
  }
}

void Core::drain(Pipe pipe) {
  require_pipe(pipe);
  require(pipe != Pipe::V || !family_.has_registers, "pipe_barrier(PIPE_V) is not on this chip");
  PipeState& drained = state(pipe);
  drained.free = std::max(drained.free, drained.done);
  if (!drained.clock.empty()) drained.clock[actor(pipe)] = drained.issued;
}

void Core::drain_all() {
  Signal all{finish(), pipes_[0].clock};
  for (int pipe = 0; pipe < kPipes && !all.clock.empty(); ++pipe) {
    merge(all.clock, pipes_[pipe].clock);
    all.clock[index_ * kPipes + pipe] = pipes_[pipe].issued;
  }
  receive(Pipe::S, all);
}

double Core::finish() const {
  double last = 0;
  for (const PipeState& pipe : pipes_) last = std::max({last, pipe.free, pipe.done});
  return last;
}

}  // namespace tl::sim
