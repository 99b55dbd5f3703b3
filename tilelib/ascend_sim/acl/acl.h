// The few calls of Ascend's host runtime that launchers and C++ expressions make, on host memory. Everything is
// synchronous.
#pragma once

#include <cstddef>
#include <cstdint>

namespace tl::sim {

/// Whether a launch on this thread has failed since it last synchronised.
inline thread_local bool has_failed = false;

}  // namespace tl::sim

using aclError = int;
using aclrtStream = void*;
using aclrtContext = void*;

constexpr aclError ACL_SUCCESS = 0;
constexpr aclError ACL_ERROR_NONE = 0;
constexpr aclError ACL_ERROR_INVALID_PARAM = 100000;
constexpr aclError ACL_ERROR_BAD_ALLOC = 200000;
constexpr aclError ACL_ERROR_FAILURE = 500001;

enum aclrtMemMallocPolicy { ACL_MEM_MALLOC_HUGE_FIRST, ACL_MEM_MALLOC_HUGE_ONLY, ACL_MEM_MALLOC_NORMAL_ONLY };
enum aclrtMemcpyKind {
  ACL_MEMCPY_HOST_TO_HOST,
  ACL_MEMCPY_HOST_TO_DEVICE,
  ACL_MEMCPY_DEVICE_TO_HOST,
  ACL_MEMCPY_DEVICE_TO_DEVICE,
};

inline aclError aclInit(const char* /*configuration*/) { return ACL_SUCCESS; }
inline aclError aclFinalize() { return ACL_SUCCESS; }
inline aclError aclrtSetDevice(std::int32_t /*device*/) { return ACL_SUCCESS; }
inline aclError aclrtResetDevice(std::int32_t /*device*/) { return ACL_SUCCESS; }

inline aclError aclrtCreateContext(aclrtContext* context, std::int32_t /*device*/) {
  *context = nullptr;
  return ACL_SUCCESS;
}
inline aclError aclrtDestroyContext(aclrtContext /*context*/) { return ACL_SUCCESS; }

inline aclError aclrtCreateStream(aclrtStream* stream) {
  *stream = nullptr;
  return ACL_SUCCESS;
}
inline aclError aclrtDestroyStream(aclrtStream /*stream*/) { return ACL_SUCCESS; }
inline aclError aclrtSynchronizeStream(aclrtStream /*stream*/) {
  const bool failed = tl::sim::has_failed;
  tl::sim::has_failed = false;
  return failed ? ACL_ERROR_FAILURE : ACL_SUCCESS;
}

inline aclError aclrtMalloc(void** memory, std::size_t bytes, aclrtMemMallocPolicy /*policy*/) {
  *memory = __builtin_malloc(bytes);
  return *memory == nullptr ? ACL_ERROR_BAD_ALLOC : ACL_SUCCESS;
}
inline aclError aclrtFree(void* memory) {
  __builtin_free(memory);
  return ACL_SUCCESS;
}

inline aclError aclrtMemcpy(void* to, std::size_t room, const void* from, std::size_t bytes, aclrtMemcpyKind /*kind*/) {
  if (bytes > room) return ACL_ERROR_INVALID_PARAM;
  if (bytes > 0) __builtin_memcpy(to, from, bytes);
  return ACL_SUCCESS;
}
inline aclError aclrtMemsetAsync(void* to, std::size_t room, std::int32_t value, std::size_t bytes,
                                 aclrtStream /*stream*/) {
  if (bytes > room) return ACL_ERROR_INVALID_PARAM;
  __builtin_memset(to, value, bytes);
  return ACL_SUCCESS;
}
