#include "bindings/launch/invocation.h"

#include <algorithm>

#include "bindings/compiler/call.h"
#include "bindings/launch/graph.h"
#include "bindings/launch/host.h"
#include "bindings/launch/results.h"
#include "bindings/launch/torch.h"

namespace tw::bindings {
namespace {

bool is_written(const Actual& actual, const Kernel& kernel) {
  return actual.kind == ArgumentKind::Tensor && kernel.infos()[actual.slot].written;
}

void check_writable(nb::handle launcher, const Arguments& arguments, const Kernel& kernel) {
  const std::span<const Actual> actuals = arguments.actuals();
  for (std::size_t index = 0; index < actuals.size(); ++index) {
    const Actual& actual = actuals[index];
    if (is_written(actual, kernel) && (actual.array.read_only || actual.obstacle != Py_None)) {
      launcher.attr("_refuse_write")(arguments.parameter(index), nb::handle(actual.obstacle));
    }
  }
}

bool involves_gradients(const Torch& torch, std::span<const Actual> actuals) {
  const auto requires_grad = [&](const Actual& actual) {
    return actual.torch_tensor != nullptr && torch.requires_grad(actual.torch_tensor);
  };
  return torch.forward_grad_enabled() || (torch.grad_enabled() && std::ranges::any_of(actuals, requires_grad));
}

/// Refuses a tracer too. Gives the function that each result must then go through.
nb::object guard_gradients(nb::handle launcher, const Arguments& arguments, const Kernel& kernel) {
  const std::span<const Actual> actuals = arguments.actuals();
  nb::list tensors;
  for (std::size_t index = 0; index < actuals.size(); ++index) {
    const Actual& actual = actuals[index];
    if (actual.torch_tensor == nullptr) continue;
    tensors.append(
        nb::make_tuple(arguments.parameter(index), nb::handle(actual.torch_tensor), is_written(actual, kernel)));
  }
  return launcher.attr("_guard_gradients")(tensors);
}

void note_writes(const Torch& torch, std::span<const Actual> actuals, const Kernel& kernel) {
  const auto changes = [&](const Actual& actual) {
    return actual.torch_tensor != nullptr && is_written(actual, kernel);
  };
  const auto count = std::ranges::count_if(actuals, changes);
  if (count == 0) return;
  const nb::object tensors = take_result(PyTuple_New(count));
  Py_ssize_t next = 0;
  for (const Actual& actual : actuals) {
    if (changes(actual)) PyTuple_SET_ITEM(tensors.ptr(), next++, Py_NewRef(actual.torch_tensor));
  }
  torch.increment_versions(tensors);
}

/// The argument whose kind of array the results take. Null if there is no tensor among them.
const Actual* result_model(std::span<const Actual> actuals) {
  const Actual* model = nullptr;
  for (const Actual& actual : actuals) {
    if (actual.kind != ArgumentKind::Tensor) continue;
    if (model == nullptr || actual.array.library > model->array.library) model = &actual;
  }
  return model;
}

}  // namespace

nb::object invoke(nb::handle launcher, const Specialisation& specialisation, Arguments& arguments, LaunchMode mode) {
  Kernel& kernel = *specialisation.kernel();
  const std::span<const Actual> actuals = arguments.actuals();
  const std::span<tl::Argument> slots = arguments.extend_slots(kernel.infos().size());
  if (mode.writes) check_writable(launcher, arguments, kernel);
  const DevicePlacement& placement = specialisation.placement();
  kernel.prepare(slots);

  const Actual* model = result_model(actuals);
  const Library library = model != nullptr ? model->array.library : Library::NumPy;
  std::pmr::vector<nb::object> objects(slots.size(), arguments.memory());
  for (const Actual& actual : actuals) {
    if (actual.slot >= 0) objects[actual.slot] = nb::borrow(actual.given);
  }
  for (std::size_t slot = kernel.first_result(); slot < slots.size(); ++slot) {
    objects[slot] = allocate_result(launcher, library, placement.device(), kernel.infos()[slot], slots[slot]);
  }

  nb::object finish;
  if (library == Library::Other) finish = launcher.attr("_exporter")(nb::handle(model->given));
  if (library == Library::Torch && mode.writes) {
    const Torch& torch = *Torch::known();
    const bool may_be_traced = torch.may_intercept() && (mode.graph == nullptr || !mode.graph->trusts());
    if (may_be_traced || involves_gradients(torch, actuals)) finish = guard_gradients(launcher, arguments, kernel);
    note_writes(torch, actuals, kernel);  // Beforehand, since a kernel that fails may already have written.
  }

  nb::handle action = mode.action.is_valid() ? mode.action : specialisation.action();
  nb::object captured_action;
  if (mode.writes && placement.device().kind == DeviceId::Kind::EmulatedNpu) {
    captured_action = launcher.attr("_npu").attr("action_for")(action);
    action = captured_action;
  }
  if (action.is_none()) {
    run_kernel(kernel, slots, {PythonHost(launcher), placement});
  } else if (!run_action(action, specialisation, slots, launcher)) {
    return nb::none();
  }
  if (mode.graph != nullptr) {
    mode.graph->add_launch(specialisation, arguments, std::span(objects).subspan(kernel.first_result()));
  }
  for (std::size_t slot = kernel.first_result(); finish.is_valid() && slot < slots.size(); ++slot) {
    objects[slot] = finish(objects[slot]);
  }
  return specialisation.returned(objects);
}

}  // namespace tw::bindings
