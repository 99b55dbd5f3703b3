// Stands in for torch_npu's streams. On the host, work is done by the time that a call returns.
#pragma once

#include "acl/acl.h"

namespace c10_npu {

class NPUStream {
 public:
  [[nodiscard]] aclrtStream stream(bool /*flushes_queue*/ = true) const { return stream_; }
  void synchronize() const {}

 private:
  aclrtStream stream_ = nullptr;
};

inline NPUStream getCurrentNPUStream(int /*device*/ = -1) { return {}; }

}  // namespace c10_npu
