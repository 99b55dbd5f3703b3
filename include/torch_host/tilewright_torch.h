// Lets a PyTorch extension that was written for an NPU run on the host. Include it first, or have the compiler do so.
#pragma once

#include <torch/library.h>
#include <torch/types.h>

#include <optional>

#include "tilewright_torch_autograd.h"
#include "torch_npu/csrc/core/npu/NPUStream.h"

namespace tilewright {

/// An NPU's tensors have the PrivateUse1 keys.
constexpr c10::DispatchKey host_key(c10::DispatchKey key) {
  if (key == c10::DispatchKey::AutogradPrivateUse1) return c10::DispatchKey::AutogradCPU;
  return key == c10::DispatchKey::PrivateUse1 ? c10::DispatchKey::CPU : key;
}

struct Implementations {
  Implementations(const char* space, c10::DispatchKey key, void (*add)(torch::Library&), const char* file, int line)
      : library(torch::Library::IMPL, space, host_key(key), file, line) {
    autograd_guards().erase(space);  // `add` may bring derivatives.
    add(library);
    // Under `tilewright run`, npu tensors reach the CPU's kernels through a fallback, but autograd has none.
    if (key == c10::DispatchKey::AutogradPrivateUse1)
      add(npu_library.emplace(torch::Library::IMPL, space, key, file, line));
    guard_autograd(space);
  }

  torch::Library library;
  std::optional<torch::Library> npu_library;
};

}  // namespace tilewright

#undef TORCH_LIBRARY_IMPL
#define TORCH_LIBRARY_IMPL(space, key, library) \
  TILEWRIGHT_LIBRARY_IMPL(space, key, library, C10_ANONYMOUS_VARIABLE(add_))
#define TILEWRIGHT_LIBRARY_IMPL(space, key, library, add)                                                           \
  static void add(torch::Library&);                                                                                 \
  static const tilewright::Implementations C10_CONCATENATE(add, _now)(#space, c10::DispatchKey::key, add, __FILE__, \
                                                                      __LINE__);                                    \
  void add(torch::Library& library)
