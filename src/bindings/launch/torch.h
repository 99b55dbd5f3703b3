#pragma once

#include <cstdint>
#include <optional>
#include <utility>
#include <vector>

#include "bindings/launch/dlpack.h"
#include "bindings/launch/python.h"
#include "driver/device_id.h"

namespace tw::bindings {

/// PyTorch, reached through its Python objects and DLPack, so that one build works with every release.
class Torch {
 public:
  /// Null until the program has imported PyTorch. It throws if that is a release that is too old.
  static const Torch* find();
  /// What `find` last gave. It costs nothing.
  static const Torch* known() { return instance_; }

  /// Subclasses can change what a tensor means, so they do not count.
  [[nodiscard]] bool is_plain_tensor(PyObject* object) const {
    return Py_TYPE(object) == tensor_type_ || Py_TYPE(object) == parameter_type_;
  }
  /// Null in releases that lack it.
  [[nodiscard]] const dlpack::ExchangeApi* exchange() const { return exchange_; }
  /// For those releases: describes the tensor as `exchange` would, and gives what keeps that valid. On failure it gives
  /// null, with an exception set.
  [[nodiscard]] nb::object export_tensor(PyObject* tensor, dlpack::Tensor& view) const;

  /// What the device that a plug-in has added to PyTorch is, if kernels run there.
  [[nodiscard]] std::optional<DeviceId::Kind> plug_in_kind() const;
  /// Says whether the memory of "npu" tensors is really the host's.
  static void emulate_npu(bool emulates) { emulates_npu_ = emulates; }
  [[nodiscard]] static bool emulates_npu() { return emulates_npu_; }
  /// Whether the elements of an NPU's tensor lie as its strides say. In a private format, such as NZ, they do not.
  [[nodiscard]] static bool has_plain_npu_format(PyObject* tensor);

  [[nodiscard]] bool is_negative_view(PyObject* tensor) const;
  [[nodiscard]] std::int64_t storage_offset(PyObject* tensor) const;
  [[nodiscard]] bool requires_grad(PyObject* tensor) const;
  [[nodiscard]] bool grad_enabled() const;
  [[nodiscard]] bool forward_grad_enabled() const;
  /// False if this thread is certainly under no tracer, transform or dispatch mode.
  [[nodiscard]] bool may_intercept() const;
  /// Tells autograd that these tensors have changed.
  void increment_versions(nb::handle tensors) const;

 private:
  explicit Torch(nb::handle module);

  static inline const Torch* instance_ = nullptr;
  static inline bool emulates_npu_ = false;
  const dlpack::ExchangeApi* exchange_ = nullptr;
  PyTypeObject* tensor_type_;
  PyTypeObject* parameter_type_;
  PyObject* to_capsule_;
  PyObject* is_neg_;
  PyObject* storage_offset_;
  PyObject* requires_grad_;
  PyObject* grad_enabled_;
  PyObject* forward_globals_;
  PyObject* increment_version_;
  PyObject* uint8_;
  PyObject* plug_in_name_;
  mutable bool has_npu_ = false;                                     ///< A plug-in names its device once and for all.
  std::vector<std::pair<PyObject*, dlpack::DataType>> byte_floats_;  ///< PyTorch's dtypes, and DLPack's.
  std::optional<std::uint64_t> intercepting_keys_;                   ///< None if the dispatch keys cannot be read.
};

void bind_torch(nb::module_& module);

}  // namespace tw::bindings
