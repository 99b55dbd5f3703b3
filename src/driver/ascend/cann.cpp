#include "driver/ascend/cann.h"

#include <dlfcn.h>

#include "support/error.h"
#include "support/text.h"

namespace tw::ascend {
namespace {

Cann load_cann() {
  void* library = dlopen("libascendcl.so", RTLD_NOW);
  if (library == nullptr) {
    throw Error(ErrorKind::Toolchain, cat("CANN's runtime could not be loaded (", dlerror(),
                                          "). Source CANN's set_env.sh, or pass CPU tensors"));
  }
  const auto find = [&]<class Function>(Function*& function, const char* name) {
    function = reinterpret_cast<Function*>(dlsym(library, name));
    if (function == nullptr) throw Error(ErrorKind::Toolchain, cat("CANN's runtime lacks ", name, ". Update CANN"));
  };
  Cann api{};
#define TW_FIND(name) find(api.name, "acl" #name)
  TW_FIND(GetRecentErrMsg);
  TW_FIND(rtGetSocName);
  TW_FIND(rtGetDeviceInfo);
  TW_FIND(rtGetDevice);
  TW_FIND(rtSetDevice);
  TW_FIND(rtSynchronizeDevice);
  TW_FIND(rtMalloc);
  TW_FIND(rtMallocHost);
  TW_FIND(rtMemset);
  TW_FIND(rtMemsetAsync);
  TW_FIND(rtMemcpy);
  TW_FIND(rtMemcpyAsync);
  TW_FIND(mdlRICaptureGetInfo);
  TW_FIND(mdlRICaptureThreadExchangeMode);
#undef TW_FIND
  return api;
}

}  // namespace

void Cann::check(int status, std::string_view action) const {
  constexpr int kOutOfMemory = 207001;
  if (status == 0) return;
  const char* const detail = GetRecentErrMsg();
  throw Error(status == kOutOfMemory ? ErrorKind::Memory : ErrorKind::Toolchain,
              cat("CANN could not ", action, ": error ", status, detail != nullptr ? cat(", ", detail) : ""));
}

const Cann& cann() {
  static const Cann api = load_cann();
  return api;
}

}  // namespace tw::ascend
