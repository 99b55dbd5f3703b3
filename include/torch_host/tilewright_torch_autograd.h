// Makes a gradient or a tangent through an operator that has no derivative an error. PyTorch would take it for zero.
#pragma once

#include <ATen/core/dispatch/Dispatcher.h>
#include <c10/core/GradMode.h>
#include <torch/csrc/autograd/autograd_not_implemented_fallback.h>
#include <torch/library.h>

#include <map>
#include <string>

namespace tilewright {

/// The host has no tensors with this key, so it is free to hold PyTorch's kernel for a missing derivative.
inline constexpr c10::DispatchKey kNoDerivative = c10::DispatchKey::AutogradPrivateUse3;

template <class Visit>
void for_each_tensor(const c10::IValue& value, const Visit& visit) {
  if (value.isTensor() && value.toTensor().defined()) visit(value.toTensor());
  if (!value.isList()) return;
  for (const c10::IValue& item : value.toListRef()) for_each_tensor(item, visit);
}

inline void call_without_derivative(const c10::OperatorHandle& op, torch::jit::Stack* stack) {
  if (op.hasKernelForDispatchKey(c10::DispatchKey::Autograd)) {  // It has been given one since, perhaps from Python.
    op.callBoxedForDispatchKey(c10::DispatchKey::Autograd, *stack);
    return;
  }
  const auto& parameters = op.schema().arguments();
  const auto arguments = torch::jit::last(*stack, parameters.size());
  for (std::size_t index = 0; index < parameters.size(); ++index) {
    const c10::AliasInfo* alias = parameters[index].alias_info();
    for_each_tensor(arguments[index], [&](const at::Tensor& tensor) {
      TORCH_CHECK_NOT_IMPLEMENTED(!op.schema().is_mutable() || !c10::GradMode::is_enabled() || !tensor.requires_grad(),
                                  op.schema().name(), " writes an argument and has no derivative, but '",
                                  parameters[index].name(), "' requires grad. Call it under torch.no_grad()");
      if (alias != nullptr && alias->isWrite()) tensor.unsafeGetTensorImpl()->bump_version();
    });
  }
  op.callBoxedForDispatchKey(kNoDerivative, *stack);
}

/// By namespace.
inline std::multimap<std::string, torch::Library>& autograd_guards() {
  static std::multimap<std::string, torch::Library> guards;
  return guards;
}

/// Covers each of the namespace's operators that runs on the CPU and has no derivative.
inline void guard_autograd(const std::string& space) {
  using enum c10::DispatchKey;
  const auto library_for = [&](c10::DispatchKey key) -> torch::Library& {
    return autograd_guards()
        .emplace(space, torch::Library(torch::Library::IMPL, space, key, __FILE__, __LINE__))
        ->second;
  };
  torch::Library& guards = library_for(AutogradCPU);
  torch::Library& npu_guards = library_for(AutogradPrivateUse1);
  torch::Library& refusals = library_for(kNoDerivative);
  for (const c10::OperatorName& name : c10::Dispatcher::singleton().getAllOpNames()) {
    if (!name.name.starts_with(space + "::")) continue;
    const auto op = c10::Dispatcher::singleton().findOp(name);
    if (!op || !op->hasKernelForDispatchKey(CPU) || op->hasKernelForDispatchKey(AutogradCPU) ||
        op->hasKernelForDispatchKey(Autograd)) {
      continue;
    }
    const std::string whole = c10::toString(name);
    guards.impl(whole.c_str(), torch::CppFunction::makeFromBoxedFunction<&call_without_derivative>());
    npu_guards.impl(whole.c_str(), torch::CppFunction::makeFromBoxedFunction<&call_without_derivative>());
    refusals.impl(whole.c_str(), torch::autograd::autogradNotImplementedFallback());
  }
}

}  // namespace tilewright
