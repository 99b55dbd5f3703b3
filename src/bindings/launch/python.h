#pragma once

#include <nanobind/nanobind.h>

#include <string>

namespace tw::bindings {

namespace nb = nanobind;

/// Takes the result of a C API call that returns a new reference, or null after setting an exception.
inline nb::object take_result(PyObject* result) {
  if (result == nullptr) nb::raise_python_error();
  return nb::steal(result);
}

/// Text that need not be UTF-8.
inline nb::str lenient_text(const std::string& text) {
  return nb::borrow<nb::str>(take_result(PyUnicode_DecodeUTF8(text.data(), std::ssize(text), "backslashreplace")));
}

/// A name to look up often. Like every Python object that we keep in a static, it is never freed.
inline PyObject* interned(const char* name) { return take_result(PyUnicode_InternFromString(name)).release().ptr(); }

/// Whether the object's class defines this attribute. Unlike `hasattr`, it runs no Python.
inline bool class_defines(PyObject* object, PyObject* name) { return _PyType_Lookup(Py_TYPE(object), name) != nullptr; }

}  // namespace tw::bindings
