// A kernel's variants for GPUs, and their launches.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <span>
#include <vector>

#include "abi.h"

namespace tw {
class Kernel;
}

namespace tw::cuda {

/// What a launch needs of whoever owns the tensors.
struct Host {
  std::function<void*(int device)> current_stream;
  /// Memory that may be used on that stream until the pointer has been dropped, and by the work queued by then.
  std::function<std::shared_ptr<void>(int device, std::int64_t bytes)> allocate;
};

/// Where a launch's arguments are.
struct Site {
  int device = -1;              ///< Negative for the CPU.
  std::vector<bool> is_number;  ///< For each argument that the caller gave. A number is always in host memory.
};

class Variants;
std::shared_ptr<Variants> make_variants();

/// Compiles if need be, and queues the kernel. It throws a check that the arguments' dims alone fail, or one that an
/// earlier launch has.
void launch(const Kernel& kernel, std::span<tl::Argument> arguments, const Site& site, const Host& host);

}  // namespace tw::cuda
