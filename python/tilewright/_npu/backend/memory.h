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

  /// Makes the host's memory the device's, with no copy. The pointer is its own context, as copy-on-write needs.
  c10::DataPtr adopt(const c10::Storage& host, int device) {
    const c10::Device place = device == kPinned ? c10::kCPU : c10::Device(kNpu, static_cast<c10::DeviceIndex>(device));
    const auto bytes = static_cast<std::int64_t>(host.nbytes());
    if (bytes == 0) return {nullptr, place};
    auto* const data = static_cast<char*>(host.mutable_data());
    const std::lock_guard lock(mutex_);
    Entry& entry = entries_[data];
    if (entry.owners++ == 0) {
      entry.block.reset(new Block{host, data, bytes, device, next_serial_++}, [this](Block* freed) { release(freed); });
      usage_[device].bytes += bytes;
      usage_[device].peak = std::max(usage_[device].peak, usage_[device].bytes);
    }
    return {data, data, [](void* owned) { get().disown(owned); }, place};
  }

  c10::DataPtr allocate(std::size_t bytes, int device) {
    return adopt(c10::Storage(c10::Storage::use_byte_size_t(), bytes, c10::GetCPUAllocator()), device);
  }

  /// Null if the address is in none.
  std::shared_ptr<Block> block_at(const void* address) {
    const auto* const byte = static_cast<const char*>(address);
    const std::lock_guard lock(mutex_);
    const auto after = entries_.upper_bound(byte);
    if (after == entries_.begin()) return nullptr;
    const std::shared_ptr<Block>& block = std::prev(after)->second.block;
    return byte < block->data + block->bytes ? block : nullptr;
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
  struct Entry {
    std::shared_ptr<Block> block;
    int owners = 0;  ///< An extension's operator may return the same memory twice.
  };

  Memory() {
    // Otherwise a child could inherit the lock from a thread that it does not have.
    pthread_atfork([] { get().mutex_.lock(); }, [] { get().mutex_.unlock(); }, [] { get().mutex_.unlock(); });
  }

  void disown(void* data) {
    std::shared_ptr<Block> freed;  // After the lock is released.
    const std::lock_guard lock(mutex_);
    const auto found = entries_.find(static_cast<const char*>(data));
    if (--found->second.owners > 0) return;
    freed = std::move(found->second.block);
    entries_.erase(found);
  }

  void release(Block* block) {
    const std::unique_ptr<Block> freed(block);
    const std::lock_guard lock(mutex_);
    usage_[block->device].bytes -= block->bytes;
  }

  std::mutex mutex_;
  std::map<const char*, Entry> entries_;
  std::array<Usage, kMaxDevices + 1> usage_;
  std::uint64_t next_serial_ = 0;
};

/// For one device, whichever is current.
struct FixedAllocator final : c10::Allocator {
  static FixedAllocator* of(int device) {
    static auto* const all = [] {
      auto* made = new std::array<FixedAllocator, kMaxDevices + 1>;
      for (int each = 0; each <= kMaxDevices; ++each) (*made)[each].device = each;
      return made;
    }();
    return &(*all)[device];
  }

  c10::DataPtr allocate(std::size_t bytes) override { return Memory::get().allocate(bytes, device); }
  void copy_data(void* to, const void* from, std::size_t bytes) const override { default_copy_data(to, from, bytes); }

  int device = 0;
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
