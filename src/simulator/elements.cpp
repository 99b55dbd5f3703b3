#include "simulator/elements.h"

#include <algorithm>
#include <bit>
#include <cstring>

namespace tl::sim {
namespace {

using npu::Format;

constexpr std::array<TypeInfo, 14> kTypes = {{
    {"int8_t", 1},
    {"uint8_t", 1},
    {"int16_t", 2},
    {"uint16_t", 2},
    {"int32_t", 4},
    {"uint32_t", 4},
    {"int64_t", 8},
    {"uint64_t", 8},
    {"float8_e4m3_t", 1, Format::E4M3},
    {"float8_e5m2_t", 1, Format::E5M2},
    {"hifloat8_t", 1, Format::HF8},
    {"half", 2, Format::F16},
    {"bfloat16_t", 2, Format::BF16},
    {"float", 4, Format::F32},
}};

/// The value of each code of a format narrower than float.
const float* values_of(Type type) {
  static const auto tables = [] {
    std::array<std::vector<float>, kTypes.size()> made;
    for (auto row = static_cast<std::size_t>(Type::E4M3); kTypes[row].bytes < 4; ++row) {
      for (unsigned code = 0; code >> (8 * kTypes[row].bytes) == 0; ++code) {
        made[row].push_back(npu::decode(kTypes[row].format, code));
      }
    }
    return made;
  }();
  return tables[static_cast<std::size_t>(type)].data();
}

/// Calls `visit(position, element)` for the valid region, where the element is an unsigned integer of the right size.
template <class Visit>
void for_each_element(const TileView& tile, std::byte* bytes, const Visit& visit) {
  const auto walk = [&]<class Code>(Code /*zero*/) {
    constexpr std::int64_t kSize = sizeof(Code);
    const Lines lines(tile);
    const std::int64_t run = lies_in_boxes(tile) ? kBlockBytes : lines.bytes;
    const std::int64_t step = lies_by_columns(tile) ? tile.valid_columns : 1;
    for (std::int64_t line = 0; line < lines.count; ++line) {
      std::int64_t position = lies_by_columns(tile) ? line : line * tile.valid_columns;
      for (std::int64_t start = 0; start < lines.bytes; start += run) {
        std::byte* place = bytes + lines.offset(line, start);
        for (std::byte* const end = place + std::min(run, lines.bytes - start); place < end; place += kSize) {
          Code code;
          std::memcpy(&code, place, sizeof code);
          visit(position, code);
          std::memcpy(place, &code, sizeof code);
          position += step;
        }
      }
    }
  };
  switch (info(tile.type).bytes) {
    case 1: walk(std::uint8_t{}); break;
    case 2: walk(std::uint16_t{}); break;
    case 4: walk(std::uint32_t{}); break;
    default: walk(std::uint64_t{});
  }
}

}  // namespace

const TypeInfo& info(Type type) { return kTypes[static_cast<std::size_t>(type)]; }

float real_of(Type type, std::uint64_t bits) {
  return type == Type::F32 ? std::bit_cast<float>(static_cast<std::uint32_t>(bits)) : values_of(type)[bits];
}

std::int64_t integer_of(Type type, std::uint64_t bits) {
  const int spare = is_signed(type) ? 64 - 8 * info(type).bytes : 0;
  return static_cast<std::int64_t>(bits << spare) >> spare;
}

Lines::Lines(const TileView& tile) {
  const bool by_columns = lies_by_columns(tile);
  const std::int64_t size = info(tile.type).bytes;
  count = by_columns ? tile.valid_columns : tile.valid_rows;
  bytes = (by_columns ? tile.valid_rows : tile.valid_columns) * size;
  pitch = lies_in_boxes(tile) ? kBlockBytes : (by_columns ? tile.rows : tile.columns) * size;
  block_pitch = lies_in_boxes(tile) ? (by_columns ? tile.columns : tile.rows) * kBlockBytes : kBlockBytes;
}

std::int64_t reach_of(const TileView& tile) {
  return bytes_of(tile) - (is_one_boxed_line(tile) ? Lines(tile).block_pitch - kBlockBytes : 0);
}

std::byte* Buffers::bytes(const TileView& tile) {
  std::vector<std::byte>& memory = memories_[static_cast<std::size_t>(tile.space)];
  if (memory.empty()) memory.assign(family_->bytes[static_cast<std::size_t>(tile.space)], std::byte{0xff});
  return memory.data() + tile.address;
}

void Buffers::spoil(const TileView& tile) {
  if (!is_one_boxed_line(tile)) std::memset(bytes(tile), 0xff, bytes_of(tile));
}

template <class T>
std::vector<T> Buffers::read(const TileView& tile) {
  std::vector<T> values(tile.valid_rows * tile.valid_columns);
  const auto each = [&](const auto& value_of) {
    T* const out = values.data();
    for_each_element(tile, bytes(tile), [&](std::int64_t position, auto code) { out[position] = value_of(code); });
  };
  if constexpr (std::is_same_v<T, std::uint64_t>) {
    each([](std::uint64_t code) { return code; });
  } else if constexpr (std::is_same_v<T, std::int64_t>) {
    each([type = tile.type](std::uint64_t code) { return integer_of(type, code); });
  } else if (tile.type == Type::F32) {
    each([](std::uint64_t code) { return real_of(Type::F32, code); });
  } else {
    each([table = values_of(tile.type)](std::uint64_t code) { return table[code]; });
  }
  return values;
}

template <class T>
void Buffers::write(const TileView& tile, const std::vector<T>& values) {
  if (tile.valid_rows < tile.rows || tile.valid_columns < tile.columns) spoil(tile);
  const auto each = [&](const auto& code_of) {
    const T* const in = values.data();
    for_each_element(tile, bytes(tile), [&]<class Code>(std::int64_t position, Code& code) {
      code = static_cast<Code>(code_of(in[position]));
    });
  };
  if constexpr (std::is_integral_v<T>) {
    each([](T value) { return value; });
  } else if (tile.type == Type::F32) {
    each([](float value) { return std::bit_cast<std::uint32_t>(value); });
  } else {
    each([format = info(tile.type).format](float value) { return npu::encode(format, value); });
  }
}

template std::vector<float> Buffers::read(const TileView&);
template std::vector<std::int64_t> Buffers::read(const TileView&);
template std::vector<std::uint64_t> Buffers::read(const TileView&);
template void Buffers::write(const TileView&, const std::vector<float>&);
template void Buffers::write(const TileView&, const std::vector<std::int64_t>&);
template void Buffers::write(const TileView&, const std::vector<std::uint64_t>&);

}  // namespace tl::sim
