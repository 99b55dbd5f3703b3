// Runs any of PyTorch's operations on the device: its CPU kernel, on the same memory, under a device's rules.
#pragma once

#include <algorithm>
#include <optional>

#include "generators.h"
#include "graphs.h"

namespace tw::npu {

/// If set, it is called before an operation touches memory, so that work which was put off can be done first.
inline void (*before_operation)() = nullptr;

class Operation {
 public:
  Operation(const c10::OperatorHandle& op, torch::jit::Stack& stack)
      : op_(op),
        parameters_(op.schema().arguments()),
        stack_(stack),
        arguments_(torch::jit::pop(stack, parameters_.size())),
        is_copy_(op.schema().name() == "aten::copy_"),
        device_(find_device()),
        aliases_(device_) {}

  void run() {
    if (!is_copy_) check_devices();
    if (before_operation != nullptr && !op_.schema().name().starts_with("aten::empty")) before_operation();
    Graph* const graph = touches_elements() ? Graph::capturing() : nullptr;
    // This parts a storage that is copied on write from those that share its memory, and so settles its address.
    for (std::size_t index = 0; index < arguments_.size(); ++index) {
      if (graph == nullptr && !is_written(index)) continue;
      for_each_tensor(arguments_[index],
                      [](const at::Tensor& each) { static_cast<void>(each.storage().mutable_data()); });
    }
    torch::jit::Stack host = host_arguments();
    torch::jit::Stack captured = graph != nullptr ? capture_arguments(*graph, host) : torch::jit::Stack();

    run_on_host(op_, host);

    aliases_.update_storages();
    for_each_written([&](const at::Tensor& tensor) { aliases_.update(tensor); });
    for (const c10::IValue& result : host) {
      stack_.push_back(is_copy_ ? arguments_[0] : map_tensors(result, [&](const at::Tensor& each) {
        return aliases_.to_device(each);
      }));
    }
    if (graph != nullptr) graph->add({op_, std::move(captured), std::move(host)});
  }

 private:
  [[nodiscard]] bool is_written(std::size_t index) const {
    const c10::AliasInfo* alias = parameters_[index].alias_info();
    // The schema of batch norm does not say that it updates its statistics.
    return (alias != nullptr && alias->isWrite()) ||
           (op_.schema().name() == "aten::native_batch_norm" && parameters_[index].name().starts_with("running_"));
  }

  template <class Visit>
  void for_each_written(const Visit& visit) const {
    for (std::size_t index = 0; index < arguments_.size(); ++index) {
      if (is_written(index)) for_each_tensor(arguments_[index], visit);
    }
  }

  [[nodiscard]] bool touches_elements() const {
    const std::string& name = op_.schema().name();
    return !name.starts_with("aten::empty") && name != "aten::resize_" && name != "aten::set_" &&
           name != "aten::is_set_to";
  }

  [[nodiscard]] c10::DeviceIndex find_device() const {
    std::optional<c10::DeviceIndex> found;
    for (const c10::IValue& argument : arguments_) {
      if (argument.isDevice() && argument.toDevice().type() == kNpu) return index_of(argument.toDevice());
      for_each_tensor(argument, [&](const at::Tensor& tensor) {
        if (!found && is_npu(tensor)) found = tensor.device().index();
      });
    }
    return found.value_or(current_device);
  }

  /// The host may supply scalars, the indices of a subscript, and lengths.
  void check_devices() const {
    const c10::Device device(kNpu, device_);
    for (std::size_t index = 0; index < arguments_.size(); ++index) {
      const c10::Argument& parameter = parameters_[index];
      const bool may_be_on_host = arguments_[index].isOptionalTensorList() || parameter.name().ends_with("lengths");
      for_each_tensor(arguments_[index], [&](const at::Tensor& tensor) {
        const bool is_scalar = tensor.dim() == 0 && !is_written(index);
        TORCH_CHECK(tensor.device() == device || (tensor.is_cpu() && (is_scalar || may_be_on_host)),
                    "Expected all tensors to be on the same device, but found at least two devices, ", device, " and ",
                    tensor.device(), "! (the argument '", parameter.name(), "' of ", op_.schema().name(), ")");
      });
    }
  }

  torch::jit::Stack host_arguments() {
    torch::jit::Stack host;
    for (std::size_t index = 0; index < arguments_.size(); ++index) {
      const c10::IValue& argument = arguments_[index];
      const auto* optional = parameters_[index].type()->castRaw<c10::OptionalType>();
      if (argument.isGenerator() ||
          (optional != nullptr && optional->getElementType()->kind() == c10::TypeKind::GeneratorType)) {
        host.emplace_back(host_generator(argument, device_));
      } else if (argument.isDevice() && argument.toDevice().type() == kNpu) {
        host.emplace_back(c10::Device(c10::kCPU));
      } else if (argument.isStorage()) {
        TORCH_CHECK(argument.toStorage().device() == c10::Device(kNpu, device_), "a tensor on npu:", +device_,
                    " cannot take a storage on ", argument.toStorage().device());
        host.emplace_back(aliases_.to_host(argument.toStorage()));
      } else {
        host.push_back(map_tensors(argument, [&](const at::Tensor& each) { return aliases_.to_host(each); }));
      }
    }
    return host;
  }

  /// Whether the host must wait for the device: for a number, for a result's shape, or for a copy.
  [[nodiscard]] bool synchronises() const {
    if (is_copy_) return !is_npu(arguments_[0].toTensor()) && !arguments_[2].toBool();
    if (op_.schema().name() != "aten::index") {
      return op_.hasTag(at::Tag::data_dependent_output) ||
             (op_.hasTag(at::Tag::dynamic_output_shape) && !is_given("output_size"));
    }
    bool has_mask = false;
    for_each_tensor(arguments_[1], [&](const at::Tensor& index) { has_mask |= index.element_size() == 1; });
    return has_mask;
  }

  [[nodiscard]] bool is_given(const char* name) const {
    const std::optional<int> index = op_.schema().argumentIndexWithName(name);
    return index && !arguments_[*index].isNone();
  }

  torch::jit::Stack capture_arguments(Graph& graph, const torch::jit::Stack& host) const {
    TORCH_CHECK(!synchronises(), op_.schema().name(),
                " makes the host wait for the NPU, which is not permitted while a graph is being captured");
    torch::jit::Stack captured;
    for (std::size_t index = 0; index < arguments_.size(); ++index) {
      for_each_tensor(arguments_[index],
                      [&](const at::Tensor& tensor) { graph.use(tensor.storage().data(), is_written(index)); });
      // A launch takes a scalar on the host by value.
      const at::Tensor tensor = arguments_[index].isTensor() ? arguments_[index].toTensor() : at::Tensor();
      const bool is_scalar =
          tensor.defined() && tensor.is_cpu() && !is_copy_ && !tensor.unsafeGetTensorImpl()->is_wrapped_number();
      captured.push_back(is_scalar ? tensor.clone() : host[index]);
    }
    return captured;
  }

  const c10::OperatorHandle& op_;
  const std::vector<c10::Argument>& parameters_;
  torch::jit::Stack& stack_;
  std::vector<c10::IValue> arguments_;
  bool is_copy_;
  c10::DeviceIndex device_;
  Aliases aliases_;
};

inline void run_operation(const c10::OperatorHandle& op, torch::jit::Stack* stack) {
  const c10::FunctionSchema& schema = op.schema();
  TORCH_CHECK_NOT_IMPLEMENTED(op.hasComputedKernelForDispatchKey(c10::DispatchKey::CPU), "Could not run '",
                              schema.name(), "' on the npu device: it has no kernel for NPU, and none for CPU");
  const c10::AliasInfo* alias = schema.returns().empty() ? nullptr : schema.returns()[0].alias_info();
  if (alias != nullptr && !alias->isWrite() && schema.name().starts_with("aten::")) {
    run_on_host(op, *stack);  // The CPU's kernels for views suit any device.
  } else {
    Operation(op, *stack).run();
  }
}

}  // namespace tw::npu
