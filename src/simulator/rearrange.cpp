// The instructions that only make, move or reorder elements.
#include <algorithm>
#include <cmath>
#include <set>

#include "simulator/execute.h"
#include "simulator/violation.h"

namespace tl::sim {
namespace {

using Bits = std::vector<std::uint64_t>;

template <class Element>
Bits generate(const TileView& tile, const Element& element) {
  Bits values;
  values.reserve(tile.valid_rows * tile.valid_columns);
  for (std::int64_t row = 0; row < tile.valid_rows; ++row) {
    for (std::int64_t column = 0; column < tile.valid_columns; ++column) values.push_back(element(row, column));
  }
  return values;
}

std::uint64_t code_of(Type type, float value) {
  if (is_float(type)) return npu::encode(info(type).format, value);
  const std::uint64_t greatest = ~0ULL >> (64 - 8 * info(type).bytes + (is_signed(type) ? 1 : 0));
  return std::isfinite(value) ? static_cast<std::uint64_t>(value) : value > 0 ? greatest : ~greatest;
}

/// What the sorts move: a value, and at byte 4 its index.
class Records {
 public:
  explicit Records(Type type) : type_(type) {}

  void add(std::uint64_t value, std::uint64_t index) { records_.push_back(value | index << 32); }
  void add_all(Buffers& buffers, const TileView& list) {
    const Bits read = buffers.read<std::uint64_t>(as_records(list));
    records_.insert(records_.end(), read.begin(), read.end());
  }

  /// Descending and stable, in each run of `length`, of which a row has a whole number or a ragged last one.
  void sort(std::int64_t row_length, std::int64_t length) {
    for (auto row = records_.begin(); row != records_.end(); row += row_length) {
      for (std::int64_t start = 0; start < row_length; start += length) {
        // A multiset keeps equal keys in order. libstdc++ 12's stable_sort is deprecated code to clang.
        std::ranges::copy(std::multiset(row + start, row + std::min(start + length, row_length), comes_first()),
                          row + start);
      }
    }
  }
  void require_sorted(std::int64_t from, std::int64_t length) const {
    require(std::is_sorted(records_.begin() + from, records_.begin() + from + length, comes_first()),
            "TMRGSORT is given a run that is not in descending order");
  }
  void write(Buffers& buffers, const TileView& tile) const { buffers.write(as_records(tile), records_); }
  [[nodiscard]] std::int64_t size() const { return std::ssize(records_); }

 private:
  static TileView as_records(TileView tile) {
    const int in_each = 8 / info(tile.type).bytes;
    tile.type = Type::U64;
    tile.columns /= in_each;
    tile.valid_columns /= in_each;
    return tile;
  }

  [[nodiscard]] std::function<bool(std::uint64_t, std::uint64_t)> comes_first() const {
    return [type = type_](std::uint64_t a, std::uint64_t b) {
      const std::uint64_t mask = type == Type::F32 ? 0xffffffff : 0xffff;
      const std::partial_ordering order = real_of(type, a & mask) <=> real_of(type, b & mask);
      require(order != std::partial_ordering::unordered, "a sort is given NaN, whose place is unspecified");
      return std::is_gt(order);
    };
  }

  Type type_;
  Bits records_;
};

void sort(Buffers& buffers, const Instruction& instruction) {
  const TileView& source = *instruction.sources[0];
  Records records(source.type);
  if (instruction.form == Form::Sort32) {
    const Bits values = buffers.read<std::uint64_t>(source);
    const Bits indices = buffers.read<std::uint64_t>(*instruction.sources[1]);
    for (std::size_t at = 0; at < values.size(); ++at) records.add(values[at], indices[at % indices.size()]);
    records.sort(source.valid_columns, 32);
  } else {
    const std::int64_t run = instruction.first * info(source.type).bytes / 8;
    for (const TileView* list : instruction.sources) {
      if (list == nullptr) break;
      std::int64_t start = records.size();
      records.add_all(buffers, *list);
      const std::int64_t length = run > 0 ? run : records.size() - start;
      for (; length > 0 && start < records.size(); start += length) records.require_sorted(start, length);
    }
    records.sort(records.size(), run > 0 ? 4 * run : records.size());
  }
  records.write(buffers, *instruction.destination);
}

Bits sourceless(const Instruction& instruction) {
  const TileView& tile = *instruction.destination;
  return generate(tile, [&](std::int64_t row, std::int64_t column) -> std::uint64_t {
    if (instruction.form == Form::Fill) return instruction.scalar;
    if (instruction.form == Form::Count) return instruction.second + (instruction.first != 0 ? -column : column);
    const std::int64_t above = column - row - instruction.second;
    return code_of(tile.type, (instruction.first != 0 ? above >= 0 : above <= 0) ? 1 : 0);
  });
}

Bits selected(Buffers& buffers, const Instruction& instruction, const Bits& mask) {
  const TileView& tile = *instruction.destination;
  const Bits chosen = buffers.read<std::uint64_t>(*instruction.sources[1]);
  const Bits others = instruction.sources[2] != nullptr ? buffers.read<std::uint64_t>(*instruction.sources[2])
                                                        : Bits(chosen.size(), instruction.scalar);
  const std::int64_t mask_width = instruction.sources[0]->valid_columns;
  return generate(tile, [&](std::int64_t row, std::int64_t column) {
    const bool is_set = (mask[row * mask_width + column / 8] >> (column % 8) & 1) != 0;
    return (is_set ? chosen : others)[row * tile.valid_columns + column];
  });
}

}  // namespace

void rearrange(Buffers& buffers, const Instruction& instruction) {
  TileView tile = *instruction.destination;
  if (instruction.form >= Form::Sort32) {
    sort(buffers, instruction);
    return;
  }
  if (instruction.sources[0] == nullptr) {
    buffers.write(tile, sourceless(instruction));
    return;
  }
  TileView source = *instruction.sources[0];
  if (instruction.form == Form::Gather) source = corner(source, source.rows, source.columns);
  if (instruction.form == Form::Extract) {
    const auto [line, along] = lies_by_columns(source) ? std::pair(instruction.second, instruction.first)
                                                       : std::pair(instruction.first, instruction.second);
    source.address += Lines(source).offset(line, along * info(source.type).bytes);
    source = corner(source, tile.valid_rows, tile.valid_columns);
  }
  Bits values = buffers.read<std::uint64_t>(source);
  const auto at = [&](std::int64_t row, std::int64_t column) { return values[row * source.valid_columns + column]; };
  switch (instruction.form) {
    case Form::Select: values = selected(buffers, instruction, values); break;
    case Form::Transpose:
      values = generate(tile, [&](std::int64_t row, std::int64_t column) { return at(column, row); });
      break;
    case Form::GatherPattern: {
      const std::int64_t period = instruction.first < 2 ? 2 : 4;
      const std::int64_t phase = instruction.first < 2 ? instruction.first : instruction.first - 2;
      values = generate(tile, [&](std::int64_t row, std::int64_t column) { return at(row, column * period + phase); });
      break;
    }
    case Form::Gather: {
      Bits gathered = buffers.read<std::uint64_t>(*instruction.sources[1]);
      for (std::uint64_t& index : gathered) {
        require(index < values.size(), "TGATHER is given the index ", index, ", which is outside its source");
        index = values[index];
      }
      values = std::move(gathered);
      break;
    }
    case Form::FillPad: {
      const float edge = tile.pad == PadValue::Zero ? 0 : tile.pad == PadValue::Max ? INFINITY : -INFINITY;
      tile = corner(tile, tile.rows, tile.columns);
      values = generate(tile, [&](std::int64_t row, std::int64_t column) {
        return row < source.valid_rows && column < source.valid_columns ? at(row, column) : code_of(tile.type, edge);
      });
      break;
    }
    default:
      if (source.type == tile.type) break;
      for (std::uint64_t& bits : values) bits = code_of(tile.type, real_of(source.type, bits));
  }
  buffers.write(tile, values);
}

}  // namespace tl::sim
