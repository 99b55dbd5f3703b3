// Ascend executables, and their runs on the simulator.
#include <nanobind/stl/map.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/shared_ptr.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>

#include "bindings/compiler/call.h"
#include "bindings/gil.h"
#include "driver/arguments/examples.h"
#include "driver/ascend/bisheng.h"
#include "driver/ascend/executable.h"
#include "driver/toolchain/tilelib.h"
#include "simulator/simulator.h"

namespace tw::bindings {
namespace {

Estimate simulate(const AscendExecutable& self, nb::handle call, bool computes_values) {
  const ReadyCall ready = ready_call(call);
  require_cpu(ready.placement, "the simulator");
  static_cast<void>(ready.kernel.layouts(ready.arguments));  // The launcher expects the strides that this leaves.
  const ReleasedGil unlocked;
  return self.simulate(ready.arguments, computes_values, PythonHost(ready.launcher));
}

nb::object examples_of(nb::handle call, bool with_sizes) {
  const ReadyCall ready = ready_call(call);
  nb::list key;
  for (const Example& example : find_examples(ready.kernel.program(), ready.kernel.infos(), ready.arguments)) {
    key.append(nb::make_tuple(example.is_non_overlapping, example.is_interleaved,
                              nb::tuple(with_sizes ? nb::cast(example.sizes) : nb::list())));
  }
  return nb::tuple(key);
}

std::map<std::string, std::vector<std::string>> build_lists(const AscendExecutable& self) {
  const auto words = [](const auto& list) { return std::vector<std::string>(list.begin(), list.end()); };
  return {{"KERNEL_FLAGS", ascend::kernel_flags(self.chip())},
          {"BISHENG_FLAGS", ascend::bisheng_flags(self.sources())},
          {"DEBUG_FLAGS", words(ascend::kDebugFlags)},
          {"COMPILER_FOLDERS", words(ascend::kCompilerFolders)},
          {"INCLUDE_FOLDERS", words(ascend::kIncludeFolders)},
          {"LIBRARY_FOLDER", {ascend::kLibraryFolder}},
          {"LIBRARIES", words(ascend::kLibraries)}};
}

void bind_estimate(nb::module_& module) {
  nb::class_<Estimate>(module, "Timeline", "What the simulator's cores did in one launch.")
      .def_prop_ro("microseconds", [](const Estimate& self) { return self.report.microseconds; })
      .def_prop_ro("hbm_bytes", [](const Estimate& self) { return self.report.hbm_bytes; })
      .def_ro("workspace_bytes", &Estimate::workspace_bytes)
      .def_prop_ro("utilisation", &Estimate::utilisation)
      .def_prop_ro("limiting_pipe", &Estimate::limiting_pipe)
      .def(
          "swimlane",
          [](const Estimate& self, std::string_view kernel_id) { return json_text(self.swimlane(kernel_id)); },
          nb::arg("kernel_id") = "");
}

}  // namespace

void bind_ascend(nb::module_& module) {
  using namespace nb::literals;
  bind_estimate(module);
  module.def("ascend_examples", examples_of, "call"_a, "with_sizes"_a,
             "With the variant, it decides a launch's Ascend code.");
  module.def(
      "simulator_services", [] { return reinterpret_cast<std::uintptr_t>(tl::sim::services); },
      "The address through which a kernel that was built elsewhere can reach this simulator.");
  module.def("embedded_files", [] {
    std::vector<std::pair<std::string_view, std::string_view>> files;
    for (const auto& [path, text] : embedded_files()) files.emplace_back(path, text);
    return files;
  });

  const auto text = [](std::string ascend::Sources::* member) {
    return [member](const AscendExecutable& self) { return self.sources().*member; };
  };
  nb::class_<AscendExecutable, Executable>(module, "AscendExecutable", "One variant of a kernel, as Ascend source.")
      .def_prop_ro("identifier", text(&ascend::Sources::name))
      .def_prop_ro("source", text(&ascend::Sources::kernel))
      .def_prop_ro("launcher", text(&ascend::Sources::launcher))
      .def_prop_ro("header", text(&ascend::Sources::header))
      .def_prop_ro("build_lists", build_lists,
                   "The flags and folders of its build, by the names that a project's CMake has for them.")
      .def_prop_ro("chip", [](const AscendExecutable& self) { return self.chip().name; })
      .def_prop_ro("cube_cores", [](const AscendExecutable& self) { return self.chip().cube_cores; })
      .def_prop_ro("remarks", [](const AscendExecutable& self) { return remarks_list(self.sources().remarks); })
      .def("with_source", &AscendExecutable::with_kernel_source, "text"_a)
      .def("simulate", simulate, "call"_a, "computes_values"_a);
}

}  // namespace tw::bindings
