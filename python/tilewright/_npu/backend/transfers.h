// Moves a large tensor to the device without a second copy of it. On a real machine the two lie in different memories,
// so a script may count on room for both.
#pragma once

#include <c10/core/impl/COW.h>

#include "graphs.h"

namespace tw::npu {

/// A view or an export may be a raw pointer, whose writes copy-on-write would miss.
inline bool can_share_memory(const at::Tensor& source) {
  constexpr std::size_t kLarge = 256 << 20;
  if (!source.is_cpu() || source.layout() != c10::kStrided || !source.has_storage()) return false;
  const c10::Storage& storage = source.storage();
  return storage.nbytes() >= kLarge && source.nbytes() == storage.nbytes() && source.is_contiguous() &&
         !source.is_conj() && !source.is_neg() && storage.use_count() == 1 && storage.resizable() &&
         storage.allocator() == c10::GetCPUAllocator() && storage.allocator()->is_simple_data_ptr(storage.data_ptr());
}

/// Whichever of the two is written first, while the other lives, takes a copy then.
inline at::Tensor lazy_copy(const at::Tensor& source, c10::DeviceIndex device) {
  c10::StorageImpl& host = *source.storage().unsafeGetStorageImpl();
  c10::DataPtr counted =
      Memory::get().adopt(storage_of(host.set_data_ptr({}), host.nbytes(), host.allocator()), device);
  counted.unsafe_set_device(c10::kCPU);
  host.set_data_ptr_noswap(std::move(counted));

  const c10::intrusive_ptr<c10::StorageImpl> shared = c10::impl::cow::lazy_clone_storage(host);
  shared->_mutable_data_ptr_no_checks().unsafe_set_device({kNpu, device});
  shared->set_allocator(FixedAllocator::of(device));
  return tensor_like(source, c10::Storage(shared), c10::DispatchKey::PrivateUse1);
}

/// The kernel of `_to_copy`.
inline void to_copy(const c10::OperatorHandle& op, torch::jit::Stack* stack) {
  const std::size_t count = op.schema().arguments().size();
  const auto argument = [&](const char* name) -> const c10::IValue& {
    return torch::jit::peek(*stack, op.schema().argumentIndexWithName(name).value(), count);
  };
  const at::Tensor source = argument("self").toTensor();
  const bool only_moves =
      can_share_memory(source) && Graph::capturing() == nullptr &&
      argument("dtype").toOptional<at::ScalarType>().value_or(source.scalar_type()) == source.scalar_type() &&
      argument("memory_format").toOptional<at::MemoryFormat>().value_or(at::MemoryFormat::Preserve) ==
          at::MemoryFormat::Preserve;
  if (!only_moves) {
    run_on_host(op, *stack);  // That kernel suits any device.
    return;
  }
  const c10::DeviceIndex device = index_of(argument("device").toDevice());
  torch::jit::drop(*stack, count);
  stack->emplace_back(lazy_copy(source, device));
}

}  // namespace tw::npu
