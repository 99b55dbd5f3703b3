#include "bindings/launch/cuda.h"

#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include "bindings/compiler/call.h"
#include "bindings/gil.h"
#include "driver/cuda/cubin.h"
#include "driver/cuda/device.h"
#include "driver/toolkit/program_json.h"
#include "support/text.h"

namespace tw::bindings {

cuda::Site site_of(const Kernel& kernel, std::span<const Actual> actuals) {
  const Actual* first = nullptr;
  for (const Actual& actual : actuals) {
    if (actual.kind != ArgumentKind::Tensor) continue;
    if (first == nullptr) first = &actual;
    if (actual.array.type.device == first->array.type.device) continue;
    const Program& program = kernel.program();
    throw Error(ErrorKind::Value,
                cat(kernel.argument_name(actual.slot), " is on ", device_name(actual.array.type.device), ", but '",
                    program[program.parameters[first->slot].tensor].name, "' is on ",
                    device_name(first->array.type.device), ". Move them to one device"));
  }
  cuda::Site site{.device = first != nullptr ? first->array.type.device : -1};
  for (const Actual& actual : site.device < 0 ? std::span<const Actual>() : actuals) {
    if (actual.slot >= 0) site.is_number.push_back(actual.kind != ArgumentKind::Tensor);
  }
  return site;
}

cuda::Host python_host(nb::handle launcher) {
  const auto current_stream = [launcher](int device) {
    const AcquiredGil locked;
    return reinterpret_cast<void*>(nb::cast<std::uintptr_t>(launcher.attr("_cuda").attr("current_stream")(device)));
  };
  const auto allocate = [launcher](int device, std::int64_t bytes) {
    const AcquiredGil locked;
    nb::object tensor = launcher.attr("_cuda").attr("empty")(device, DType::U8, nb::make_tuple(bytes));
    void* data = reinterpret_cast<void*>(nb::cast<std::uintptr_t>(tensor.attr("data_ptr")()));
    return std::shared_ptr<void>(data, [owner = tensor.release()](void* /*data*/) {
      const AcquiredGil locked_again;
      owner.dec_ref();
    });
  };
  return {current_stream, allocate};
}

void require_cpu(const cuda::Site& site, std::string_view what) {
  if (site.device >= 0)
    throw Error(ErrorKind::Unsupported,
                cat(what, " needs tensors on the CPU, but these are on ", device_name(site.device)));
}

void bind_cuda(nb::module_& module) {
  using namespace nb::literals;
  module.def(
      "cuda_source", [](const Snapshot& graph) { return nb::str(lenient_text(cuda::emit(graph.program).text)); },
      "graph"_a);
  module.def(
      "compile_cubin",
      [](const std::string& source, const std::string& architecture) {
        std::string cubin;
        {
          const ReleasedGil unlocked;
          cubin = cuda::compile_cubin(cuda::nvrtc(architecture), source, architecture);
        }
        return nb::bytes(cubin.data(), cubin.size());
      },
      "source"_a, "architecture"_a);
  module.def(
      "nvrtc_name",
      [](const std::string& architecture, std::optional<int> driver_major) {
        return cuda::nvrtc(architecture, driver_major).identity;
      },
      "architecture"_a = "sm_80", "driver_major"_a = nb::none());
  module.def("search_for_nvrtc_in", cuda::search_for_nvrtc_in, "folders"_a);
  module.def("synchronise_gpus", cuda::Device::synchronise_all, nb::call_guard<ReleasedGil>());
  module.def("launch_cuda_through", cuda::launch_through, "library"_a,
             "For tests: a library with the driver's and NVRTC's functions.");
  module.def("put_host_tensors_on", put_host_tensors_on, "device"_a,
             "For tests: the GPU that PyTorch's CPU tensors pass for being on, or -1.");
}

}  // namespace tw::bindings
