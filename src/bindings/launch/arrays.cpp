#include "bindings/launch/arrays.h"

#include <algorithm>
#include <array>
#include <optional>
#include <string_view>

#include "bindings/launch/torch.h"
#include "runtime/strides.h"

namespace tw::bindings {
namespace {

struct Spelling {
  DType dtype;
  dlpack::DataType dlpack;
  char numpy_kind = 0;
  std::string_view numpy_scalar;  ///< The scalar class of a dtype that NumPy itself lacks.
};

constexpr auto kSpellings = std::to_array<Spelling>({
    {DType::F32, {dlpack::kFloat, 32, 1}, 'f'},
    {DType::BF16, {dlpack::kBfloat, 16, 1}, 0, "ml_dtypes.bfloat16"},
    {DType::I32, {dlpack::kInt, 32, 1}, 'i'},
    {DType::F16, {dlpack::kFloat, 16, 1}, 'f'},
    {DType::I64, {dlpack::kInt, 64, 1}, 'i'},
    {DType::I8, {dlpack::kInt, 8, 1}, 'i'},
    {DType::U8, {dlpack::kUnsigned, 8, 1}, 'u'},
    {DType::Bool, {dlpack::kBool, 8, 1}, 'b'},
    {DType::F64, {dlpack::kFloat, 64, 1}, 'f'},
    {DType::I16, {dlpack::kInt, 16, 1}, 'i'},
    {DType::U16, {dlpack::kUnsigned, 16, 1}, 'u'},
    {DType::U32, {dlpack::kUnsigned, 32, 1}, 'u'},
    {DType::U64, {dlpack::kUnsigned, 64, 1}, 'u'},
    {DType::F8E4M3, {dlpack::kFloat8E4M3, 8, 1}, 0, "ml_dtypes.float8_e4m3fn"},
    {DType::F8E5M2, {dlpack::kFloat8E5M2, 8, 1}, 0, "ml_dtypes.float8_e5m2"},
    {DType::F8E8M0, {dlpack::kFloat8E8M0, 8, 1}, 0, "ml_dtypes.float8_e8m0fnu"},
});

template <class Predicate>
std::optional<DType> find_dtype(const Predicate& matches) {
  const auto found = std::ranges::find_if(kSpellings, matches);
  return found == kSpellings.end() ? std::nullopt : std::optional(found->dtype);
}

std::optional<DeviceId> device_of(const dlpack::Tensor& tensor) {
  if (tensor.device_type == dlpack::kCpu || tensor.device_type == dlpack::kPinnedCpu) return DeviceId{};
  if (tensor.device_type == dlpack::kCuda) return DeviceId{DeviceId::Kind::Cuda, tensor.device_id};
  if (tensor.device_type != dlpack::kExtension || Torch::known() == nullptr) return std::nullopt;
  const std::optional<DeviceId::Kind> kind = Torch::known()->plug_in_kind();
  return kind ? std::optional(DeviceId{*kind, std::max(tensor.device_id, 0)}) : std::nullopt;
}

bool read_dlpack(const dlpack::Tensor& tensor, Array& array, tl::Argument& argument) {
  const std::optional<DeviceId> device = device_of(tensor);
  if (!device || tensor.rank > tl::kMaxRank) return false;
  const bool fp4_pairs = tensor.dtype == dlpack::DataType{dlpack::kFloat4E2M1, 4, 2};
  const std::optional<DType> dtype =
      fp4_pairs ? DType::U8 : find_dtype([&](const Spelling& spelling) { return spelling.dlpack == tensor.dtype; });
  if (!dtype) return false;
  array.type = {.dtype = *dtype, .fp4_pairs = fp4_pairs, .rank = tensor.rank, .device = *device};
  // For so few dims, a call to memmove costs more than the loop.
  for (int dim = 0; dim < tensor.rank; ++dim) {
    argument.shape[dim] = tensor.shape[dim];
    if (tensor.strides != nullptr) argument.strides[dim] = tensor.strides[dim];
  }
  if (tensor.strides == nullptr) set_row_major_strides(argument, tensor.rank);
  if (tensor.data == nullptr) {
    argument.data = nullptr;
    return is_empty(argument, tensor.rank);
  }
  argument.data = static_cast<char*>(tensor.data) + tensor.byte_offset;
  return true;
}

bool read_any_capsule(PyObject* capsule, Array& array, tl::Argument& argument) {
  array.library = Library::Other;
  if (PyCapsule_IsValid(capsule, "dltensor") != 0) {
    array.read_only = true;  // This form cannot say that writing is allowed.
    return read_dlpack(*static_cast<const dlpack::Tensor*>(PyCapsule_GetPointer(capsule, "dltensor")), array, argument);
  }
  if (PyCapsule_IsValid(capsule, "dltensor_versioned") == 0) return false;
  const auto& managed = *static_cast<const dlpack::ManagedTensor*>(PyCapsule_GetPointer(capsule, "dltensor_versioned"));
  if (managed.version.major != dlpack::kMajorVersion) return false;
  array.read_only = (managed.flags & (dlpack::kReadOnly | dlpack::kCopied)) != 0;
  return read_dlpack(managed.tensor, array, argument);
}

/// A tensor that only pretends to have elements comes with a null pointer, to which a view adds its offset.
bool is_offset_from_null(const Torch& torch, PyObject* tensor, const Array& array, const tl::Argument& argument) {
  constexpr std::int64_t kLargestOffset = std::int64_t{1}
                                          << 40;  // Real addresses are mostly higher, and skip the call.
  const auto address = reinterpret_cast<std::intptr_t>(argument.data);
  return address < kLargestOffset && !is_empty(argument, array.type.rank) &&
         address == torch.storage_offset(tensor) * info(array.type.dtype).bytes;
}

bool read_torch_memory(const Torch& torch, PyObject* tensor, Array& array, tl::Argument& argument) {
  dlpack::Tensor view{};
  if (torch.exchange() == nullptr) array.capsule = torch.export_tensor(tensor, view);
  const bool is_exported =
      torch.exchange() != nullptr ? torch.exchange()->view(tensor, &view) == 0 : array.capsule.is_valid();
  if (!is_exported || !read_dlpack(view, array, argument)) {
    PyErr_Clear();
    return false;
  }
  array.library = Library::Torch;
  array.read_only = false;
  return true;
}

bool read_torch(const Torch& torch, PyObject* tensor, Array& array, tl::Argument& argument) {
  return read_torch_memory(torch, tensor, array, argument) && !torch.is_negative_view(tensor) &&
         !is_offset_from_null(torch, tensor, array, argument) &&
         (array.type.device.kind != DeviceId::Kind::Npu || Torch::has_plain_npu_format(tensor));
}

/// What `__array_struct__` holds. Unlike the buffer protocol, it covers every dtype.
struct NumPyInterface {
  static constexpr int kNativeOrder = 0x200;
  static constexpr int kWriteable = 0x400;
  int two;
  int rank;
  char kind;
  int element_bytes;
  int flags;
  Py_intptr_t* shape;
  Py_intptr_t* strides;  ///< In bytes.
  void* data;
};

std::optional<DType> numpy_dtype(PyObject* object, const NumPyInterface& interface) {
  const auto built_in = find_dtype([&](const Spelling& spelling) {
    return spelling.numpy_kind == interface.kind && spelling.dlpack.bits == interface.element_bytes * 8;
  });
  if (built_in) return built_in;
  static PyObject* const dtype_name = interned("dtype");
  static PyObject* const type_name = interned("type");
  const nb::object scalar = nb::getattr(nb::getattr(object, dtype_name), type_name);
  const std::string_view name = reinterpret_cast<PyTypeObject*>(scalar.ptr())->tp_name;
  return find_dtype([&](const Spelling& spelling) { return spelling.numpy_scalar == name; });
}

bool read_numpy(PyObject* object, Array& array, tl::Argument& argument) {
  static PyObject* const struct_name = interned("__array_struct__");
  const nb::object capsule = nb::getattr(object, struct_name);
  const auto& interface = *static_cast<const NumPyInterface*>(PyCapsule_GetPointer(capsule.ptr(), nullptr));
  const std::optional<DType> dtype = numpy_dtype(object, interface);
  if (!dtype || interface.rank > tl::kMaxRank || (interface.flags & NumPyInterface::kNativeOrder) == 0) return false;
  for (int dim = 0; dim < interface.rank; ++dim) {
    if (interface.shape[dim] > 1 && interface.strides[dim] % interface.element_bytes != 0) return false;
    argument.shape[dim] = interface.shape[dim];
    argument.strides[dim] = interface.strides[dim] / interface.element_bytes;
  }
  argument.data = interface.data;
  array.type = {.dtype = *dtype, .rank = interface.rank};
  array.library = Library::NumPy;
  array.read_only = (interface.flags & NumPyInterface::kWriteable) == 0;
  return true;
}

bool is_plain_numpy(PyObject* object) {
  static PyTypeObject* ndarray = nullptr;
  if (ndarray == nullptr && std::string_view(Py_TYPE(object)->tp_name) == "numpy.ndarray") ndarray = Py_TYPE(object);
  return Py_TYPE(object) == ndarray;
}

}  // namespace

bool read_array(PyObject* object, Array& array, tl::Argument& argument) {
  const Torch* torch = Torch::known();
  if (torch != nullptr && torch->is_plain_tensor(object)) return read_torch(*torch, object, array, argument);
  return is_plain_numpy(object) && read_numpy(object, array, argument);
}

bool reread_array(PyObject* object, Library library, Array& array, tl::Argument& argument) {
  return library == Library::Torch ? read_torch_memory(*Torch::known(), object, array, argument)
                                   : read_numpy(object, array, argument);
}

bool read_capsule(PyObject* capsule, Array& array, tl::Argument& argument) {
  // Only for PyTorch is it known which stream a device's tensor is ordered on.
  return read_any_capsule(capsule, array, argument) && array.type.device == DeviceId{};
}

dlpack::DataType to_dlpack(DType dtype) {
  const auto found = std::ranges::find(kSpellings, dtype, &Spelling::dtype);
  return found == kSpellings.end() ? dlpack::DataType{dlpack::kUnsigned, 8, 1} : found->dlpack;
}

}  // namespace tw::bindings
