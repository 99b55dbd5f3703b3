// For one operation: CPU tensors over the memory of its arguments, and the way back for its results.
#pragma once

#include <ATen/core/Tensor.h>
#include <ATen/core/ivalue.h>

#include <vector>

#include "memory.h"

namespace tw::npu {

inline bool is_npu(const at::Tensor& tensor) { return tensor.defined() && tensor.device().type() == kNpu; }

template <class Visit>
void for_each_tensor(const c10::IValue& value, const Visit& visit) {
  if (value.isTensor() && value.toTensor().defined()) visit(value.toTensor());
  if (!value.isList()) return;
  for (const c10::IValue& item : value.toListRef()) for_each_tensor(item, visit);
}

template <class Convert>
c10::IValue map_tensors(const c10::IValue& value, const Convert& convert) {
  if (value.isTensor() && value.toTensor().defined()) return convert(value.toTensor());
  if (!value.isList()) return value;
  c10::impl::GenericList converted(value.toList().elementType());
  for (const c10::IValue& item : value.toListRef()) converted.push_back(map_tensors(item, convert));
  return converted;
}

inline at::Tensor tensor_like(const at::Tensor& model, c10::Storage storage, c10::DispatchKey key) {
  auto made = c10::make_intrusive<c10::TensorImpl>(std::move(storage), c10::DispatchKeySet(key), model.dtype());
  made->set_sizes_and_strides(model.sizes(), model.strides(), model.storage_offset());
  made->_set_conj(model.is_conj());
  made->_set_neg(model.is_neg());
  return at::Tensor(std::move(made));
}

class Aliases {
 public:
  /// New results go to that device.
  explicit Aliases(c10::DeviceIndex device) : device_(device) {}

  at::Tensor to_host(const at::Tensor& tensor) {
    if (!is_npu(tensor)) return tensor;
    for (const auto& [original, alias] : tensors_) {
      if (original.is_same(tensor)) return alias;
    }
    return tensors_.emplace_back(tensor, tensor_like(tensor, to_host(tensor.storage()), c10::DispatchKey::CPU)).second;
  }

  c10::Storage to_host(const c10::Storage& storage) {
    for (const auto& [original, alias] : storages_) {
      if (original.is_alias_of(storage)) return alias;
    }
    // Asking for mutable data would copy a storage that is copied on write, although it may only be read.
    c10::DataPtr data(
        const_cast<void*>(storage.data()), new c10::Storage(storage),
        [](void* owner) { delete static_cast<c10::Storage*>(owner); }, c10::kCPU);
    return storages_.emplace_back(storage, storage_of(std::move(data), storage.nbytes(), c10::GetCPUAllocator()))
        .second;
  }

  /// Gives the arguments any new memory that the operation gave to their aliases.
  void update_storages() {
    for (const auto& [original, alias] : storages_) {
      if (alias.data() == original.data()) continue;
      original.set_data_ptr_noswap(Memory::get().adopt(alias, original.device().index()));
      original.set_nbytes(alias.nbytes());
    }
  }

  /// Gives a written argument its alias's sizes and storage.
  void update(const at::Tensor& tensor) {
    if (!is_npu(tensor)) return;
    const at::Tensor alias = to_host(tensor);
    const c10::Storage storage = to_device(alias.storage());
    c10::TensorImpl& changed = *tensor.unsafeGetTensorImpl();
    if (!storage.is_alias_of(tensor.storage())) changed.set_storage_keep_dtype(storage);
    if (alias.sizes() != tensor.sizes() || alias.strides() != tensor.strides() ||
        alias.storage_offset() != tensor.storage_offset()) {
      changed.set_sizes_and_strides(alias.sizes(), alias.strides(), alias.storage_offset());
    }
  }

  at::Tensor to_device(const at::Tensor& result) {
    for (const auto& [original, alias] : tensors_) {
      if (alias.is_same(result)) return original;
    }
    TORCH_CHECK_NOT_IMPLEMENTED(result.layout() == c10::kStrided && !result.is_quantized(),
                                "`tilewright run` has no sparse or quantised tensors on the npu device");
    const at::Tensor real = result._is_zerotensor() ? result.new_zeros(result.sizes()) : result;
    return tensor_like(real, to_device(real.storage()), c10::DispatchKey::PrivateUse1);
  }

 private:
  c10::Storage to_device(const c10::Storage& storage) {
    for (const auto& [original, alias] : storages_) {
      if (alias.is_alias_of(storage)) return original;
    }
    const c10::Storage made =
        storage_of(Memory::get().adopt(storage, device_), storage.nbytes(), FixedAllocator::of(device_));
    storages_.emplace_back(made, storage);
    return made;
  }

  c10::DeviceIndex device_;
  std::vector<std::pair<at::Tensor, at::Tensor>> tensors_;  ///< On the device, and on the host.
  std::vector<std::pair<c10::Storage, c10::Storage>> storages_;
};

}  // namespace tw::npu
