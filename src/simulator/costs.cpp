#include "simulator/costs.h"

#include <algorithm>
#include <bit>
#include <new>

#include "simulator/rules.h"

namespace tl::sim {
namespace {

using npu::Assumed;
using npu::Pipe;

constexpr std::int64_t kRepeatBytes = 256;

constexpr std::int64_t ceil_div(std::int64_t total, std::int64_t each) { return (total + each - 1) / each; }

/// Rows that fill their pitch run on as one.
std::int64_t repeats_of(const TileView* tile) {
  if (tile == nullptr) return 0;
  const std::int64_t row_bytes = tile->valid_columns * info(tile->type).bytes;
  if (tile->valid_columns == tile->columns) return ceil_div(row_bytes * tile->valid_rows, kRepeatBytes);
  return tile->valid_rows * ceil_div(row_bytes, kRepeatBytes);
}

npu::Cycles cycles_of(const npu::VectorCycles& table, Arithmetic arithmetic) {
  using enum Arithmetic;
  switch (arithmetic) {
    case Add:
    case Sub: return table.add;
    case Mul: return table.multiply;
    case Max:
    case Min: return table.extreme;
    case Div:
    case Recip:
    case Rem: return table.divide;
    case Exp:
    case ExpDif:
    case Pow: return table.exp;
    case Log: return table.log;
    case Sqrt: return table.sqrt;
    case Rsqrt: return table.rsqrt;
    default: return arithmetic >= And && arithmetic <= Shr ? table.bits : table.with_scalar;
  }
}

npu::Cycles cycles_of(const npu::VectorCycles& table, const Instruction& instruction) {
  using enum Form;
  switch (instruction.form) {
    case Binary:
    case Unary:
    case ScalarFirst: return cycles_of(table, instruction.arithmetic);
    case WithScalar: return table.with_scalar;
    case RowExpand:
    case ColumnExpand:
      if (instruction.sources[1] != nullptr) return cycles_of(table, instruction.arithmetic);
      return instruction.form == RowExpand ? table.broadcast : table.fill;
    case RowReduce:
    case RowArgument: return table.row_sum;
    case ColumnReduce: return table.column_sum;
    case Convert:
    case Transpose: return table.convert;
    case Compare: return table.extreme;
    case Select: return table.select;
    case Gather: return table.gather;
    case Sort32:
    case MergeRuns:
    case MergeLists: return table.merge;
    default: return table.fill;
  }
}

Cost moving(const TileView& tile, double rate) {
  return {static_cast<double>(ceil_div(tile.valid_rows * tile.valid_columns * info(tile.type).bytes, 512) * 512) / rate,
          0};
}

/// On A2A3. The vendor's fit is of a few static shapes. Any other tile has its rows folded into one repeat each, in
/// steps that wait for each other, and then those are reduced whole.
Cost reducing_rows(const npu::VectorCycles& table, const TileView& tile) {
  constexpr npu::Cycles kWholeRepeat{7, 46};
  const Cost fitted{table.row_sum.each * static_cast<double>(repeats_of(&tile)), table.row_sum.fixed};
  const std::int64_t rows = tile.valid_rows;
  const bool is_fast = tile.has_static_rows && tile.has_static_columns && tile.type == Type::F32 &&
                       rows * tile.valid_columns == 8192 && rows >= 8 && rows <= 64;
  if (is_fast) return fitted;
  const std::int64_t folds = ceil_div(tile.valid_columns * info(tile.type).bytes, kRepeatBytes) - 1;
  const double folding = static_cast<double>(rows) * (static_cast<double>(folds) * table.add.each + kWholeRepeat.each);
  const auto steps = static_cast<double>(std::bit_width(static_cast<std::uint64_t>(folds)));
  return {std::max(folding, fitted.busy) + steps * table.add.fixed, kWholeRepeat.fixed};
}

/// Of an instruction that waits for the scalar unit: a loop over its elements, or the last block of each row.
Cost with_scalar_unit(const npu::VectorCycles& table, const Instruction& instruction) {
  const TileView& tile = *instruction.sources[0];
  const auto rows = static_cast<double>(tile.valid_rows);
  if (instruction.form == Form::Binary) {
    return {2 * Assumed::kFlag + rows * static_cast<double>(tile.valid_columns) * 3 * Assumed::kScalarAccess, 0};
  }
  const Cost folding = reducing_rows(table, tile);
  return {folding.busy + rows * (folding.latency + 2 * Assumed::kFlag + 9 * Assumed::kScalarAccess), 0};
}

}  // namespace

Cost cost_of(const npu::Family& family, const Instruction& instruction, Pipe pipe) {
  const npu::Rates& rates = family.rates;
  const TileView& tile = instruction.destination != nullptr ? *instruction.destination : *instruction.sources[0];
  if (instruction.form == Form::GatherGlobal) {
    const TileView& indices = *instruction.sources[0];
    const auto fetches = static_cast<double>(indices.valid_rows * indices.valid_columns);
    return {moving(tile, rates.to_vec).busy + fetches * Assumed::kScalarAccess, Assumed::kTransferLatency};
  }
  if (instruction.global != nullptr) {
    const Runs runs(*instruction.global);
    const double in = tile.space == TileType::Vec ? rates.to_vec : rates.to_mat;
    const double rate = pipe == Pipe::MTE2 ? in : pipe == Pipe::FIX ? rates.from_acc : rates.from_vec;
    const double each = static_cast<double>(ceil_div(runs.bytes, kBlockBytes) * kBlockBytes) / rate;
    return {static_cast<double>(runs.count) * std::max(each, Assumed::kShortestBurst), Assumed::kTransferLatency};
  }
  switch (pipe) {
    case Pipe::S: return {static_cast<double>(tile.valid_columns), 0};
    case Pipe::MTE1: return moving(tile, tile.space == TileType::Left ? rates.to_left : rates.to_right);
    case Pipe::FIX: return moving(tile, rates.from_acc);
    case Pipe::M: {
      const TileView& left = *instruction.sources[0];
      const std::int64_t steps = ceil_div(left.valid_rows, 16) * ceil_div(instruction.sources[1]->valid_columns, 16) *
                                 ceil_div(left.valid_columns * info(left.type).bytes, kBlockBytes);
      return {static_cast<double>(6 + steps * (left.type == Type::F32 ? 2 : 1)), 0};
    }
    default: break;
  }
  if (waits_for_scalar_unit(family, instruction)) return with_scalar_unit(family.cycles, instruction);
  if (instruction.form == Form::RowReduce && !family.has_registers) {
    return reducing_rows(family.cycles, *instruction.sources[0]);
  }
  const npu::Cycles cycles = cycles_of(family.cycles, instruction);
  const bool is_column = lies_by_columns(tile);
  const std::int64_t repeats = std::max(is_column ? 1 : repeats_of(&tile), repeats_of(instruction.sources[0]));
  const double busy = cycles.each * static_cast<double>(repeats);
  // In registers, the next instruction may need this one's result, and has no barrier to say so.
  return family.has_registers ? Cost{busy + cycles.fixed, 0} : Cost{busy, cycles.fixed};
}

MemorySystem::MemorySystem(const npu::Chip& chip, std::span<const Region> regions)
    : capacity_((chip.l2_mebibytes << 20) / kLineBytes),
      bytes_in_slot_(chip.hbm_terabytes_a_second * 1e6 / chip.megahertz * kSlotCycles) {
  for (const Region& region : regions) {
    const auto first = reinterpret_cast<std::uintptr_t>(region.begin);
    const std::uintptr_t count = reinterpret_cast<std::uintptr_t>(region.end) - first;
    // Untouched pages of it cost nothing.
    void* const stamps = std::calloc(count / kLineBytes + 1, sizeof(std::int64_t));
    if (stamps == nullptr) throw std::bad_alloc();
    lines_.push_back({first, count, {static_cast<std::int64_t*>(stamps), std::free}});
  }
}

double MemorySystem::serve(const Runs& runs, double start) {
  const auto address = [&](std::int64_t run) { return reinterpret_cast<std::uintptr_t>(runs.start(run)); };
  const auto lines =
      std::ranges::find_if(lines_, [&](const CacheLines& in) { return address(0) - in.first < in.count; });
  if (lines == lines_.end()) return start;
  const std::int64_t before = filled_;
  for (std::int64_t run = 0; run < runs.count; ++run) {
    const std::uintptr_t offset = address(run) - lines->first;
    const std::uintptr_t end = std::min(offset + runs.bytes, lines->count);
    for (std::uintptr_t line = offset / kLineBytes; line * kLineBytes < end; ++line) {
      std::int64_t& stamp = lines->filled_at.get()[line];
      if (stamp == 0 || filled_ - stamp >= capacity_) stamp = ++filled_;
    }
  }
  double left = static_cast<double>((filled_ - before) * kLineBytes);
  for (auto slot = static_cast<std::size_t>(start / kSlotCycles); left > 0; ++slot) {
    if (slot >= used_.size()) used_.resize(2 * slot + 1);
    const double taken = std::min(left, bytes_in_slot_ - used_[slot]);
    used_[slot] += taken;
    left -= taken;
    start = (static_cast<double>(slot) + used_[slot] / bytes_in_slot_) * kSlotCycles;
  }
  return start;
}

}  // namespace tl::sim
