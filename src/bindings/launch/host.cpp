#include "bindings/launch/host.h"

#include "bindings/gil.h"
#include "bindings/launch/signals.h"
#include "driver/interpreted.h"
#include "support/text.h"

namespace tw::bindings {

void PythonHost::poll() const { raise_pending_signals(); }

void PythonHost::notify(const std::string& notice) const {
  const AcquiredGil locked;
  launcher_.attr("_notify")(lenient_text(notice));
}

void* PythonHost::current_stream(int device) const {
  const AcquiredGil locked;
  return reinterpret_cast<void*>(nb::cast<std::uintptr_t>(launcher_.attr("_cuda").attr("current_stream")(device)));
}

std::shared_ptr<void> PythonHost::allocate(int device, std::int64_t bytes) const {
  const AcquiredGil locked;
  nb::object tensor = launcher_.attr("_cuda").attr("empty")(device, DType::U8, nb::make_tuple(bytes));
  void* data = reinterpret_cast<void*>(nb::cast<std::uintptr_t>(tensor.attr("data_ptr")()));
  return {data, [owner = tensor.release()](void* /*data*/) {
            const AcquiredGil locked_again;
            owner.dec_ref();
          }};
}

DevicePlacement placement_of(const Kernel& kernel, std::span<const Actual> actuals) {
  const Actual* first = nullptr;
  for (const Actual& actual : actuals) {
    if (actual.kind != ArgumentKind::Tensor) continue;
    if (first == nullptr) first = &actual;
    if (actual.array.type.device == first->array.type.device) continue;
    const Program& program = kernel.program();
    throw Error(ErrorKind::Value,
                cat(kernel.argument_name(actual.slot), " is on ", device_name(actual.array.type.device), ", but '",
                    program[program.parameters[first->slot].tensor].name, "' is on ",
                    device_name(first->array.type.device), ". Move them to one device"));
  }
  std::vector<bool> is_number;
  for (const Actual& actual : actuals) {
    if (actual.slot >= 0) is_number.push_back(actual.kind != ArgumentKind::Tensor);
  }
  return {first != nullptr ? first->array.type.device : -1, std::move(is_number)};
}

void require_cpu(const DevicePlacement& placement, std::string_view what) {
  if (placement.is_on_gpu())
    throw Error(ErrorKind::Unsupported,
                cat(what, " needs tensors on the CPU, but these are on ", device_name(placement.device())));
}

void run_kernel(Kernel& kernel, std::span<tl::Argument> arguments, const LaunchContext& context) {
  const bool interpreted = interpreter_requested();  // With the GIL, under which Python changes the environment.
  if (interpreted) require_cpu(context.placement, "the interpreter");
  const RunningKernels running;
  if (interpreted) {
    interpret(kernel.program(), arguments, context.host);
  } else {
    kernel.run(arguments, context);
  }
}

}  // namespace tw::bindings
