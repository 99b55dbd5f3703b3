#include "builder/builder.h"

#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/variant.h>
#include <nanobind/stl/vector.h>

#include "bindings/bindings.h"
#include "bindings/ir.h"
#include "builder/carry.h"
#include "builder/control.h"
#include "builder/merge.h"
#include "builder/ops/types.h"
#include "builder/scalars.h"
#include "builder/shrinking.h"
#include "builder/signature.h"
#include "passes/common/remove_dead_code.h"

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
      .def("add_integer_parameter", &add_integer_parameter, "name"_a, "lower"_a = nb::none())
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
      .def("compare_floats", &compare_floats, "name"_a, "a"_a, "b"_a)
      .def("integer_from_float", &integer_from_float, "value"_a);
}

void bind_control(nb::class_<Builder>& builder) {
  builder.def_prop_ro("depth", &open_depth)
      .def("writes_up_to", &writes_up_to, "depth"_a)
      .def("depth_of", &depth_of, "value"_a)
      .def("truth", &truth, "condition"_a)
      .def("open_loop", &open_loop, "trips"_a, "name"_a)
      .def("open_while", &open_while, "condition"_a)
      .def("continue_if", &continue_if, "condition"_a)
      .def("open_branch", &open_branch, "condition"_a)
      .def("open_else", &open_else)
      .def("close_construct", &close_construct)
      .def("abandon_constructs", &abandon_constructs, "depth"_a)
      .def("presence", &presence, "value"_a)
      .def("check_present", &check_present, "presence"_a)
      .def("release", &release, "value"_a)
      .def("identical", &identical, "a"_a, "b"_a);
}

void bind_leaves(nb::module_& module, nb::class_<Builder>& builder) {
  using Kind = Leaf::Kind;
  nb::class_<Leaf>(module, "Leaf")
      .def_static(
          "missing", [](const Sym& presence) { return Leaf{.presence = presence}; }, "presence"_a)
      .def_static(
          "of_integer",
          [](const Sym& value, const Sym& presence, bool is_bool) {
            return Leaf{.kind = Kind::Integer, .presence = presence, .integer = value, .is_bool = is_bool};
          },
          "value"_a, "presence"_a, "is_bool"_a)
      .def_static(
          "of_real", [](double value) { return Leaf{.kind = Kind::Float, .real = value}; }, "value"_a)
      .def_static(
          "of_handle",
          [](Builder& owner, Value handle, bool is_tensor) {
            return Leaf::of_handle(owner, is_tensor ? Kind::Tensor : Kind::Float, handle);
          },
          "builder"_a, "handle"_a, "is_tensor"_a)
      .def_prop_ro("is_tensor", [](const Leaf& leaf) { return leaf.kind == Kind::Tensor; })
      .def_ro("presence", &Leaf::presence, nb::rv_policy::copy)
      .def_ro("integer", &Leaf::integer, nb::rv_policy::copy)
      .def_ro("handle", &Leaf::handle);
  nb::enum_<Mismatch>(module, "Mismatch").value("Types", Mismatch::Types).value("LocalShape", Mismatch::LocalShape);
  builder.def("merge", &merge, "construct"_a, "first"_a, "second"_a, "first_wins"_a);
}

void bind_carries(nb::module_& module, nb::class_<Builder>& builder) {
  nb::class_<CarryType>(module, "CarryType")
      .def_ro("stride", &CarryType::stride, nb::rv_policy::copy)
      .def("is_alike", &CarryType::is_alike, "other"_a);
  builder.def("carry_type", &carry_type, "initial"_a, "later"_a)
      .def("promoted_carry_type", &promoted_carry_type, "initial"_a, "later"_a)
      .def("widened", &widened, "type"_a, "current"_a, "next"_a, "exactly"_a)
      .def("recalled", &recalled, "initial"_a, "earlier"_a)
      .def("with_stride", &with_stride, "type"_a, "stride"_a.none(), "may_retry"_a);
  nb::class_<Carries::Request>(module, "CarryRequest")
      .def(nb::init<Carries::Key, CarryType, Leaf>(), "key"_a, "type"_a, "initial"_a);
  nb::class_<Carries>(module, "Carries")
      .def(nb::init<std::map<Carries::Key, Value>, std::vector<Carries::Alias>>(), "outer"_a, "expected"_a)
      .def("prepare", &Carries::prepare, "builder"_a, "requests"_a)
      .def("begin", &Carries::begin, "builder"_a)
      .def("advance", &Carries::advance, "builder"_a, "next"_a)
      .def("finish", &Carries::finish, "builder"_a, "loop"_a)
      .def_prop_ro("aliases", &Carries::aliases);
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
      .def("has", &Builder::has, "value"_a)
      .def("name", &Builder::name, "value"_a, "name"_a, "rank"_a)
      .def("type_text", &type_text, "value"_a)
      .def("from_data", &Builder::from_data, "value"_a)
      .def("check", &Builder::check, "condition"_a, "kind"_a, "text"_a, "values"_a = std::vector<Sym>())
      .def("expect_write", &Builder::expect_write, "value"_a)
      .def("expect_read", &Builder::expect_read, "value"_a);
  module.def("shrinking_lines", &shrinking_lines, "program"_a);
  bind_signature(builder);
  bind_scalars(module, builder);
  bind_control(builder);
  bind_leaves(module, builder);
  bind_carries(module, builder);
}

}  // namespace tw::bindings
