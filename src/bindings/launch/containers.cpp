#include "bindings/launch/containers.h"

#include <string_view>

#include "bindings/launch/frozen.h"

namespace tw::bindings {
namespace {

/// The recording rebuilds a container from its class and its items, so it may be no more than those.
bool is_container(PyObject* value) {
  if (PyTuple_CheckExact(value) || PyList_CheckExact(value) || PyDict_CheckExact(value) || PyODict_CheckExact(value))
    return true;
  static PyObject* const fields = interned("_fields");
  static PyObject* const dict = interned("__dict__");
  if (!PyTuple_Check(value) || !class_defines(value, fields)) return false;
  const nb::object attributes = find_attribute(value, dict);
  return !attributes.is_valid() || nb::len(attributes) == 0;
}

/// A NumPy scalar counts as a number, although those of NumPy 2.6 can be exported.
bool is_array(PyObject* value) {
  static PyObject* const dlpack = interned("__dlpack__");
  if (PyLong_CheckExact(value) || !class_defines(value, dlpack)) return false;
  for (const PyTypeObject* type = Py_TYPE(value); type != nullptr; type = type->tp_base) {
    if (std::string_view(type->tp_name) == "numpy.generic") return false;
  }
  return true;
}

/// The containers that the search is inside, innermost first.
struct Enclosing {
  PyObject* container;
  const Enclosing* outer;
  int depth;
};

bool holds_array(PyObject* value, const Enclosing* outer) {
  if (!is_container(value)) return false;
  for (const Enclosing* each = outer; each != nullptr; each = each->outer) {
    if (each->container == value) return false;
  }
  const Enclosing here{value, outer, outer != nullptr ? outer->depth + 1 : 1};
  bool found = false;
  for_each_item(value, [&](const nb::object& /*key*/, const nb::object& item) {
    found = may_be_container(item.ptr()) ? here.depth < kDeepestContainer && holds_array(item.ptr(), &here)
                                         : is_array(item.ptr());
    return !found;
  });
  return found;
}

}  // namespace

bool holds_array(PyObject* value) { return may_be_container(value) && holds_array(value, nullptr); }

}  // namespace tw::bindings
