#include "bindings/launch/arguments.h"

#include "bindings/launch/containers.h"
#include "bindings/launch/torch.h"
#include "support/error.h"
#include "support/text.h"

namespace tw::bindings {
namespace {

std::size_t find_keyword(const Signature& signature, PyObject* name) {
  const std::size_t count = signature.parameters.size();
  // Names at call sites are interned, so identity nearly always decides.
  for (std::size_t index = signature.positional_only; index < count; ++index) {
    if (signature.parameters[index].name.ptr() == name) return index;
  }
  for (std::size_t index = signature.positional_only; index < count; ++index) {
    if (PyUnicode_Compare(signature.parameters[index].name.ptr(), name) == 0) return index;
  }
  return count;
}

/// Arrays, a tracer's proxies for them, and NumPy's scalars, which offer their memory too.
bool needs_adapter(PyObject* value) {
  static PyObject* const dlpack = interned("__dlpack__");
  static PyObject* const array = interned("__array__");
  static PyObject* const torch_function = interned("__torch_function__");
  if (value == Py_None || PyBool_Check(value) || PyLong_CheckExact(value) || PyBytes_CheckExact(value)) return false;
  return PyObject_CheckBuffer(value) != 0 || class_defines(value, dlpack) || class_defines(value, array) ||
         class_defines(value, torch_function);
}

bool read_scalar(PyObject* value, Actual& actual, tl::Argument& slot) {
  if (actual.is_integer) {
    if (!PyLong_Check(value)) return false;
    int overflow = 0;
    actual.integer = PyLong_AsLongLongAndOverflow(value, &overflow);
    actual.kind = ArgumentKind::Integer;
    slot.data = &actual.integer;
    return overflow == 0;
  }
  if (!PyFloat_CheckExact(value)) return false;
  actual.real = PyFloat_AS_DOUBLE(value);
  actual.kind = ArgumentKind::Float;
  actual.key = value;
  slot.data = &actual.real;
  return true;
}

}  // namespace

nb::object PythonCall::forward(nb::handle launcher, const char* method) const {
  return take_result(PyObject_Vectorcall(nb::getattr(launcher, method).ptr(), values, positional, keywords));
}

bool Arguments::bind(const Signature& signature, const PythonCall& call) {
  if (call.positional > signature.positional) return false;
  actuals_.resize(signature.parameters.size());
  for (std::size_t index = 0; index < call.positional; ++index) actuals_[index].given = call.values[index];
  const Py_ssize_t keyword_count = call.keywords == nullptr ? 0 : PyTuple_GET_SIZE(call.keywords);
  for (Py_ssize_t keyword = 0; keyword < keyword_count; ++keyword) {
    const std::size_t index = find_keyword(signature, PyTuple_GET_ITEM(call.keywords, keyword));
    if (index == actuals_.size() || actuals_[index].given != nullptr) return false;
    actuals_[index].given = call.values[call.positional + keyword];
  }
  signature_ = &signature;
  bool has_container = false;
  for (std::size_t index = 0; index < actuals_.size(); ++index) {
    Actual& actual = actuals_[index];
    const Signature::Parameter& parameter = signature.parameters[index];
    if (actual.given == nullptr) actual.given = parameter.default_value.ptr();
    if (actual.given == nullptr) return false;
    actual.is_integer = parameter.annotation.is_integer;
    actual.position = static_cast<int>(index);
    has_container = has_container || (may_be_container(actual.given) && holds_array(actual.given));
  }
  if (has_container) flatten();
  return true;
}

void Arguments::flatten() {
  std::pmr::vector<PyObject*> given(&memory_);
  given.reserve(actuals_.size());
  for (const Actual& actual : actuals_) given.push_back(actual.given);
  constexpr std::size_t kUsualItems = 12;
  actuals_.clear();
  actuals_.reserve(given.size() + kUsualItems);
  items_.reserve(kUsualItems);
  for (int index = 0; index < std::ssize(given); ++index)
    append(given[index], &signature_->parameters[index].annotation, -1, index);
}

void Arguments::append(PyObject* value, const Annotation* annotation, int container, int position) {
  const int index = static_cast<int>(actuals_.size());
  const bool is_integer = annotation != nullptr && annotation->is_integer;
  actuals_.push_back({.is_integer = is_integer, .position = position, .given = value, .container = container});
  if (is_integer || !holds_array(value)) return;
  int depth = 0;
  for (int outer = container; outer >= 0; outer = actuals_[outer].container) {
    if (actuals_[outer].given != value && ++depth < kDeepestContainer) continue;
    throw Error(ErrorKind::Value,
                cat("the argument '", nb::str(parameter(outer).attr("name")).c_str(),
                    "' holds tensors, but is inside itself or more than ", kDeepestContainer, " containers deep"));
  }
  actuals_[index].kind = ArgumentKind::Container;
  actuals_[index].key = reinterpret_cast<PyObject*>(Py_TYPE(value));
  int count = 0;
  for_each_item(value, [&](nb::object key, nb::object item) {
    if (key.is_valid()) {
      actuals_.push_back({.kind = ArgumentKind::Key, .given = key.ptr(), .key = key.ptr(), .container = index});
      items_.push_back(std::move(key));
    }
    append(items_.emplace_back(std::move(item)).ptr(), annotation != nullptr ? annotation->item(count) : nullptr, index,
           count);
    ++count;
    return true;
  });
  actuals_[index].integer = count;
}

nb::object Arguments::parameter(std::size_t index) const {
  const Actual& actual = actuals_[index];
  if (actual.container < 0) return signature_->parameters[actual.position].described;
  const Actual& previous = actuals_[index - 1];
  const nb::object key = previous.kind == ArgumentKind::Key ? nb::borrow(previous.key) : nb::int_(actual.position);
  return parameter(actual.container).attr("item")(nb::handle(actuals_[actual.container].key), key);
}

void Arguments::read(nb::handle launcher) {
  constexpr std::size_t kUsualResults = 4;
  slots_.reserve(actuals_.size() + kUsualResults);
  for (std::size_t index = 0; index < actuals_.size(); ++index) {
    Actual& actual = actuals_[index];
    if (actual.kind != ArgumentKind::Constant) continue;  // A container or a key.
    tl::Argument& slot = slots_.emplace_back();
    if (!read_plain(actual.given, actual, slot)) read_adapted(launcher, index, slot);
    if (actual.kind == ArgumentKind::Constant) {
      slots_.pop_back();
    } else {
      actual.slot = static_cast<int>(slots_.size() - 1);
    }
  }
}

bool Arguments::read_plain(PyObject* value, Actual& actual, tl::Argument& slot) {
  if (read_scalar(value, actual, slot)) return true;
  if (actual.is_integer) return false;
  if (read_array(value, actual.array, slot)) {
    actual.kind = ArgumentKind::Tensor;
    actual.plain = value;
    if (actual.array.library == Library::Torch) actual.torch_tensor = value;
    return true;
  }
  if (needs_adapter(value)) return false;
  actual.key = value;
  return true;
}

void Arguments::read_adapted(nb::handle launcher, std::size_t index, tl::Argument& slot) {
  Actual& actual = actuals_[index];
  Torch::find();
  actual.adapted = launcher.attr("_adapt")(parameter(index), nb::handle(actual.given));
  // The result is an immutable tuple, so what is borrowed from it stays alive.
  const auto field = [&](const char* name) { return nb::getattr(actual.adapted, name).ptr(); };
  PyObject* value = field("value");
  if (field("is_array") == Py_False) {
    if (read_scalar(value, actual, slot)) return;
    actual.kind = ArgumentKind::Constant;
    actual.key = value;
    return;
  }
  if (!read_array(value, actual.array, slot) && !read_capsule(value, actual.array, slot)) {
    launcher.attr("_refuse_array")(parameter(index), nb::handle(actual.given));
  }
  actual.kind = ArgumentKind::Tensor;
  actual.plain = value;
  actual.key = field("marks");
  actual.obstacle = field("obstacle");
  if (actual.array.library == Library::Torch) actual.torch_tensor = field("owner");
}

std::span<tl::Argument> Arguments::extend_slots(std::size_t count) {
  slots_.resize(count);
  return slots_;
}

}  // namespace tw::bindings
