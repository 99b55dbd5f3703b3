#include "bindings/launch/autograd.h"

#include <algorithm>

#include "bindings/launch/graph.h"

namespace tw::bindings {
namespace {

/// A tuple with an item for each of the actuals that are chosen.
template <class Choose, class Make>
nb::tuple tuple_of(std::span<const Actual> actuals, const Choose& is_chosen, const Make& make) {
  const nb::object made = take_result(PyTuple_New(std::ranges::count_if(actuals, is_chosen)));
  Py_ssize_t next = 0;
  for (const Actual& actual : actuals) {
    if (is_chosen(actual)) PyTuple_SET_ITEM(made.ptr(), next++, nb::object(make(actual)).release().ptr());
  }
  return nb::borrow<nb::tuple>(made);
}

template <class Choose>
nb::tuple slots_where(std::span<const Actual> actuals, const Choose& is_chosen) {
  return tuple_of(actuals, is_chosen, [](const Actual& actual) { return nb::int_(actual.slot); });
}

bool has_slot(const Actual& actual) { return actual.slot >= 0; }

nb::object value_of(const Actual& actual) {
  if (actual.kind == ArgumentKind::Integer) return nb::int_(actual.integer);
  if (actual.kind == ArgumentKind::Float) return nb::float_(actual.real);
  if (actual.torch_tensor != nullptr) return nb::borrow(actual.torch_tensor);
  return nb::borrow(actual.array.library == Library::NumPy ? actual.plain : actual.given);
}

struct Aliases {
  nb::tuple same_as;      ///< As in `Layout`. Empty if there are none.
  nb::tuple overlapping;  ///< The slots that overlap in any other way.
};

Aliases aliases_of(const Kernel& kernel, std::span<const Actual> actuals, std::span<tl::Argument> slots) {
  Aliases found;
  if (std::ranges::none_of(kernel.infos().first(kernel.first_result()), &ArgumentInfo::written)) return found;
  const std::vector<Layout> layouts = kernel.layouts(slots);
  if (std::ranges::any_of(layouts, [](const Layout& layout) { return layout.same_as >= 0; })) {
    found.same_as =
        tuple_of(actuals, has_slot, [&](const Actual& actual) { return nb::int_(layouts[actual.slot].same_as); });
  }
  found.overlapping = slots_where(
      actuals, [&](const Actual& actual) { return has_slot(actual) && layouts[actual.slot].alias_class != 0; });
  return found;
}

/// A transform's wrapper has no memory, so the launch has read an example in its place.
bool may_be_wrapper(const Actual& actual) {
  return actual.torch_tensor != nullptr && actual.torch_tensor != actual.plain;
}

}  // namespace

nb::tuple values_of(const Arguments& arguments) { return tuple_of(arguments.actuals(), has_slot, value_of); }

nb::object differentiate(const Torch& torch, nb::handle launcher, const Specialisation& specialisation,
                         const Arguments& arguments, std::span<tl::Argument> slots, const LaunchMode& mode) {
  static PyObject* const method = interned("_differentiate");
  const std::span<const Actual> actuals = arguments.actuals();
  const bool is_captured = mode.graph != nullptr;
  const bool may_be_intercepted =
      torch.forward_grad_enabled() || (torch.may_intercept() && (!is_captured || !mode.graph->trusts() ||
                                                                 std::ranges::any_of(actuals, may_be_wrapper)));
  const bool is_recorded = !is_captured && torch.grad_enabled();  // A capture refuses what requires grad.
  const auto is_wanted = [&](const Actual& actual) {
    return is_recorded && actual.torch_tensor != nullptr && torch.requires_grad(actual.torch_tensor);
  };
  if (!may_be_intercepted && std::ranges::none_of(actuals, is_wanted)) return nb::none();

  const Kernel& kernel = *specialisation.kernel();
  const auto is_foreign = [&](const Actual& actual) {
    return actual.kind == ArgumentKind::Tensor &&
           (actual.torch_tensor == nullptr || actual.array.type.dtype != kernel.infos()[actual.slot].dtype);
  };
  const Aliases aliases = aliases_of(kernel, actuals, slots);
  const bool is_replaceable = !is_captured && !mode.action.is_valid();
  const nb::tuple form = nb::make_tuple(slots_where(actuals, is_wanted), aliases.same_as, aliases.overlapping,
                                        slots_where(actuals, is_foreign), is_replaceable);
  return launcher.attr(method)(specialisation.notes(), values_of(arguments), form, may_be_intercepted);
}

void note_writes(const Torch& torch, std::span<const Actual> actuals, const Kernel& kernel) {
  const auto changes = [&](const Actual& actual) {
    return actual.torch_tensor != nullptr && kernel.infos()[actual.slot].written;
  };
  if (std::ranges::any_of(actuals, changes)) torch.increment_versions(tuple_of(actuals, changes, value_of));
}

}  // namespace tw::bindings
