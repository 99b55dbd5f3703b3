// The simulator's own header does everything at once. These of its functions are the mock runtime's instead.
#pragma once

// NOLINTBEGIN(readability-identifier-naming)
#define aclrtMalloc simulated_malloc
#define aclrtMemcpy simulated_memcpy
#define aclrtMemsetAsync simulated_memset
#define aclrtSetDevice simulated_set_device
#include "ascend_sim/acl/acl.h"
#undef aclrtMalloc
#undef aclrtMemcpy
#undef aclrtMemsetAsync
#undef aclrtSetDevice

extern "C" {
aclError aclrtMalloc(void** memory, std::size_t bytes, aclrtMemMallocPolicy policy);
aclError aclrtMemcpy(void* to, std::size_t room, const void* from, std::size_t bytes, aclrtMemcpyKind kind);
aclError aclrtMemsetAsync(void* to, std::size_t room, std::int32_t value, std::size_t bytes, aclrtStream stream);
aclError aclrtSetDevice(std::int32_t device);
}
// NOLINTEND(readability-identifier-naming)
