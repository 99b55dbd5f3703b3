// What an emitted Ascend launcher includes.
#pragma once

#include <acl/acl.h>

#include "../abi.h"
#include "status.h"

/// Declared here, since its header is in another folder in each release of CANN.
extern "C" std::int32_t rtGetC2cCtrlAddr(std::uint64_t* address, std::uint32_t* bytes);  // NOLINT(*-naming)

namespace tl::host {

inline i64 min(i64 a, i64 b) { return b < a ? b : a; }
inline i64 max(i64 a, i64 b) { return b > a ? b : a; }
inline i64 floor_div(i64 a, i64 b) {
  if (b == 0 || b == -1) return a * b;
  return a / b - (a % b != 0 && (a ^ b) < 0 ? 1 : 0);
}

/// The eight bytes of an integer or a float that is passed by value.
inline i64 word_at(const Argument& argument) {
  i64 word = 0;
  __builtin_memcpy(&word, argument.data, sizeof word);
  return word;
}

inline i64 element_count(const Argument& argument, int rank) {
  i64 count = 1;
  for (int dim = 0; dim < rank; ++dim) count *= argument.shape[dim];
  return count;
}

inline void make_row_major(Argument& argument, int rank) {
  for (int dim = rank - 1; dim >= 0; --dim) {
    argument.strides[dim] = dim == rank - 1 ? 1 : argument.strides[dim + 1] * argument.shape[dim + 1];
  }
}

inline bool is_row_major(const Argument& argument, int rank) {
  Argument dense = argument;
  make_row_major(dense, rank);
  for (int dim = 0; dim < rank; ++dim) {
    if (argument.shape[dim] > 1 && argument.strides[dim] != dense.strides[dim]) return element_count(dense, rank) == 0;
  }
  return true;
}

/// Whether its strides are positive, and each steps over all that the smaller ones reach.
inline bool is_non_overlapping(const Argument& argument, int rank) {
  for (int dim = 0; dim < rank; ++dim) {
    i64 reach = 0;
    for (int other = 0; other < rank; ++other) {
      if (other == dim || argument.strides[other] > argument.strides[dim]) continue;
      reach += argument.strides[other] * (argument.shape[other] - 1);
    }
    if (argument.shape[dim] > 1 && argument.strides[dim] <= max(reach, 0)) return element_count(argument, rank) == 0;
  }
  return true;
}

/// The bytes from an argument's first to just past its last.
struct Span {
  const char* begin;
  const char* end;
  bool is_written;
  bool may_interleave;  ///< With others that may. The kernel was compiled for such arguments.
};

template <int kCount>
bool any_overlap(const Span (&spans)[kCount]) {
  for (const Span& a : spans) {
    for (const Span& b : spans) {
      const bool overlap = &a != &b && a.begin < a.end && b.begin < b.end && a.begin < b.end && b.begin < a.end;
      if (overlap && a.is_written && !(a.may_interleave && b.may_interleave)) return true;
    }
  }
  return false;
}

inline bool is_same_view(const Argument& a, const Argument& b, int rank) {
  for (int dim = 0; dim < rank; ++dim) {
    if (a.shape[dim] != b.shape[dim] || (a.shape[dim] > 1 && a.strides[dim] != b.strides[dim])) return false;
  }
  return a.data == b.data || element_count(a, rank) == 0;
}

inline Span written_bytes(const void* start, i64 begin, i64 end) {
  return {static_cast<const char*>(start) + begin, static_cast<const char*>(start) + end, true, false};
}

inline Span span_of(const Argument& argument, int rank, int element_bytes, bool is_written, bool may_interleave) {
  const auto* first = static_cast<const char*>(argument.data);
  if (element_count(argument, rank) == 0) return {first, first, false, false};
  Span span{first, first + element_bytes, is_written, may_interleave};
  for (int dim = 0; dim < rank; ++dim) {
    (argument.strides[dim] < 0 ? span.begin : span.end) +=
        argument.strides[dim] * (argument.shape[dim] - 1) * element_bytes;
  }
  return span;
}

/// Those of a launch that shares none.
inline i64* own_records(const void* workspace) {
  return static_cast<i64*>(const_cast<void*>(workspace)) + npu::kFlagBytes / sizeof(i64);
}

/// Whether any check failed. `fault` then has the one that comes first in the program.
inline bool find_fault(const void* workspace, Fault* fault) {
  i64 records[npu::kRecordWords];
  aclrtMemcpy(records, sizeof records, own_records(workspace), sizeof records, ACL_MEMCPY_DEVICE_TO_HOST);
  const i64* first = npu::first_failure(records);
  if (first == nullptr) return false;
  fault->message = first[npu::kMessage];
  for (int value = 0; value < kFaultValues; ++value) fault->values[value] = first[npu::kFirstValue + value];
  return true;
}

}  // namespace tl::host
