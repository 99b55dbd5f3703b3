#include "bindings/launch/arguments.h"

#include "bindings/launch/torch.h"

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

/// Arrays, what stands for one in a trace, and NumPy's scalars, which offer their memory too.
bool needs_adapter(PyObject* value) {
  static PyObject* const dlpack = interned("__dlpack__");
  static PyObject* const array = interned("__array__");
  static PyObject* const torch_function = interned("__torch_function__");
  if (value == Py_None || PyBool_Check(value) || PyLong_CheckExact(value) || PyBytes_CheckExact(value)) return false;
  return PyObject_CheckBuffer(value) != 0 || class_defines(value, dlpack) || class_defines(value, array) ||
         class_defines(value, torch_function);
}

bool read_scalar(PyObject* value, bool is_integer, Actual& actual, tl::Argument& slot) {
  if (is_integer) {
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
  for (std::size_t index = call.positional; index < actuals_.size(); ++index) {
    PyObject*& given = actuals_[index].given;
    if (given == nullptr) given = signature.parameters[index].default_value.ptr();
    if (given == nullptr) return false;
  }
  return true;
}

void Arguments::read(nb::handle launcher, const Signature& signature) {
  constexpr std::size_t kUsualResults = 4;
  slots_.reserve(actuals_.size() + kUsualResults);
  for (std::size_t index = 0; index < actuals_.size(); ++index) {
    Actual& actual = actuals_[index];
    const bool is_integer = signature.parameters[index].is_integer;
    tl::Argument& slot = slots_.emplace_back();
    if (!read_plain(actual.given, is_integer, actual, slot)) read_adapted(launcher, index, is_integer, slot);
    if (actual.kind == ArgumentKind::Constant) {
      slots_.pop_back();
    } else {
      actual.slot = static_cast<int>(slots_.size() - 1);
    }
  }
}

bool Arguments::read_plain(PyObject* value, bool is_integer, Actual& actual, tl::Argument& slot) {
  if (read_scalar(value, is_integer, actual, slot)) return true;
  if (is_integer) return false;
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

void Arguments::read_adapted(nb::handle launcher, std::size_t index, bool is_integer, tl::Argument& slot) {
  Actual& actual = actuals_[index];
  Torch::find();
  actual.adapted = launcher.attr("_adapt")(index, nb::handle(actual.given));
  // The result is an immutable tuple, so what is borrowed from it stays alive.
  const auto field = [&](const char* name) { return nb::getattr(actual.adapted, name).ptr(); };
  PyObject* value = field("value");
  if (field("is_array") == Py_False) {
    if (read_scalar(value, is_integer, actual, slot)) return;
    actual.kind = ArgumentKind::Constant;
    actual.key = value;
    return;
  }
  if (!read_array(value, actual.array, slot) && !read_capsule(value, actual.array, slot)) {
    launcher.attr("_refuse_array")(index, nb::handle(actual.given));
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
