// The tuples, lists and dicts that a launch looks inside for tensors.
#pragma once

#include <cstddef>

#include "bindings/launch/python.h"

namespace tw::bindings {

constexpr int kDeepestContainer = 64;

/// It costs one load, so that a plain call can ask it of each argument.
inline bool may_be_container(PyObject* value) {
  constexpr unsigned long kFlags = Py_TPFLAGS_TUPLE_SUBCLASS | Py_TPFLAGS_LIST_SUBCLASS | Py_TPFLAGS_DICT_SUBCLASS;
  return (Py_TYPE(value)->tp_flags & kFlags) != 0;
}

/// Whether it is a tuple, a named tuple, a list, a dict or an OrderedDict, with an array somewhere inside. Without one,
/// it is a constant.
bool holds_array(PyObject* value);

/// Calls `visit(key, item)` for each item of such a container, until that returns false. A sequence's keys are null.
template <class Visit>
void for_each_item(PyObject* container, const Visit& visit) {
  // A visit can run Python, which can change the container. So each item is held, and the size is read again.
  if (PyDict_CheckExact(container)) {
    PyObject* key = nullptr;
    PyObject* item = nullptr;
    for (Py_ssize_t position = 0; PyDict_Next(container, &position, &key, &item) != 0;) {
      if (!visit(nb::borrow(key), nb::borrow(item))) return;
    }
  } else if (PyDict_Check(container)) {
    for (const nb::handle entry : take_result(PyMapping_Items(container))) {
      if (!visit(nb::object(entry[0]), nb::object(entry[1]))) return;
    }
  } else {
    for (Py_ssize_t index = 0; index < Py_SIZE(container); ++index) {
      if (!visit(nb::object(), nb::borrow(PySequence_Fast_GET_ITEM(container, index)))) return;
    }
  }
}

}  // namespace tw::bindings
