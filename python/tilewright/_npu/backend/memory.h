// The device's memory, which is the host's, and the count of it.
#pragma once

#include <c10/core/CPUAllocator.h>
#include <c10/core/CachingDeviceAllocator.h>
#include <c10/core/Storage.h>
#include <pthread.h>
#include <torch/version.h>

#include <algorithm>
#include <map>
#include <memory>
#include <mutex>

#include "devices.h"

namespace tw::npu {

/// One allocation. A graph shares it with the tensors, so a replay never touches memory that was freed.
struct Block {
  c10::Storage host;
  char* data;
  std::int64_t bytes;
  int device;  ///< kPinned for the host's pinned memory.
  std::uint64_t serial;
};

inline constexpr int kPinned = kMaxDevices;

/// A pointer that keeps a copy of `owner`.
template <class Owner>
c10::DataPtr pointer_owned_by(Owner owner, void* data, c10::Device device) {
  return {data, new Owner(std::move(owner)), [](void* held) { delete static_cast<Owner*>(held); }, device};
}

inline c10::Storage storage_of(c10::DataPtr data, std::size_t bytes, c10::Allocator* allocator) {
  return {c10::Storage::use_byte_size_t(), bytes, std::move(data), allocator, /*resizable=*/true};
}

class Memory {
 public:
  struct Usage {
    std::int64_t bytes = 0;
    std::int64_t peak = 0;
  };

  /// It is never destroyed, since tensors may outlive the statics.
  static Memory& get() {
    static auto* const memory = new Memory;
    return *memory;
  }

  /// Makes the host's memory the device's, with no copy.
  c10::DataPtr adopt(const c10::Storage& host, int device) {
    auto* const data = static_cast<char*>(host.mutable_data());
    const auto bytes = static_cast<std::int64_t>(host.nbytes());
    const std::lock_guard lock(mutex_);
    std::shared_ptr<Block> block(new Block{host, data, bytes, device, next_serial_++},
                                 [this](Block* freed) { release(freed); });
    if (bytes > 0) blocks_[data] = block;
    usage_[device].bytes += bytes;
    usage_[device].peak = std::max(usage_[device].peak, usage_[device].bytes);
    const c10::Device place = device == kPinned ? c10::kCPU : c10::Device(kNpu, static_cast<c10::DeviceIndex>(device));
    return pointer_owned_by(std::move(block), data, place);
  }

  c10::DataPtr allocate(std::size_t bytes, int device) {
    return adopt(c10::Storage(c10::Storage::use_byte_size_t(), bytes, c10::GetCPUAllocator()), device);
  }

  /// Null if the address is in none.
  std::shared_ptr<Block> block_at(const void* address) {
    const auto* const byte = static_cast<const char*>(address);
    const std::lock_guard lock(mutex_);
    const auto after = blocks_.upper_bound(byte);
    const std::shared_ptr<Block> block = after == blocks_.begin() ? nullptr : std::prev(after)->second.lock();
    return block && byte < block->data + block->bytes ? block : nullptr;
  }

  /// Blocks that are made from now on have this serial or a later one.
  std::uint64_t next_serial() {
    const std::lock_guard lock(mutex_);
    return next_serial_;
  }

  Usage usage(int device) {
    const std::lock_guard lock(mutex_);
    return usage_[device];
  }

  void reset_peak(int device) {
    const std::lock_guard lock(mutex_);
    usage_[device].peak = usage_[device].bytes;
  }

 private:
  Memory() {
    // Otherwise a child could inherit the lock from a thread that it does not have.
    pthread_atfork([] { get().mutex_.lock(); }, [] { get().mutex_.unlock(); },
                   [] { new (&get().mutex_) std::recursive_mutex; });
  }

  void release(Block* block) {
    const std::unique_ptr<Block> freed(block);
    const std::lock_guard lock(mutex_);
    const auto found = blocks_.find(block->data);
    if (found != blocks_.end() && found->second.expired()) blocks_.erase(found);
    usage_[block->device].bytes -= block->bytes;
  }

  std::recursive_mutex mutex_;  ///< `block_at` may drop the last reference to a block.
  std::map<const char*, std::weak_ptr<Block>> blocks_;
  std::array<Usage, kMaxDevices + 1> usage_;
  std::uint64_t next_serial_ = 0;
};

struct PinnedAllocator final : c10::Allocator {
  c10::DataPtr allocate(std::size_t bytes) override { return Memory::get().allocate(bytes, kPinned); }
  void copy_data(void* to, const void* from, std::size_t bytes) const override { default_copy_data(to, from, bytes); }
};

#if TORCH_VERSION_MAJOR > 2 || TORCH_VERSION_MINOR >= 9
/// What `torch.accelerator` asks of an allocator.
struct AllocatorBase : c10::DeviceAllocator {
  bool initialized() override { return true; }
  void emptyCache(c10::MempoolId_t /*pool*/) override {}
  void recordStream(const c10::DataPtr& /*data*/, c10::Stream /*stream*/) override {}
  void resetAccumulatedStats(c10::DeviceIndex /*device*/) override {}
  void resetPeakStats(c10::DeviceIndex device) override { Memory::get().reset_peak(index_of({kNpu, device})); }
  c10::CachingDeviceAllocator::DeviceStats getDeviceStats(c10::DeviceIndex device) override {
    const Memory::Usage usage = Memory::get().usage(index_of({kNpu, device}));
    c10::CachingDeviceAllocator::DeviceStats stats;
    stats.allocated_bytes[0].current = usage.bytes;
    stats.allocated_bytes[0].peak = usage.peak;
    stats.reserved_bytes = stats.allocated_bytes;
    return stats;
  }
};
#else
using AllocatorBase = c10::Allocator;
#endif

struct Allocator final : AllocatorBase {
  c10::DataPtr allocate(std::size_t bytes) override { return Memory::get().allocate(bytes, current_device); }
  void copy_data(void* to, const void* from, std::size_t bytes) const override { default_copy_data(to, from, bytes); }
};

}  // namespace tw::npu
