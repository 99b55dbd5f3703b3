#include "driver/executable.h"

#include "support/error.h"

namespace tw {

void* Host::current_stream(int /*device*/) const { internal_error("this host has no GPU streams"); }

std::shared_ptr<void> Host::allocate(int /*device*/, std::int64_t /*bytes*/) const {
  internal_error("this host has no GPU memory");
}

}  // namespace tw
