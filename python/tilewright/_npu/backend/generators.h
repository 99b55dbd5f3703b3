// Random numbers. Each of the device's generators is one of the CPU's under another device's name.
#pragma once

#include <ATen/CPUGeneratorImpl.h>

#include <array>

#include "devices.h"

namespace tw::npu {

class Generator final : public c10::GeneratorImpl {
 public:
  Generator(c10::DeviceIndex device, at::Generator host)
      : GeneratorImpl({kNpu, device}, c10::DispatchKeySet(c10::DispatchKey::PrivateUse1)), host_(std::move(host)) {}

  [[nodiscard]] const at::Generator& host() const { return host_; }

  void set_current_seed(std::uint64_t seed) override { host_.set_current_seed(seed); }
  [[nodiscard]] std::uint64_t current_seed() const override { return host_.current_seed(); }
  std::uint64_t seed() override { return host_.seed(); }
  void set_offset(std::uint64_t offset) override { host_.set_offset(offset); }
  [[nodiscard]] std::uint64_t get_offset() const override { return host_.get_offset(); }
  void set_state(const c10::TensorImpl& state) override { host_.unsafeGetGeneratorImpl()->set_state(state); }
  [[nodiscard]] c10::intrusive_ptr<c10::TensorImpl> get_state() const override {
    return host_.unsafeGetGeneratorImpl()->get_state();
  }

 private:
  [[nodiscard]] GeneratorImpl* clone_impl() const override { return new Generator(device_.index(), host_.clone()); }

  at::Generator host_;
};

inline at::Generator new_generator(c10::DeviceIndex device) {
  return at::make_generator<Generator>(index_of({kNpu, device}), at::detail::createCPUGenerator());
}

/// By device. Python makes them, and they are never destroyed, since it may be gone by then.
inline auto* const default_generators = new std::array<at::Generator, kMaxDevices>;

inline const at::Generator& default_generator(c10::DeviceIndex device) {
  return (*default_generators)[index_of({kNpu, device})];
}

/// What a CPU kernel draws from, for an operation on that device.
inline at::Generator host_generator(const c10::IValue& given, c10::DeviceIndex device) {
  const at::Generator generator = given.isNone() ? default_generator(device) : given.toGenerator();
  TORCH_CHECK(generator.device().type() == kNpu, "Expected a 'npu' device type for generator but found '",
              generator.device().type(), "'");
  return generator.get<Generator>()->host();
}

}  // namespace tw::npu
