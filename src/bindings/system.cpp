// What the `tilewright` command and the benchmarks ask about the toolchain, the threads and the cache.
#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>

#include "bindings/bindings.h"
#include "bindings/launch/signals.h"
#include "driver/cpu/peaks.h"
#include "driver/kernel.h"
#include "driver/toolchain/cache.h"
#include "driver/toolchain/compiler.h"
#include "driver/toolchain/shared_library.h"
#include "driver/toolchain/tilelib.h"
#include "driver/toolchain/toolchain.h"
#include "runtime/threads.h"
#include "support/error.h"

namespace tw::bindings {
namespace {

namespace nb = nanobind;

/// Finds PyTorch's libraries without importing it.
void share_openmp_with_torch() {
  try {
    const nb::object spec = nb::module_::import_("importlib.util").attr("find_spec")("torch");
    if (spec.is_none() || spec.attr("origin").is_none()) return;
    runtime::prefer_openmp_in(nb::cast<std::filesystem::path>(spec.attr("origin")).parent_path() / "lib");
  } catch (const nb::python_error& error) {
    if (!error.matches(PyExc_ValueError) && !error.matches(PyExc_ImportError)) throw;  // A mock, or a blocked import.
  }
}

void writing(const auto& write) {
  try {
    write();
  } catch (const std::system_error& error) {
    throw Error(ErrorKind::Toolchain, error.what());
  }
}

std::uintptr_t load_source(const std::string& subject, const std::string& source,
                           const std::map<std::string, std::string>& headers, const std::vector<std::string>& flags,
                           const std::vector<std::string>& link_flags, const std::string& outside) {
  BuildPlan plan{.subject = subject,
                 .units = {{.name = "library", .text = source, .flags = flags, .caches_object = false}},
                 .files = headers,
                 .link_flags = link_flags,
                 .poll = raise_pending_signals};
  return reinterpret_cast<std::uintptr_t>(load_library(find_compiler(), std::move(plan), outside));
}

void bind_cache(nb::module_& module) {
  nb::class_<Cache>(module, "Cache", "The disk cache that the environment names.")
      .def(nb::init<>())
      .def_prop_ro("folder", &Cache::folder)
      .def_prop_ro("limit", &Cache::limit)
      .def_prop_ro("problem", &Cache::problem)
      .def(
          "usage",
          [](const Cache& cache) {
            const CacheUsage usage = cache.usage();
            return std::pair(usage.kernels, usage.bytes);
          },
          "The number of kernels, and the bytes of all entries.")
      .def_prop_ro("tuning_count", [](const Cache& cache) { return cache.usage().tunings; })
      .def(
          "find_tuning",
          [](const Cache& cache, const std::string& key) -> std::optional<nb::bytes> {
            const std::optional<CacheEntry> entry = cache.find(tuning_key(key));
            return entry ? std::optional(nb::bytes(entry->bytes.data(), entry->bytes.size())) : std::nullopt;
          },
          nb::arg("key"))
      .def(
          "publish_tuning",
          [](const Cache& cache, const std::string& key, const std::string& text) {
            writing([&] { cache.publish(tuning_key(key), text); });
          },
          nb::arg("key"), nb::arg("text"))
      .def_static(
          "is_entry",
          [](const std::string& name, const nb::bytes& contents) {
            return Cache::is_entry(name, {contents.c_str(), contents.size()});
          },
          nb::arg("name"), nb::arg("contents"))
      .def(
          "adopt",
          [](const Cache& cache, const std::string& name, const nb::bytes& contents) {
            writing([&] { cache.adopt(name, {contents.c_str(), contents.size()}); });
          },
          nb::arg("name"), nb::arg("contents"))
      .def("trim", &Cache::trim, nb::arg("bytes"));
}

}  // namespace

void bind_system(nb::module_& module) {
  share_openmp_with_torch();
  bind_cache(module);
  module.def("thread_count", &runtime::thread_count, "How many threads a kernel called from this thread may use.");
  module.def("openmp_library", &runtime::openmp_library, "Its path, or nothing if kernels must run on one thread.");
  module.def("seconds_compiling", &seconds_compiling);
  module.def("is_forked_child", &runtime::is_forked_child);
  module.def("tilelib_digest", &tilelib_digest);
  module.def("host_isa", [] { return to_string(host_isa()); });
  module.def("supported_isas", [] {
    std::vector<std::string_view> names;
    for (const Isa isa : supported_isas()) names.push_back(to_string(isa));
    return names;
  });
  module.def("compiler_command", [] {
    const auto compiler = find_compiler();
    return compiler ? std::optional(compiler->command) : std::nullopt;
  });
  module.def("no_compiler_notice", &no_compiler_notice);
  module.def("load_source", &load_source, nb::arg("subject"), nb::arg("source"), nb::arg("headers"), nb::arg("flags"),
             nb::arg("link_flags"), nb::arg("outside"),
             "Compiles C++ through the cache, and gives the loaded library's handle. `outside` is a version of "
             "whatever else it includes and links.");
  module.def(
      "build_counts",
      [] {
        const BuildCounts counts = build_counts();
        return std::pair(counts.compiler_runs, counts.cache_hits);
      },
      "How often this process has run a compiler, and how often it has found a kernel in the disk cache.");
  module.def(
      "measure_peaks",
      [] {
        const Peaks peaks = measure_peaks();
        return std::pair(peaks.read_bytes_per_second, peaks.flops);
      },
      "The bytes a second that this machine reads from memory, and its fp32 operations a second, at best.");
}

}  // namespace tw::bindings
