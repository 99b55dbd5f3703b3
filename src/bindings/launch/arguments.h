// From a Python call to a description of each argument, and of each item of the containers that hold tensors.
#pragma once

#include <array>
#include <cstdint>
#include <memory_resource>
#include <optional>
#include <span>
#include <vector>

#include "bindings/launch/arrays.h"

namespace tw::bindings {

/// What an annotation says that a launch must know before it has a recording: which integers are read at run time.
struct Annotation {
  bool is_integer = false;
  bool is_uniform = false;  ///< The one of `items` holds for all of a container's.
  std::vector<Annotation> items;

  /// Null if it says nothing of that item.
  [[nodiscard]] const Annotation* item(std::size_t position) const {
    if (is_uniform) position = 0;
    return position < items.size() ? &items[position] : nullptr;
  }
};

/// A kernel's parameters. Those that can only be positional come first, and keyword-only ones last.
struct Signature {
  struct Parameter {
    nb::object name;
    nb::object default_value;  ///< Null if there is none.
    nb::object described;      ///< The front end's `Parameter`, which the launcher's methods are given.
    Annotation annotation;
  };
  std::vector<Parameter> parameters;
  std::size_t positional_only = 0;
  std::size_t positional = 0;
};

/// The arguments of a vectorcall.
struct PythonCall {
  PyObject* const* values;
  std::size_t positional;
  PyObject* keywords;  ///< A tuple of names, or null.

  /// Calls a method of the launcher with these arguments.
  [[nodiscard]] nb::object forward(nb::handle launcher, const char* method) const;
};

enum class ArgumentKind : std::uint8_t {
  Tensor,
  Integer,
  Float,
  Constant,
  Container,  ///< It holds an array. Its items follow it, each with all that it holds in turn.
  Key,        ///< It comes before each item of a dict.
};

struct Actual {
  ArgumentKind kind = ArgumentKind::Constant;
  bool is_integer = false;  ///< Annotated as a run-time integer.
  int position = 0;         ///< Among the parameters, or among the items of its container.
  PyObject* given = nullptr;
  /// What a recording may depend on: a constant, a float, a container's class, or what `from_torch` said of a tensor.
  PyObject* key = Py_None;
  int slot = -1;             ///< Its position among the program's parameters, if it is a tensor or a number.
  int container = -1;        ///< The argument that holds it, if any.
  std::int64_t integer = 0;  ///< Or a container's length.
  double real = 0;
  std::optional<std::size_t> input;  ///< The operand of a capture that this number stands for.

  Array array;
  PyObject* plain = nullptr;  ///< What `array` was read from.
  PyObject* torch_tensor = nullptr;
  PyObject* obstacle = Py_None;  ///< Why the tensor cannot be written, if its adapter knows.
  nb::object adapted;            ///< Keeps the objects above alive.
};

/// Lives on the stack. It allocates only for kernels with dozens of parameters.
class Arguments {
 public:
  Arguments() = default;  // NOLINT(*-member-init)

  /// False if the call does not fit the signature, which must outlive this.
  bool bind(const Signature& signature, const PythonCall& call);
  /// Describes what was bound. Anything but a plain array, number or constant goes to the launcher's `_adapt`.
  void read(nb::handle launcher);

  /// The front end's `Parameter` for one of `actuals`. An item's is named by its path, such as `weights['a'][0]`.
  [[nodiscard]] nb::object parameter(std::size_t index) const;

  [[nodiscard]] std::span<const Actual> actuals() const { return actuals_; }
  [[nodiscard]] std::span<Actual> actuals() { return actuals_; }
  [[nodiscard]] std::span<const tl::Argument> slots() const { return slots_; }
  /// Adds room for results.
  std::span<tl::Argument> extend_slots(std::size_t count);
  [[nodiscard]] std::pmr::memory_resource* memory() { return &memory_; }

 private:
  void flatten();
  void append(PyObject* value, const Annotation* annotation, int container, int position);
  static bool read_plain(PyObject* value, Actual& actual, tl::Argument& slot);
  void read_adapted(nb::handle launcher, std::size_t index, tl::Argument& slot);

  std::array<std::byte, 8192> buffer_;
  std::pmr::monotonic_buffer_resource memory_{buffer_.data(), buffer_.size()};
  const Signature* signature_ = nullptr;
  std::pmr::vector<nb::object> items_{&memory_};  ///< Another thread may take them out of their containers.
  std::pmr::vector<Actual> actuals_{&memory_};
  std::pmr::vector<tl::Argument> slots_{&memory_};
};

}  // namespace tw::bindings
