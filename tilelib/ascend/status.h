// Where a kernel's cores report failed checks.
#pragma once

#include <cstdint>

namespace tl::npu {

constexpr int kMostGroups = 32;
constexpr int kCoresInGroup = 3;

/// In words. Cores never share a cache line, since their scalar caches are not coherent.
constexpr int kStatusLine = 16;

/// The workspace starts with a failure flag for the chip and one for each core group, which stop the other cores.
constexpr std::int64_t kFlagBytes = (1 + kMostGroups) * kStatusLine * sizeof(std::int64_t);

/// Each core has a record, which keeps its first failure until the host clears it. So launches may share the records.
constexpr int kRecordWords = kMostGroups * kCoresInGroup * kStatusLine;
constexpr std::int64_t kRecordBytes = kRecordWords * sizeof(std::int64_t);

/// The flags, and room for the records of a launch that has its own.
constexpr std::int64_t kStatusBytes = kFlagBytes + kRecordBytes;

/// The words of a record. A ticket is a launch's positive number, or 0 if the record is empty. The two task numbers say
/// where the check comes in the order of the program.
enum RecordWord : std::uint8_t { kTicket, kChipTask, kGroupTask, kMessage, kFirstValue };

/// The earliest failure of the launch with the lowest ticket. Null if all the records are empty.
inline const std::int64_t* first_failure(const std::int64_t* records) {
  const std::int64_t* first = nullptr;
  for (const std::int64_t* record = records; record != records + kRecordWords; record += kStatusLine) {
    if (record[kTicket] == 0) continue;
    int word = kTicket;
    while (first != nullptr && word < kGroupTask && record[word] == first[word]) ++word;
    if (first == nullptr || record[word] < first[word]) first = record;
  }
  return first;
}

}  // namespace tl::npu
