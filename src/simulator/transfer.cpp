// The instructions that touch global memory.
#include <algorithm>
#include <cstring>

#include "simulator/execute.h"

namespace tl::sim {
namespace {

/// Calls `visit(position, address)` for each element, where positions count the tile's valid region by rows.
template <class Visit>
void for_each_global(const Runs& runs, const Visit& visit) {
  const int size = info(runs.global.type).bytes;
  const std::int64_t length = runs.bytes / size;
  const bool by_rows = runs.global.layout == Layout::ND;
  for (std::int64_t run = 0; run < runs.count; ++run) {
    std::byte* const start = runs.start(run);
    for (std::int64_t step = 0; step < length; ++step) {
      visit(by_rows ? run * length + step : step * runs.count + run, start + step * size);
    }
  }
}

std::uint64_t bits_at(const std::byte* address, Type type) {
  std::uint64_t bits = 0;
  std::memcpy(&bits, address, info(type).bytes);
  return bits;
}

/// Whether a run is contiguous in the tile too.
bool lies_alike(const TileView& tile, const GlobalView& global) {
  return lies_by_columns(tile) == (global.layout == Layout::DN) && info(tile.type).bytes == info(global.type).bytes;
}

/// Calls `copy(in_tile, in_tensor, bytes)` for each stretch that is contiguous in both. Needs: they lie alike.
template <class Copy>
void for_each_stretch(Buffers& buffers, const TileView& tile, const Runs& runs, const Copy& copy) {
  const Lines lines(tile);
  const std::int64_t length = lies_in_boxes(tile) ? kBlockBytes : runs.bytes;
  std::byte* const first = buffers.bytes(tile);
  for (std::int64_t run = 0; run < runs.count; ++run) {
    std::byte* const start = runs.start(run);
    for (std::int64_t byte = 0; byte < runs.bytes; byte += length) {
      copy(first + lines.offset(run, byte), start + byte, std::min(length, runs.bytes - byte));
    }
  }
}

void load(Buffers& buffers, const TileView& tile, const Runs& runs) {
  if (lies_alike(tile, runs.global)) {
    buffers.spoil(tile);
    for_each_stretch(buffers, tile, runs,
                     [](std::byte* to, const std::byte* from, std::int64_t bytes) { std::memcpy(to, from, bytes); });
    return;
  }
  std::vector<std::uint64_t> values(tile.valid_rows * tile.valid_columns);
  for_each_global(runs, [&](std::int64_t at, const std::byte* address) { values[at] = bits_at(address, tile.type); });
  buffers.write(tile, values);
}

void store(Buffers& buffers, const TileView& tile, const Runs& runs, bool adds) {
  if (!adds && lies_alike(tile, runs.global)) {
    for_each_stretch(buffers, tile, runs,
                     [](const std::byte* from, std::byte* to, std::int64_t bytes) { std::memcpy(to, from, bytes); });
    return;
  }
  const Type type = runs.global.type;
  const std::vector<std::uint64_t> values = buffers.read<std::uint64_t>(tile);
  for_each_global(runs, [&](std::int64_t at, std::byte* address) {
    std::uint64_t bits = values[at];
    if (info(tile.type).bytes != info(type).bytes) bits = npu::encode(info(type).format, real_of(tile.type, bits));
    if (adds && is_float(type)) {
      bits = npu::encode(info(type).format, real_of(type, bits) + real_of(type, bits_at(address, type)));
    } else if (adds) {
      bits += bits_at(address, type);
    }
    std::memcpy(address, &bits, info(type).bytes);
  });
}

void gather(Buffers& buffers, const Instruction& instruction, const GlobalAccess& access) {
  const TileView& tile = *instruction.destination;
  const GlobalView& table = *instruction.global;
  const bool takes_rows = instruction.first == static_cast<int>(Coalesce::Row);
  const std::int64_t width = takes_rows ? tile.valid_columns : 1;
  const std::int64_t limit = takes_rows ? table.shape[3] : table.shape[3] * table.shape[4];
  const auto policy = static_cast<GatherOOB>(instruction.second);
  const int size = info(tile.type).bytes;
  std::vector<std::uint64_t> values;
  for (std::int64_t index : buffers.read<std::int64_t>(*instruction.sources[0])) {
    if (policy == GatherOOB::Clamp) index = std::clamp<std::int64_t>(index, 0, limit - 1);
    if (policy == GatherOOB::Wrap) index = (index % limit + limit) % limit;
    if (policy == GatherOOB::Zero && (index < 0 || index >= limit)) {
      values.insert(values.end(), width, 0);
      continue;
    }
    const auto* first = static_cast<const std::byte*>(table.data) + index * (takes_rows ? table.strides[3] : 1) * size;
    access(first, width * size);
    for (std::int64_t step = 0; step < width; ++step) values.push_back(bits_at(first + step * size, tile.type));
  }
  buffers.write(tile, values);
}

}  // namespace

Runs::Runs(const GlobalView& global)
    : global(global),
      count(global.shape[0] * global.shape[1] * global.shape[2] * global.shape[global.layout == Layout::ND ? 3 : 4]),
      bytes(global.shape[global.layout == Layout::ND ? 4 : 3] * info(global.type).bytes) {}

std::byte* Runs::start(std::int64_t run) const {
  std::int64_t offset = 0;
  for (const int dim : {global.layout == Layout::ND ? 3 : 4, 2, 1, 0}) {
    if (run < global.shape[dim]) {
      offset += run * global.strides[dim];
      break;
    }
    offset += run % global.shape[dim] * global.strides[dim];
    run /= global.shape[dim];
  }
  return static_cast<std::byte*>(global.data) + offset * info(global.type).bytes;
}

void transfer(Buffers& buffers, const Instruction& instruction, const GlobalAccess& access) {
  if (instruction.form == Form::GatherGlobal) {
    gather(buffers, instruction, access);
    return;
  }
  const Runs runs(*instruction.global);
  for (std::int64_t run = 0; run < runs.count; ++run) access(runs.start(run), runs.bytes);
  if (instruction.form == Form::Load) {
    load(buffers, *instruction.destination, runs);
  } else {
    store(buffers, *instruction.sources[0], runs, instruction.first != 0);
  }
}

}  // namespace tl::sim
