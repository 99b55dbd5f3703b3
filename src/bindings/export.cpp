// Building exported libraries, and calling them.
#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>

#include "bindings/bindings.h"
#include "bindings/launch/call.h"
#include "bindings/launch/graph.h"
#include "bindings/launch/results.h"
#include "bindings/launch/torch.h"
#include "export/library.h"
#include "export/loaded.h"
#include "export/pointwise.h"
#include "support/text.h"

namespace tw::bindings {
namespace {

using exported::Given;

/// A call's arguments, as the C interface takes them.
class Described {
 public:
  explicit Described(std::size_t count) : tensors(count), arguments_(count), arrays_(count), numbers_(count) {}

  /// Returns false for anything but an int, a float, a plain array or a DLPack capsule.
  bool read(std::size_t at, nb::handle value) {
    if (PyLong_CheckExact(value.ptr()) || PyFloat_CheckExact(value.ptr())) {
      const bool is_integer = PyLong_CheckExact(value.ptr());
      numbers_[at] = is_integer ? nb::cast<std::int64_t>(value) : std::bit_cast<std::int64_t>(nb::cast<double>(value));
      tensors[at] = {.data = &numbers_[at], .dtype = is_integer ? TILEWRIGHT_INT64 : TILEWRIGHT_FLOAT64};
      return true;
    }
    Array& array = arrays_[at];
    if (!(PyCapsule_CheckExact(value.ptr()) ? read_capsule : read_array)(value.ptr(), array, arguments_[at]))
      return false;
    tensors[at] = {
        arguments_[at].data, static_cast<int>(array.type.dtype), array.type.rank, {}, arguments_[at].strides};
    std::copy_n(arguments_[at].shape, array.type.rank, tensors[at].shape);
    library_ = std::max(library_, array.library);
    return true;
  }

  [[nodiscard]] bool is_read_only(std::size_t at) const { return arrays_[at].read_only; }

  nb::object allocate(std::size_t at, nb::handle caller) {
    tilewright_tensor& result = tensors[at];
    const auto dtype = static_cast<DType>(result.dtype);
    std::copy_n(result.shape, result.rank, arguments_[at].shape);
    set_row_major_strides(arguments_[at], result.rank);
    nb::object made = allocate_result(caller, library_, {dtype, info(dtype).bytes, result.rank}, arguments_[at]);
    result.data = arguments_[at].data;
    return made;
  }

  std::vector<tilewright_tensor> tensors;

 private:
  std::vector<tl::Argument> arguments_;
  std::vector<Array> arrays_;
  std::vector<std::int64_t> numbers_;
  Library library_ = Library::NumPy;
};

nb::list call_loaded(const exported::Loaded& library, nb::handle caller, int function, const nb::list& given,
                     const std::vector<std::size_t>& written, std::size_t result_count) {
  if (CapturedGraph::capturing())
    throw Error(ErrorKind::Unsupported, "a capture cannot hold a call of an exported library");
  Torch::find();
  Described described(given.size() + result_count);
  for (std::size_t at = 0; at < given.size(); ++at) {
    if (!described.read(at, given[at])) caller.attr("_refuse_array")(at, given[at]);
  }
  for (const std::size_t at : written) {
    if (at < given.size() && described.is_read_only(at)) caller.attr("_refuse_write")(at, nb::none());
  }
  if (result_count > 0) library.call(function, described.tensors, true);
  nb::list results;
  for (std::size_t at = given.size(); at < described.tensors.size(); ++at)
    results.append(described.allocate(at, caller));
  {
    const nb::gil_scoped_release unlocked;
    library.call(function, described.tensors, false);
  }
  return results;
}

nb::tuple build_library(const std::string& name, const std::string& scope, const std::vector<std::string>& isa_names,
                        const std::vector<exported::Function>& functions, int optimisation, int debug_level) {
  exported::Library library{name, scope, {}, functions, optimisation, debug_level};
  for (const std::string& isa_name : isa_names) {
    const std::optional<Isa> isa = isa_named(isa_name);
    if (!isa) throw Error(ErrorKind::Value, cat('\'', isa_name, "' is no ISA. They are: ", join(all_isas())));
    library.isas.push_back(*isa);
  }
  exported::Built built;
  {
    const nb::gil_scoped_release unlocked;
    built = exported::build(std::move(library), python_hooks(nb::none()).poll);
  }
  return nb::make_tuple(nb::bytes(built.binary.data(), built.binary.size()), built.header, built.sources);
}

void bind_overload(nb::module_& module) {
  using namespace nb::literals;
  const auto of_call = [](nb::handle call) {
    const ReadyCall ready = ready_call(call);
    return exported::Overload{ready.kernel.program(), ready.kernel.layouts(ready.arguments)};
  };
  const auto of_program = [](const Program& program) {
    return exported::Overload{program, std::vector<Layout>(program.parameters.size())};
  };
  const auto parameters = [](const exported::Overload& self) {
    nb::list listed;
    const std::vector<ArgumentInfo> infos = describe_arguments(self.program);
    for (std::size_t at = 0; at < infos.size(); ++at) {
      std::vector<std::optional<std::int64_t>> dims;
      for (int dim = 0; dim < infos[at].rank; ++dim)
        dims.push_back(self.program[self.program.parameters[at].tensor].shape[dim].constant());
      listed.append(nb::make_tuple(infos[at].dtype, dims, infos[at].written));
    }
    return listed;
  };
  nb::class_<exported::Overload>(module, "Overload", "A recording, and the layouts to export it for.")
      .def_static("of_call", of_call, "call"_a)
      .def_static("of_program", of_program, "program"_a)
      .def_rw("fixed_floats", &exported::Overload::fixed_floats)
      .def_rw("workspace_limit", &exported::Overload::workspace_limit)
      .def_rw("flattens", &exported::Overload::flattens)
      .def("parameters", parameters, nb::sig("def parameters(self) -> list[tuple[DType, list[int | None], bool]]"),
           "The dtype and dims of each, and whether it is written.");
}

}  // namespace

void bind_export(nb::module_& module) {
  using namespace nb::literals;
  bind_overload(module);
  nb::enum_<Given::Kind>(module, "GivenKind")
      .value("tensor", Given::Kind::Tensor)
      .value("integer", Given::Kind::Integer)
      .value("float", Given::Kind::Float);
  const auto construct = [](exported::Function* self, const std::string& name,
                            const std::vector<std::pair<std::string, Given::Kind>>& given,
                            const std::vector<exported::Overload>& overloads, const std::string& file, int line) {
    exported::check_name(name);
    new (self) exported::Function{name, {}, overloads, std::make_shared<SourceLine>(SourceLine{file, line})};
    for (const auto& [parameter, kind] : given) self->given.push_back({parameter, kind});
  };
  nb::class_<exported::Function>(module, "ExportedFunction")
      .def("__init__", construct, "name"_a, "given"_a, "overloads"_a, "file"_a, "line"_a);
  module.def("check_operator_name", exported::check_name, "name"_a);
  module.def("pointwise_formula", exported::pointwise_formula, "program"_a, "rank"_a);
  module.def(
      "build_library", build_library,
      nb::sig("def build_library(name: str, scope: str, isas: Sequence[str], functions: Sequence[ExportedFunction], "
              "optimisation: int, debug_level: int, /) -> tuple[bytes, str, dict[str, str]]"),
      "The library, its header and its generated sources.");
  const auto load = [](exported::Loaded* self, const nb::bytes& binary, const std::string& name) {
    new (self) exported::Loaded({binary.c_str(), binary.size()}, name);
  };
  nb::class_<exported::Loaded>(module, "LoadedLibrary")
      .def("__init__", load, "binary"_a, "name"_a)
      .def("call", call_loaded,
           nb::sig("def call(self, caller: object, function: int, given: list[typing.Any], written: Sequence[int], "
                   "results: int, /) -> list[typing.Any]"));
}

}  // namespace tw::bindings
