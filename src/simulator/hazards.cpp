#include "simulator/hazards.h"

#include <algorithm>

#include "simulator/violation.h"

namespace tl::sim {
namespace {

[[noreturn]] void report(const Touch& earlier, const Touch& later, std::string_view memory) {
  const auto verb = [](const Touch& touch) { return touch.use == Use::Read ? "reads" : "writes"; };
  const std::string_view first = npu::kPipeNames[earlier.actor % npu::kPipes];
  const std::string_view second = npu::kPipeNames[later.actor % npu::kPipes];
  std::ostringstream cure;
  if (earlier.actor / npu::kPipes != later.actor / npu::kPipes) {
    cure << " of another core, with no barrier or signal between them";
  } else if (earlier.actor == later.actor) {
    cure << ", with no pipe_barrier(PIPE_" << first << ") between them";
  } else {
    cure << ", with no flag from PIPE_" << first << " to PIPE_" << second << " between them";
  }
  violate("a hazard in ", memory, ": ", later.name, " on PIPE_", second, ' ', verb(later), " what ", earlier.name,
          earlier.line > 0 ? " (line " + std::to_string(earlier.line) + ')' : "", ' ', verb(earlier), " on PIPE_",
          first, cure.str());
}

}  // namespace

void merge(Clock& into, const Clock& other) {
  std::ranges::transform(into, other, into.begin(), [](std::uint32_t a, std::uint32_t b) { return std::max(a, b); });
}

void Knowledge::admit(std::vector<Touch>& earlier, const Touch& touch, std::string_view memory) const {
  std::erase_if(earlier, [&](const Touch& old) {
    if (old.end <= touch.begin || touch.end <= old.begin) return false;
    const bool has_like_gaps = touch.period != 0 && old.period == touch.period;
    if (has_like_gaps && (old.begin - touch.begin) % touch.period != 0) return false;
    const bool same_pipe = old.actor == touch.actor;
    const bool is_done = clock[old.actor] >= old.count || (same_pipe && (keeps_order || old.count == touch.count));
    const bool commutes = old.use == touch.use && touch.use != Use::Write;
    if (!is_done && !commutes) report(old, touch, memory);
    // Whatever waits for the new touch then waits for the old one too.
    const bool is_covered = touch.begin <= old.begin && old.end <= touch.end && (touch.period == 0 || has_like_gaps);
    return is_covered && (commutes ? is_done || same_pipe : touch.use == Use::Write);
  });
  earlier.push_back(touch);
}

void TileHistory::admit(const Knowledge& knowledge, const TileView& tile, Touch touch) {
  const auto space = static_cast<std::size_t>(tile.space);
  touch.begin = tile.address;
  touch.end = tile.address + reach_of(tile);
  const Lines lines(tile);
  if (is_one_boxed_line(tile)) touch.period = lines.block_pitch;
  knowledge.admit(touches_[space], touch, memory_name(tile));
  std::vector<Extent>& writers = writers_[space];
  if (std::ssize(writers) < touch.end / kBlockBytes) writers.resize(touch.end / kBlockBytes);
  Extent* const first = writers.data() + touch.begin / kBlockBytes;
  if (touch.use != Use::Read) {
    const std::int64_t length = touch.period != 0 ? kBlockBytes : touch.end - touch.begin;
    for (std::int64_t begin = touch.begin; begin < touch.end; begin += std::max(length, touch.period)) {
      std::fill_n(writers.data() + begin / kBlockBytes, length / kBlockBytes,
                  Extent{static_cast<std::int32_t>(begin), static_cast<std::int32_t>(begin + length)});
    }
    return;
  }
  for (std::int64_t line = 0; line < lines.count; ++line) {
    for (std::int64_t byte = 0; byte < lines.bytes; byte += kBlockBytes) {
      const std::int64_t block = lines.offset(line, byte) / kBlockBytes;
      const Extent writer = first[block];
      const bool nests = (writer.begin <= touch.begin && touch.end <= writer.end) ||
                         (touch.begin <= writer.begin && writer.end <= touch.end);
      if (writer.end != 0 && nests) [[likely]] {
        continue;
      }
      require(writer.end != 0, touch.name, " reads byte ", touch.begin + block * kBlockBytes, " of ", memory_name(tile),
              ", which nothing has written");
      violate("tiles overlap in ", memory_name(tile), ": ", touch.name, " reads bytes ", touch.begin, " to ", touch.end,
              ", after a tile at bytes ", writer.begin, " to ", writer.end, " overwrote part of them");
    }
  }
}

void GlobalHistory::admit(const Knowledge& knowledge, Touch touch) {
  const std::int64_t end = touch.end;
  for (; touch.begin < end; touch.begin = touch.end) {
    const std::int64_t page = touch.begin / kPageBytes;
    touch.end = std::min(end, (page + 1) * kPageBytes);
    knowledge.admit(pages_[page], touch, "global memory");
  }
}

bool GlobalHistory::was_written(std::int64_t address) const {
  const auto page = pages_.find(address / kPageBytes);
  return page != pages_.end() && std::ranges::any_of(page->second, [&](const Touch& touch) {
           return touch.use != Use::Read && touch.begin <= address && address < touch.end;
         });
}

}  // namespace tl::sim
