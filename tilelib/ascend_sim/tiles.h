// PTO-ISA's types.
#pragma once

#include <type_traits>

#include "builtins.h"

namespace tl::sim {

template <class T>
constexpr Type type_of() {
  if constexpr (std::is_integral_v<T>) {
    constexpr int kSigned = sizeof(T) == 1 ? 0 : sizeof(T) == 2 ? 2 : sizeof(T) == 4 ? 4 : 6;
    return static_cast<Type>(std::is_signed_v<T> ? kSigned : kSigned + 1);
  } else {
    static_assert(sizeof(T) <= 4, "no AI core has this type");
    return std::is_same_v<T, float>           ? Type::F32
           : std::is_same_v<T, half>          ? Type::F16
           : std::is_same_v<T, bfloat16_t>    ? Type::BF16
           : std::is_same_v<T, float8_e4m3_t> ? Type::E4M3
           : std::is_same_v<T, float8_e5m2_t> ? Type::E5M2
                                              : Type::HF8;
  }
}

/// Five sizes, of which the constructor takes the dynamic ones.
template <int... kSizes>
struct Sizes {
  static_assert(sizeof...(kSizes) == 5);
  std::int64_t values[5] = {kSizes...};

  template <class... Given>
  Sizes(Given... given) {
    static_assert(sizeof...(Given) == ((kSizes < 0 ? 1 : 0) + ...), "give exactly the DYNAMIC entries");
    const std::int64_t dynamic[] = {static_cast<std::int64_t>(given)..., 0};
    const std::int64_t* next = dynamic;
    for (std::int64_t& value : values) value = value < 0 ? *next++ : value;
  }
};

}  // namespace tl::sim

namespace pto {

constexpr int DYNAMIC = -1;

using tl::sim::AtomicType, tl::sim::BLayout, tl::sim::CmpMode, tl::sim::Coalesce, tl::sim::CompactMode,
    tl::sim::GatherOOB, tl::sim::Layout, tl::sim::MaskPattern, tl::sim::PadValue, tl::sim::RoundMode,
    tl::sim::SaturationMode, tl::sim::SLayout, tl::sim::SyncCoreType, tl::sim::TileType;

template <int... kSizes>
using Shape = tl::sim::Sizes<kSizes...>;
template <int... kSizes>
using Stride = tl::sim::Sizes<kSizes...>;

template <class T, class ShapeT, class StrideT, Layout kLayout = Layout::ND>
struct GlobalTensor : tl::sim::GlobalView {
  using DType = T;

  GlobalTensor(T* first, const ShapeT& sizes = {}, const StrideT& steps = {})
      : GlobalView{first, tl::sim::type_of<T>(), kLayout, {}, {}} {
    __builtin_memcpy(shape, sizes.values, sizeof shape);
    __builtin_memcpy(strides, steps.values, sizeof strides);
  }
};

template <TileType kSpace, class T, int kRows, int kColumns, BLayout kOrder = BLayout::RowMajor, int kValidRows = kRows,
          int kValidColumns = kColumns, SLayout kBox = SLayout::NoneBox, int kBoxBytes = 512,
          PadValue kPad = PadValue::Null, CompactMode kCompact = CompactMode::Null>
struct Tile : tl::sim::TileView {
  using DType = T;
  static constexpr int kDynamic = (kValidRows == DYNAMIC ? 1 : 0) + (kValidColumns == DYNAMIC ? 1 : 0);
  static constexpr tl::sim::Type kType = tl::sim::type_of<T>();

  Tile() : TileView(view(kValidRows, kValidColumns)) { static_assert(kDynamic == 0, "give each DYNAMIC extent"); }
  explicit Tile(std::int64_t extent)
      : TileView(view(kValidRows == DYNAMIC ? extent : kValidRows, kValidColumns == DYNAMIC ? extent : kValidColumns)) {
    static_assert(kDynamic == 1, "give each DYNAMIC extent");
  }
  Tile(std::int64_t height, std::int64_t width) : TileView(view(height, width)) {
    static_assert(kDynamic == 2, "give each DYNAMIC extent");
  }

  [[nodiscard]] int GetValidRow() const { return static_cast<int>(valid_rows); }
  [[nodiscard]] int GetValidCol() const { return static_cast<int>(valid_columns); }
  void SetValidRow(int height) {
    static_assert(kValidRows == DYNAMIC);
    valid_rows = height;
  }
  void SetValidCol(int width) {
    static_assert(kValidColumns == DYNAMIC);
    valid_columns = width;
  }
  void SetValidShape(int height, int width) {
    SetValidRow(height);
    SetValidCol(width);
  }
  void SetKAligned(bool is_aligned) { is_k_aligned = is_aligned; }

  T GetValue(std::int64_t offset, TL_AT_LINE) const {
    return tl::sim::from_bits<T>(tl::sim::services->element(*this, offset, nullptr, line));
  }
  void SetValue(std::int64_t offset, T value, TL_AT_LINE) {
    const std::uint64_t bits = tl::sim::bits_of(value);
    tl::sim::services->element(*this, offset, &bits, line);
  }

 private:
  static TileView view(std::int64_t height, std::int64_t width) {
    return {kSpace,
            kType,
            kOrder,
            kBox,
            kPad,
            kRows,
            kColumns,
            height,
            width,
            kUnplaced,
            kCompact,
            kValidRows != DYNAMIC,
            kValidColumns != DYNAMIC};
  }
};

#ifdef PTO_NPU_ARCH_A5
constexpr BLayout kLeftOrder = BLayout::ColMajor;
#else
constexpr BLayout kLeftOrder = BLayout::RowMajor;
#endif

// NOLINTBEGIN(bugprone-macro-parentheses)
#define TL_L0_TILES(space, order, box, box_bytes)                                                                  \
  template <class T, int kRows, int kColumns, int kValidRows = kRows, int kValidColumns = kColumns>                \
  using Tile##space = Tile<TileType::space, T, kRows, kColumns, order, kValidRows, kValidColumns, box, box_bytes>; \
  template <class T, int kRows, int kColumns, int kValidRows = kRows, int kValidColumns = kColumns>                \
  using Tile##space##Compact = Tile<TileType::space, T, kRows, kColumns, order, kValidRows, kValidColumns, box,    \
                                    box_bytes, PadValue::Null, CompactMode::Normal>;
// NOLINTEND(bugprone-macro-parentheses)
TL_L0_TILES(Left, kLeftOrder, SLayout::RowMajor, 512)
TL_L0_TILES(Right, BLayout::RowMajor, SLayout::ColMajor, 512)
TL_L0_TILES(Acc, BLayout::ColMajor, SLayout::RowMajor, 1024)
#undef TL_L0_TILES

}  // namespace pto
