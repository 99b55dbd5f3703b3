// The current device, streams and events. Work is done when its call returns, so there is never anything to wait for.
#pragma once

#include <c10/core/impl/DeviceGuardImplInterface.h>

#include <array>
#include <atomic>
#include <chrono>

namespace tw::npu {

inline constexpr c10::DeviceType kNpu = c10::DeviceType::PrivateUse1;
inline constexpr int kMaxDevices = 64;

inline c10::DeviceIndex device_count = 1;
inline thread_local c10::DeviceIndex current_device = 0;
/// By device. The default stream is 0.
inline thread_local std::array<c10::StreamId, kMaxDevices> current_streams{};

/// A device with no index is the current one.
inline c10::DeviceIndex index_of(c10::Device device) {
  const c10::DeviceIndex index = device.has_index() ? device.index() : current_device;
  TORCH_CHECK(index < device_count, "invalid device ", device, ": there are ", +device_count, " NPUs");
  return index;
}

class DeviceGuard final : public c10::impl::DeviceGuardImplInterface {
  using Time = std::chrono::steady_clock::time_point;

 public:
  [[nodiscard]] c10::DeviceType type() const override { return kNpu; }
  [[nodiscard]] c10::DeviceIndex deviceCount() const noexcept override { return device_count; }
  [[nodiscard]] c10::Device getDevice() const override { return {kNpu, current_device}; }
  void setDevice(c10::Device device) const override { current_device = index_of(device); }
  void uncheckedSetDevice(c10::Device device) const noexcept override {
    if (device.has_index()) current_device = device.index();
  }
  [[nodiscard]] c10::Device exchangeDevice(c10::Device device) const override {
    return {kNpu, std::exchange(current_device, index_of(device))};
  }
  void synchronizeDevice(c10::DeviceIndex /*device*/) const override {}

  [[nodiscard]] c10::Stream getStream(c10::Device device) const noexcept override {
    const c10::DeviceIndex index = device.has_index() ? device.index() : current_device;
    return c10::Stream(c10::Stream::UNSAFE, {kNpu, index}, index < kMaxDevices ? current_streams[index] : 0);
  }
  [[nodiscard]] c10::Stream getDefaultStream(c10::Device device) const override {
    return c10::Stream(c10::Stream::DEFAULT, {kNpu, index_of(device)});
  }
  [[nodiscard]] c10::Stream getNewStream(c10::Device device, int /*priority*/) const override {
    static std::atomic<c10::StreamId> last = 0;
    return c10::Stream(c10::Stream::UNSAFE, {kNpu, index_of(device)}, ++last);
  }
  [[nodiscard]] c10::Stream getStreamFromGlobalPool(c10::Device device, bool /*is_urgent*/) const override {
    return getNewStream(device, 0);
  }
  [[nodiscard]] c10::Stream exchangeStream(c10::Stream stream) const noexcept override {
    const c10::Stream previous = getStream(stream.device());
    if (previous.device_index() < kMaxDevices) current_streams[previous.device_index()] = stream.id();
    return previous;
  }
  [[nodiscard]] bool queryStream(const c10::Stream& /*stream*/) const override { return true; }
  void synchronizeStream(const c10::Stream& /*stream*/) const override {}

  void record(void** event, const c10::Stream& /*stream*/, c10::DeviceIndex /*device*/,
              c10::EventFlag /*flag*/) const override {
    if (*event == nullptr) *event = new Time;
    *static_cast<Time*>(*event) = std::chrono::steady_clock::now();
  }
  void destroyEvent(void* event, c10::DeviceIndex /*device*/) const noexcept override {
    delete static_cast<Time*>(event);
  }
  void block(void* /*event*/, const c10::Stream& /*stream*/) const override {}
  bool queryEvent(void* /*event*/) const override { return true; }
  void synchronizeEvent(void* /*event*/) const override {}
  double elapsedTime(void* start, void* end, c10::DeviceIndex /*device*/) const override {
    TORCH_CHECK(start != nullptr && end != nullptr,
                "both events must be recorded before the time between them is read");
    return std::chrono::duration<double, std::milli>(*static_cast<Time*>(end) - *static_cast<Time*>(start)).count();
  }
};

}  // namespace tw::npu
