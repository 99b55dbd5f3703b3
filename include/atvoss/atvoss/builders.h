// The types that tie a computation to a tile. Only the tile's shape has an effect: the compiler does the rest.
#pragma once

#include <cstdint>
#include <type_traits>

#include "utils/layout/shape.h"

namespace Atvoss {

enum class MemMngPolicy : std::uint8_t { MANUAL, AUTO };

namespace Arch {

struct DAV_3510 {
  static constexpr std::uint32_t CORE_NUM = 56;
  static constexpr std::uint32_t UB_SIZE = 240 * 1024;
};

}  // namespace Arch

namespace Ele {

template <class S>
struct DefaultBlockPolicy {
  using TileShape = S;
  S tileShape{};
  MemMngPolicy memPolicy = MemMngPolicy::AUTO;
};
inline constexpr DefaultBlockPolicy<Shape<1, 4096>> defaultBlockPolicy{};

enum class DefaultSegmentPolicy : std::uint8_t { UniformSegment };

struct DefaultKernelPolicy {
  DefaultSegmentPolicy segmentPolicy;
};
inline constexpr DefaultKernelPolicy defaultKernelPolicy{DefaultSegmentPolicy::UniformSegment};

struct DefaultBlockConfig {
  std::uint32_t wholeLoop = 0, tileCnt = 0, basicNum = 0, totalElemCnt = 0;
};

struct DefaultKernelConfig {
  std::uint32_t blockNum = 0;
  std::uint64_t unitNumPerCore = 0, moreUnitCoreNum = 0, tailNum = 0, unitNum = 0;
};

template <class Compute, const auto& Policy, class Config, class Chip>
struct DefaultBlockSchedule {};

template <class BlockOp, const auto& Policy, class Config>
struct DefaultKernelSchedule {};

template <class Compute, class Chip = Arch::DAV_3510, const auto& Policy = defaultBlockPolicy,
          class Config = DefaultBlockConfig,
          template <class, const auto&, class, class> class Schedule = DefaultBlockSchedule>
struct BlockBuilder {
  static_assert(
      std::is_same_v<Schedule<Compute, Policy, Config, Chip>, DefaultBlockSchedule<Compute, Policy, Config, Chip>>,
      "a custom schedule is Ascend C, which Tilewright does not run: use DefaultBlockSchedule");
  using Body = Compute;
  using TileShape = typename std::remove_cvref_t<decltype(Policy)>::TileShape;
};

template <class BlockOp, const auto& Policy = defaultKernelPolicy, class Config = DefaultKernelConfig,
          template <class, const auto&, class> class Schedule = DefaultKernelSchedule>
struct KernelBuilder {
  static_assert(std::is_same_v<Schedule<BlockOp, Policy, Config>, DefaultKernelSchedule<BlockOp, Policy, Config>>,
                "a custom schedule is Ascend C, which Tilewright does not run: use DefaultKernelSchedule");
  using Block = BlockOp;
};

}  // namespace Ele
}  // namespace Atvoss
