#include "driver/executable.h"

#include "support/error.h"

namespace tw {

void* Host::current_stream(DeviceId /*device*/) const { internal_error("this host has no streams"); }

std::shared_ptr<void> Host::allocate(DeviceId /*device*/, std::int64_t /*bytes*/) const {
  internal_error("this host has no device memory");
}

}  // namespace tw
