#include "bindings/launch/results.h"

#include <sys/mman.h>

#include <algorithm>
#include <array>
#include <cstdlib>

#include "bindings/launch/host.h"
#include "bindings/launch/torch.h"
#include "support/text.h"

namespace tw::bindings {
namespace {

/// The start of a result's allocation. Its elements follow.
struct ResultHeader {
  dlpack::ManagedTensor managed;
  tl::Argument layout;
};

[[noreturn]] void refuse_size(std::int64_t bytes) {
  throw Error(ErrorKind::Memory, cat("there is no memory for a result of ", bytes, " bytes"));
}

char* align_up(char* address, std::uintptr_t alignment) {
  return address + (-reinterpret_cast<std::uintptr_t>(address) & (alignment - 1));
}

/// PyTorch adopts our memory in a third of the time that `torch.empty` takes.
nb::object allocate_for_torch(const dlpack::ExchangeApi& api, const ArgumentInfo& info, tl::Argument& result,
                              std::int64_t bytes) {
  constexpr std::uintptr_t kAlignment = 64;
  auto* header = static_cast<ResultHeader*>(std::malloc(sizeof(ResultHeader) + kAlignment + bytes));
  if (header == nullptr) refuse_size(bytes);
  char* data = align_up(reinterpret_cast<char*>(header + 1), kAlignment);
  advise_huge_pages(data, bytes);
  result.data = data;
  header->layout = result;
  // PyTorch's strides for an empty tensor count its empty dims as 1.
  for (int dim = info.rank - 1; bytes == 0 && dim > 0; --dim) {
    header->layout.strides[dim - 1] = header->layout.strides[dim] * std::max<std::int64_t>(result.shape[dim], 1);
  }
  header->managed = {.version = {dlpack::kMajorVersion, 0},
                     .deleter = [](dlpack::ManagedTensor* managed) { std::free(managed); },
                     .tensor = {.data = data,
                                .device_type = dlpack::kCpu,
                                .rank = info.rank,
                                .dtype = to_dlpack(info.dtype),
                                .shape = header->layout.shape,
                                .strides = header->layout.strides}};
  void* tensor = nullptr;
  if (api.import_managed(&header->managed, &tensor) != 0) nb::raise_python_error();
  return nb::steal(static_cast<PyObject*>(tensor));
}

/// A function from a shape to an unfilled array.
PyObject* result_allocator(nb::handle launcher, bool for_torch, DType dtype) {
  static std::array<std::array<PyObject*, 2>, 256> allocators{};
  PyObject*& allocator = allocators[static_cast<std::size_t>(dtype)][static_cast<std::size_t>(for_torch)];
  if (allocator == nullptr) allocator = launcher.attr("_allocator")(for_torch, dtype).release().ptr();
  return allocator;
}

}  // namespace

void advise_huge_pages([[maybe_unused]] char* data, [[maybe_unused]] std::int64_t bytes) {
#ifdef MADV_HUGEPAGE
  constexpr std::int64_t kHugePage = 2 << 20;
  if (bytes < 2 * kHugePage) return;
  char* first = align_up(data, kHugePage);
  madvise(first, (data + bytes - first) & -kHugePage, MADV_HUGEPAGE);
#endif
}

nb::object allocate_result(nb::handle launcher, Library library, DeviceId device, const ArgumentInfo& info,
                           tl::Argument& result) {
  const std::int64_t bytes = result_bytes(result, info);
  const bool for_torch = library == Library::Torch;
  const bool is_on_cpu = device == DeviceId{};
  if (for_torch && is_on_cpu && Torch::known()->exchange() != nullptr) {
    return allocate_for_torch(*Torch::known()->exchange(), info, result, bytes);
  }
  const nb::object shape = take_result(PyTuple_New(info.rank));
  for (int dim = 0; dim < info.rank; ++dim)
    PyTuple_SET_ITEM(shape.ptr(), dim, nb::int_(result.shape[dim]).release().ptr());
  nb::object allocated =
      !is_on_cpu ? device_module(launcher, device).attr("empty")(device.index, info.dtype, shape)
                 : nb::steal(PyObject_CallOneArg(result_allocator(launcher, for_torch, info.dtype), shape.ptr()));
  if (!allocated.is_valid()) {
    if (!for_torch || PyErr_ExceptionMatches(PyExc_RuntimeError) == 0) nb::raise_python_error();
    PyErr_Clear();
    refuse_size(bytes);
  }
  Array array;
  if (!read_array(allocated.ptr(), array, result)) {
    throw Error(ErrorKind::Unsupported, "a result cannot be allocated while PyTorch makes tensors that have no memory");
  }
  return allocated;
}

}  // namespace tw::bindings
