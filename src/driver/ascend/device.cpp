#include "driver/ascend/device.h"

#include <algorithm>
#include <array>
#include <cctype>
#include <map>
#include <memory>

#include "ascend/status.h"
#include "support/text.h"

namespace tw::ascend {
namespace {

using tl::npu::kRecordBytes;
using tl::npu::kRecordWords;

// From CANN's acl_rt.h and acl_mdl.h.
constexpr int kAiCores = 101;
constexpr int kVectorCores = 201;
constexpr int kHugePagesFirst = 0;
constexpr int kDeviceToHost = 2;
constexpr int kRelaxedCapture = 2;

/// A ticket is the launch's number times this, plus the kernel's.
constexpr std::int64_t kMostKernels = 1 << 20;

std::mutex devices_mutex;
/// Never destroyed, since CANN may have shut down by then.
auto& devices = *new std::map<int, std::unique_ptr<Device>>;

const Chip& chip_of(const std::string& soc, std::int64_t cube_cores) {
  std::string name = soc;
  std::ranges::transform(name, name.begin(), [](unsigned char letter) { return std::tolower(letter); });
  const bool is_a2a3 = name.starts_with("ascend910_93") || (name.starts_with("ascend910b") && name != "ascend910b");
  if (!is_a2a3 && !name.starts_with("ascend950") && !name.starts_with("ascend910_95")) {
    throw Error(ErrorKind::Unsupported,
                cat("this NPU is an ", soc, ", and kernels need a 910B1 to 910B4, an A3 or a 950. Pass tensor.cpu()"));
  }
  if (const Chip* named = tl::npu::find_chip(name)) return *named;
  return *std::ranges::min_element(tl::npu::kChips, {}, [&](const Chip& chip) {
    return std::pair(chip.family->has_registers == is_a2a3, std::abs(chip.cube_cores - cube_cores));
  });
}

}  // namespace

Device::Current::Current(const Device& device) : capture_mode_(kRelaxedCapture) {
  std::int32_t current = -1;
  if (cann().rtGetDevice(&current) != 0) current = -1;
  if (current != device.index_) {
    cann().check(cann().rtSetDevice(device.index_), cat("choose npu:", device.index_));
    earlier_device_ = current;
  }
  cann().mdlRICaptureThreadExchangeMode(&capture_mode_);
}

Device::Current::~Current() {
  cann().mdlRICaptureThreadExchangeMode(&capture_mode_);
  if (earlier_device_ >= 0) cann().rtSetDevice(earlier_device_);
}

Device::Device(int index) : cann_(cann()), index_(index) {
  const Current current(*this);
  const auto count = [&](int cores) {
    std::int64_t value = 0;
    cann_.check(cann_.rtGetDeviceInfo(index, cores, &value), "count the NPU's cores");
    return value;
  };
  const char* const soc = cann_.rtGetSocName();
  const std::int64_t cube_cores = count(kAiCores);
  chip_ = &chip_of(soc != nullptr ? soc : "unnamed chip", cube_cores);
  groups_ = static_cast<int>(std::min<std::int64_t>({cube_cores, count(kVectorCores) / 2, chip_->cube_cores}));
  void* memory = nullptr;
  cann_.check(cann_.rtMalloc(&memory, kRecordBytes, kHugePagesFirst), "allocate the NPU's failure records");
  records_ = static_cast<std::int64_t*>(memory);
  cann_.check(cann_.rtMallocHost(&memory, kRecordBytes), "allocate pinned memory");
  copied_records_ = static_cast<std::int64_t*>(memory);
  clear_records();
}

Device& Device::numbered(int index) {
  const std::scoped_lock lock(devices_mutex);
  if (!devices.contains(index)) devices.emplace(index, std::unique_ptr<Device>(new Device(index)));
  return *devices.at(index);
}

void Device::synchronise_all() {
  const std::scoped_lock lock(devices_mutex);
  for (const auto& [index, device] : devices) {
    const Current current(*device);
    device->synchronise();
  }
}

std::int64_t Device::add_kernel(Faults faults) {
  const std::scoped_lock lock(mutex_);
  if (std::ssize(kernels_) == kMostKernels)
    throw Error(ErrorKind::Memory, "too many kernels have been loaded onto this NPU");
  kernels_.push_back(std::move(faults));
  return std::ssize(kernels_) - 1;
}

std::int64_t Device::next_ticket(std::int64_t kernel) { return ++launches_ * kMostKernels + kernel; }

void Device::raise_earlier_failure(Stream stream) {
  const volatile std::int64_t* const copy = copied_records_;  // A queued copy may land at any time.
  for (int word = tl::npu::kTicket; word < kRecordWords; word += tl::npu::kStatusLine) {
    if (copy[word] == 0) continue;
    synchronise_unless_capturing(stream);
    return;
  }
}

void Device::synchronise_unless_capturing(Stream stream) {
  int status = 0;
  void* graph = nullptr;
  cann_.check(cann_.mdlRICaptureGetInfo(stream, &status, &graph), "tell whether the stream is being captured");
  if (status == 0) synchronise();
}

void Device::synchronise() {
  cann_.check(cann_.rtSynchronizeDevice(), "finish the NPU's work");
  const std::scoped_lock lock(mutex_);
  // Of two streams' copies, the older may have landed last.
  std::array<std::int64_t, kRecordWords> records{};
  cann_.check(cann_.rtMemcpy(records.data(), kRecordBytes, records_, kRecordBytes, kDeviceToHost),
              "read the NPU's failure records");
  std::fill_n(copied_records_, kRecordWords, 0);
  const std::int64_t* const first = tl::npu::first_failure(records.data());
  if (first == nullptr) return;
  clear_records();
  tl::Fault fault{.message = first[tl::npu::kMessage]};
  std::copy_n(first + tl::npu::kFirstValue, tl::kFaultValues, fault.values);
  throw kernels_.at(first[tl::npu::kTicket] % kMostKernels).explain(fault);
}

void Device::clear_records() const {
  cann_.check(cann_.rtMemset(records_, kRecordBytes, 0, kRecordBytes), "clear the NPU's failure records");
  std::fill_n(copied_records_, kRecordWords, 0);
}

void Device::clear(void* memory, std::int64_t bytes, Stream stream) const {
  if (bytes > 0) cann_.check(cann_.rtMemsetAsync(memory, bytes, 0, bytes, stream), "clear a result");
}

void Device::queue_copy_of_records(Stream stream) const {
  cann_.check(cann_.rtMemcpyAsync(copied_records_, kRecordBytes, records_, kRecordBytes, kDeviceToHost, stream),
              "copy the NPU's failure records");
}

}  // namespace tw::ascend
