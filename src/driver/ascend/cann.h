// CANN's runtime, which is loaded on first use, so that nothing else needs it.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string_view>

namespace tw::ascend {

using Stream = void*;

/// The functions of the same names, after "acl". Those that return an int give 0 or an error.
struct Cann {
  const char* (*GetRecentErrMsg)();
  const char* (*rtGetSocName)();
  int (*rtGetDeviceInfo)(std::uint32_t, int, std::int64_t*);
  int (*rtGetDevice)(std::int32_t*);
  int (*rtSetDevice)(std::int32_t);
  int (*rtSynchronizeDevice)();
  int (*rtMalloc)(void**, std::size_t, int);
  int (*rtMallocHost)(void**, std::size_t);
  int (*rtMemset)(void*, std::size_t, std::int32_t, std::size_t);
  int (*rtMemsetAsync)(void*, std::size_t, std::int32_t, std::size_t, Stream);
  int (*rtMemcpy)(void*, std::size_t, const void*, std::size_t, int);
  int (*rtMemcpyAsync)(void*, std::size_t, const void*, std::size_t, int, Stream);
  int (*mdlRICaptureGetInfo)(Stream, int*, void**);
  int (*mdlRICaptureThreadExchangeMode)(int*);

  /// Throws unless the status is 0. `action` completes "could not".
  void check(int status, std::string_view action) const;
};

/// The one that torch_npu has loaded. Throws a Toolchain error if there is none.
const Cann& cann();

}  // namespace tw::ascend
