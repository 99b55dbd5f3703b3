// The element types, and the buffers in which tiles hold them.
#pragma once

#include <array>
#include <cstddef>
#include <string_view>
#include <vector>

#include "ascend/chips.h"
#include "ascend/formats.h"
#include "ascend_sim/interface.h"

namespace tl::sim {

constexpr std::int64_t kBlockBytes = 32;

constexpr std::int64_t round_up(std::int64_t value, std::int64_t unit) { return (value + unit - 1) / unit * unit; }

struct TypeInfo {
  std::string_view name;
  int bytes;
  npu::Format format = npu::Format::F32;  ///< Of a float.
};
const TypeInfo& info(Type type);
inline bool is_float(Type type) { return type >= Type::E4M3; }
inline bool is_signed(Type type) { return !is_float(type) && static_cast<int>(type) % 2 == 0; }

float real_of(Type type, std::uint64_t bits);
std::int64_t integer_of(Type type, std::uint64_t bits);

inline npu::Memory memory_of(const TileView& tile) { return static_cast<npu::Memory>(tile.space); }
inline std::string_view memory_name(const TileView& tile) { return npu::kMemoryNames[static_cast<int>(tile.space)]; }
inline std::int64_t bytes_of(const TileView& tile) {
  return std::int64_t{tile.rows} * tile.columns * info(tile.type).bytes;
}
/// An NZ or a ZN tile in L1. Other boxed tiles are kept by rows, since no instruction shows a part of one.
inline bool lies_in_boxes(const TileView& tile) {
  return tile.space == TileType::Mat &&
         tile.box == (tile.order == BLayout::ColMajor ? SLayout::RowMajor : SLayout::ColMajor);
}
inline bool lies_by_columns(const TileView& tile) {
  return lies_in_boxes(tile) ? tile.box == SLayout::ColMajor
                             : tile.box == SLayout::NoneBox && tile.order == BLayout::ColMajor;
}

/// Where the valid region lies in a tile, as lines: its rows or, if it lies by columns, those. All are in bytes.
struct Lines {
  explicit Lines(const TileView& tile);
  [[nodiscard]] std::int64_t offset(std::int64_t line, std::int64_t byte) const {
    return line * pitch + byte / kBlockBytes * block_pitch + byte % kBlockBytes;
  }

  std::int64_t count, bytes;
  std::int64_t pitch, block_pitch;
};

/// A load may fill a tile in L1 a line at a time, through views that start at each line and overhang the tile's end.
inline bool is_one_boxed_line(const TileView& tile) { return lies_in_boxes(tile) && Lines(tile).count == 1; }
/// How far from its address an instruction may touch it.
std::int64_t reach_of(const TileView& tile);

/// The same tile with another valid region.
inline TileView corner(TileView tile, std::int64_t rows, std::int64_t columns) {
  tile.valid_rows = rows;
  tile.valid_columns = columns;
  return tile;
}

/// The buffers of one core. Elements come and go as the valid region, by rows: `float`, `std::int64_t`, or the bits as
/// `std::uint64_t`.
class Buffers {
 public:
  explicit Buffers(const npu::Family& family) : family_(&family) {}

  [[nodiscard]] const npu::Family& family() const { return *family_; }
  std::byte* bytes(const TileView& tile);

  template <class T>
  std::vector<T> read(const TileView& tile);
  /// Floats round to nearest, and integers wrap. What lies outside the valid region is spoiled.
  template <class T>
  void write(const TileView& tile, const std::vector<T>& values);

  /// Fills a tile with NaN, or -1, so that a kernel which relies on unspecified contents goes wrong.
  void spoil(const TileView& tile);

 private:
  const npu::Family* family_;
  std::array<std::vector<std::byte>, npu::kMemories> memories_;
};

}  // namespace tl::sim
