// Compiled code for any target, and what a launch of it needs.
#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "abi.h"
#include "driver/device_id.h"

namespace tw {

class Target;

/// The application that compiles and launches kernels. Any of these may throw.
class Host {
 public:
  Host() = default;
  Host(const Host&) = delete;
  Host& operator=(const Host&) = delete;
  virtual ~Host() = default;

  /// Called now and then during long work, which it stops by throwing.
  virtual void poll() const {}
  /// Shows the user a sentence.
  virtual void notify(const std::string& /*notice*/) const {}

  // Only a host that passes tensors on a GPU or an NPU needs these.

  [[nodiscard]] virtual void* current_stream(DeviceId device) const;
  /// Memory that may be used on that stream until the pointer has been dropped, and by the work queued by then.
  [[nodiscard]] virtual std::shared_ptr<void> allocate(DeviceId device, std::int64_t bytes) const;
};

/// Where a launch's arguments are. By default, on the CPU.
class DevicePlacement {
 public:
  DevicePlacement() = default;
  /// `is_number` has an entry for each argument that the caller gives. A number is always in host memory.
  DevicePlacement(DeviceId device, std::vector<bool> is_number) : device_(device), is_number_(std::move(is_number)) {}

  [[nodiscard]] DeviceId device() const { return device_; }
  [[nodiscard]] bool is_number(std::size_t parameter) const {
    return parameter < is_number_.size() && is_number_[parameter];
  }
  /// What runs natively there. It is found on first use, so that the interpreter needs no ISA and no GPU driver.
  [[nodiscard]] const Target& target() const;

 private:
  DeviceId device_;
  std::vector<bool> is_number_;
  mutable const Target* target_ = nullptr;
};

struct LaunchContext {
  const Host& host;
  const DevicePlacement& placement;
  bool is_trial = false;  ///< It is none of the user's calls, so no profile records it.
};

/// One variant of a kernel, compiled for one target. It refers to no kernel, and any number of threads may use it.
class Executable {
 public:
  Executable() = default;
  Executable(const Executable&) = delete;
  Executable& operator=(const Executable&) = delete;
  virtual ~Executable() = default;

  /// Has the effect of the whole program, with however many device launches and whatever workspace that takes. A
  /// device's work is only queued. A failed check throws: here, or on a device at a later launch.
  ///
  /// Needs: prepared arguments that have this variant's key.
  virtual void launch(std::span<const tl::Argument> arguments, const LaunchContext& context) const = 0;
};

}  // namespace tw
