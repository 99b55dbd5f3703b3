#include "bindings/errors.h"

#include "bindings/bindings.h"
#include "bindings/gil.h"

namespace nb = nanobind;

namespace tw::bindings {
namespace {

const char* class_name(ErrorKind kind) {
  switch (kind) {
    case ErrorKind::Type: return "KernelTypeError";
    case ErrorKind::Value: return "KernelValueError";
    case ErrorKind::Shape: return "ShapeError";
    case ErrorKind::Index: return "KernelIndexError";
    case ErrorKind::ZeroDivision: return "KernelZeroDivisionError";
    case ErrorKind::Check: return "CheckError";
    case ErrorKind::Unsupported: return "UnsupportedError";
    case ErrorKind::Memory: return "KernelMemoryError";
    case ErrorKind::Toolchain: return "ToolchainError";
    case ErrorKind::Simulation: return "SimulationError";
    case ErrorKind::Internal: break;
  }
  return "InternalError";
}

/// Paths and compilers' output need not be UTF-8.
nb::object decode(const std::string& text) {
  PyObject* decoded = PyUnicode_DecodeUTF8(text.data(), static_cast<Py_ssize_t>(text.size()), "backslashreplace");
  if (decoded == nullptr) nb::raise_python_error();
  return nb::steal(decoded);
}

}  // namespace

void set_python_error(const Error& error) {
  try {
    const nb::object type = nb::module_::import_("tilewright._errors").attr(class_name(error.kind()));
    const nb::object message = decode(error.message());
    const Location& where = error.where();
    const nb::object raised =
        where ? type(message, decode(where->file), where->line, decode(where->text), decode(where->label))
              : type(message);
    PyErr_SetObject(type.ptr(), raised.ptr());
  } catch (nb::python_error& failure) {
    failure.restore();
  }
}

void bind_errors(nb::module_& /*module*/) {
  nb::register_exception_translator([](const std::exception_ptr& thrown, void* /*payload*/) {
    try {
      std::rethrow_exception(thrown);
    } catch (const Error& error) {
      set_python_error(error);
    }
  });
  end_daemon_threads_at_exit();  // Later translators are tried first.
}

}  // namespace tw::bindings
