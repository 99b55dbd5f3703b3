// The head of a kernel's workspace, where its cores report failed checks. The launcher clears it.
#pragma once

#include <cstdint>

namespace tl::npu {

constexpr int kMostGroups = 32;
constexpr int kCoresInGroup = 3;

/// In words. Cores never share a cache line, since their scalar caches are not coherent.
constexpr int kStatusLine = 16;

/// A failure flag for the chip and one for each core group, and then a record for each core.
constexpr int kFirstRecord = (1 + kMostGroups) * kStatusLine;
constexpr int kStatusWords = kFirstRecord + kMostGroups * kCoresInGroup * kStatusLine;
constexpr std::int64_t kStatusBytes = kStatusWords * sizeof(std::int64_t);

/// The words of a record. The two task numbers say where its check comes in the order of the program.
enum RecordWord : std::uint8_t { kHasFailed, kChipTask, kGroupTask, kMessage, kFirstValue };

}  // namespace tl::npu
