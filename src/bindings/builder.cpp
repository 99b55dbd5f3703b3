#include "builder/builder.h"

#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>

#include "bindings/bindings.h"
#include "bindings/ir.h"
#include "builder/carry.h"
#include "builder/control.h"
#include "builder/ops/types.h"
#include "builder/scalars.h"
#include "builder/shrinking.h"
#include "builder/signature.h"
#include "passes/passes.h"

namespace tw::bindings {

namespace nb = nanobind;
using namespace nb::literals;

namespace {

/// A `Location` that Python keeps, to set it again without copying its text.
struct Line {
  Location where;
  std::shared_ptr<const TileHints> hints;
};

std::string type_text(const Builder& builder, Value value) {
  const Variable& variable = builder.describe(value);
  return ops::name_of(ops::type_of(variable)) + to_string(variable.shape);
}

std::vector<std::pair<std::string, int>> shrinking_lines(const Program& program) {
  std::vector<std::pair<std::string, int>> lines;
  if (find_shrinking_variables(program).empty()) return lines;
  // A name may be carried only because a closure could have read it.
  Program used = program;
  remove_dead_code(used);
  for (const Location& where : find_shrinking_variables(used)) {
    if (where) lines.emplace_back(where->file, where->line);
  }
  return lines;
}

void bind_signature(nb::class_<Builder>& builder) {
  builder.def("add_tensor_parameter", &add_tensor_parameter, "name"_a, "dtype"_a, "dims"_a)
      .def("add_integer_parameter", &add_integer_parameter, "name"_a)
      .def("add_float_parameter", &add_float_parameter, "name"_a)
      .def("add_result", &add_result, "value"_a)
      .def("note_rebinding", &note_rebinding, "name"_a, "previous"_a, "value"_a.none())
      .def("equal_dims", &equal_dims)
      .def("finish", &finish);
}

void bind_scalars(nb::module_& module, nb::class_<Builder>& builder) {
  module.def("integer_operation", &integer_operation, "builder"_a.none(), "name"_a, "a"_a, "b"_a);
  builder.def("float_constant", &float_constant, "value"_a)
      .def("float_from_integer", &float_from_integer, "value"_a)
      .def("tensor_from_integer", &tensor_from_integer, "value"_a)
      .def("float_operation", &float_operation, "name"_a, "operands"_a)
      .def("float_extreme", &float_extreme, "largest"_a, "a"_a, "b"_a)
      .def("select_float", &select_float, "condition"_a, "if_true"_a, "if_false"_a)
      .def("compare_floats", &compare_floats, "name"_a, "a"_a, "b"_a)
      .def("integer_from_float", &integer_from_float, "value"_a);
}

void bind_control(nb::class_<Builder>& builder) {
  builder.def_prop_ro("depth", &open_depth)
      .def("depth_of", &depth_of, "value"_a)
      .def("truth", &truth, "condition"_a)
      .def("open_loop", &open_loop, "trips"_a, "name"_a)
      .def("open_branch", &open_branch, "condition"_a)
      .def("open_else", &open_else)
      .def("close_construct", &close_construct)
      .def("abandon_constructs", &abandon_constructs, "depth"_a)
      .def("presence", &presence, "value"_a)
      .def("set_presence", &set_presence, "value"_a, "presence"_a)
      .def("check_present", &check_present, "presence"_a)
      .def("release", &release, "value"_a)
      .def("identical", &identical, "a"_a, "b"_a)
      .def("same_type", &same_type, "a"_a, "b"_a)
      .def("merge_integers", &merge_integers, "construct"_a, "first"_a, "second"_a)
      .def("merge_tensors", &merge_tensors, "construct"_a, "first"_a.none(), "second"_a.none());
}

void bind_carries(nb::module_& module, nb::class_<Builder>& builder) {
  builder.def("carry_integer", &carry_integer, "initial"_a, "from_data"_a, "is_flag"_a)
      .def("advance_integer", &advance_integer, "current"_a, "next"_a)
      .def("final_integer", &final_integer, "current"_a, "initial"_a, "next"_a, "loop"_a)
      .def("constant_stride", &constant_stride, "current"_a, "next"_a)
      .def("can_carry", &CarriedTensors::can_carry, "value"_a);
  nb::class_<CarriedTensors::Request>(module, "CarryRequest")
      .def(nb::init<int, Value, std::optional<Value>>(), "key"_a, "like"_a, "initial"_a.none());
  nb::class_<CarriedTensors>(module, "CarriedTensors")
      .def(nb::init<>())
      .def("begin", &CarriedTensors::begin, "builder"_a, "requests"_a)
      .def("advance", &CarriedTensors::advance, "builder"_a, "next"_a)
      .def("finish", &CarriedTensors::finish, "builder"_a, "loop"_a);
}

}  // namespace

void bind_builder(nb::module_& module) {
  using Sizes = std::vector<std::int64_t>;
  nb::class_<Line>(module, "Line")
      .def(
          "__init__",
          [](Line* line, std::string file, int number, std::string text, std::string label, const Sizes& vector_tile,
             const Sizes& matrix_tile, Sizes vector_hint, Sizes matrix_hint) {
            using enum TileHint::Strength;
            const TileHints hints{{std::move(vector_hint), vector_tile.empty() ? Suggested : Forced},
                                  {std::move(matrix_hint), matrix_tile.empty() ? Suggested : Forced}};
            new (line) Line{std::make_shared<const SourceLine>(
                                SourceLine{std::move(file), number, std::move(text), std::move(label)}),
                            hints == TileHints() ? nullptr : std::make_shared<const TileHints>(hints)};
          },
          "file"_a, "number"_a, "text"_a, "label"_a, "vector_tile"_a, "matrix_tile"_a, "vector_hint"_a,
          "matrix_hint"_a);

  nb::class_<Builder> builder(module, "Builder");
  builder.def(nb::init<std::string>(), "name"_a)
      .def(
          "at", [](Builder& self, const Line& line) { self.at(line.where, line.hints); }, "line"_a)
      .def("fail", &Builder::fail, "kind"_a, "message"_a,
           nb::sig("def fail(self, kind: ErrorKind, message: str) -> typing.NoReturn"))
      .def("resolve", nb::overload_cast<const Sym&>(&Builder::resolve), "value"_a)
      .def(
          "use", [](Builder& self, Value value) { self.resolve(value); }, "value"_a)
      .def(
          "holds_floats", [](const Builder& self, Value value) { return is_float(self.describe(value).dtype); },
          "value"_a)
      .def("type_text", &type_text, "value"_a)
      .def("from_data", &Builder::from_data, "value"_a)
      .def("check", &Builder::check, "condition"_a, "kind"_a, "text"_a, "values"_a = std::vector<Sym>())
      .def("expect_write", &Builder::expect_write, "value"_a)
      .def("expect_read", &Builder::expect_read, "value"_a);
  module.def("shrinking_lines", &shrinking_lines, "program"_a);
  bind_signature(builder);
  bind_scalars(module, builder);
  bind_control(builder);
  bind_carries(module, builder);
}

}  // namespace tw::bindings
