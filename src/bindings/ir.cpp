#include "bindings/ir.h"

#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>

#include "bindings/bindings.h"
#include "bindings/launch/python.h"
#include "ir/parser.h"
#include "ir/printer.h"
#include "ir/verifier.h"
#include "ir/walk.h"

namespace tw::bindings {

namespace nb = nanobind;
using namespace nb::literals;

namespace {

void bind_enums(nb::module_& module) {
  nb::enum_<DType>(module, "DType")
      .value("Bool", DType::Bool)
      .value("I8", DType::I8)
      .value("I16", DType::I16)
      .value("I32", DType::I32)
      .value("I64", DType::I64)
      .value("U8", DType::U8)
      .value("U16", DType::U16)
      .value("U32", DType::U32)
      .value("U64", DType::U64)
      .value("F8E4M3", DType::F8E4M3)
      .value("F8E5M2", DType::F8E5M2)
      .value("F8E8M0", DType::F8E8M0)
      .value("HF8", DType::HF8)
      .value("F16", DType::F16)
      .value("BF16", DType::BF16)
      .value("F32", DType::F32)
      .value("F64", DType::F64);

  nb::enum_<ErrorKind>(module, "ErrorKind")
      .value("Type", ErrorKind::Type)
      .value("Value", ErrorKind::Value)
      .value("Shape", ErrorKind::Shape)
      .value("Index", ErrorKind::Index)
      .value("ZeroDivision", ErrorKind::ZeroDivision)
      .value("Check", ErrorKind::Check)
      .value("Unsupported", ErrorKind::Unsupported)
      .value("Memory", ErrorKind::Memory)
      .value("Toolchain", ErrorKind::Toolchain)
      .value("Internal", ErrorKind::Internal);
}

/// What a caller must know of a program's parameter.
struct ParameterView {
  std::string name;
  Parameter::Kind kind;
  DType dtype;
  std::vector<std::optional<std::int64_t>> shape;
  bool is_written;
  Shape dims;
  bool is_read = true;
  bool has_fixed_writes = false;
};

std::vector<ParameterView> parameters_of(const Program& program) {
  const std::vector<bool> written = written_tensors(program);
  std::vector<bool> read(program.tensors.size());
  std::vector<bool> scattered(program.tensors.size());
  bool has_symbols_from_data = false;
  walk(program.body, [&](const Op& op) {
    for (const TensorId input : op.inputs) read[number(input)] = true;
    has_symbols_from_data |= op.code == OpCode::ReadScalar;
    if (op.code != OpCode::Store) return;
    if (op.as<Access>().combiner != Combiner::None) read[number(op.target)] = true;
    if (!op.indirect_inputs().empty()) scattered[number(op.target)] = true;
  });
  std::vector<ParameterView> views;
  for (const Parameter& parameter : program.parameters) {
    if (parameter.kind == Parameter::Kind::Integer) {
      views.push_back(
          {std::string(parameter.symbol.name()), parameter.kind, DType::I64, {}, false, {parameter.symbol}});
      continue;
    }
    const Tensor& tensor = program[parameter.tensor];
    views.push_back({tensor.name, parameter.kind, tensor.dtype, {}, written[number(parameter.tensor)], tensor.shape});
    views.back().has_fixed_writes = !has_symbols_from_data && !scattered[number(parameter.tensor)];
    views.back().is_read = read[number(parameter.tensor)];
    for (const Sym& dim : tensor.shape) views.back().shape.push_back(dim.constant());
  }
  return views;
}

void bind_program(nb::module_& module) {
  nb::enum_<Stage>(module, "Stage")
      .value("Recorded", Stage::Recorded)
      .value("Tensor", Stage::Tensor)
      .value("Tile", Stage::Tile)
      .value("Block", Stage::Block)
      .value("Execute", Stage::Execute);
  nb::enum_<Parameter::Kind>(module, "ParameterKind")
      .value("Tensor", Parameter::Kind::Tensor)
      .value("Integer", Parameter::Kind::Integer)
      .value("Result", Parameter::Kind::Result);
  nb::class_<ParameterView>(module, "Parameter")
      .def_ro("name", &ParameterView::name)
      .def_ro("kind", &ParameterView::kind)
      .def_ro("dtype", &ParameterView::dtype)
      .def_ro("shape", &ParameterView::shape, "None is a dim that is not static.")
      .def_ro("dims", &ParameterView::dims, "The same as expressions. An integer has its symbol here.")
      .def_ro("is_read", &ParameterView::is_read, "Whether some op takes it as an input, or combines with it.")
      .def_ro("has_fixed_writes", &ParameterView::has_fixed_writes,
              "Whether sizes and integer arguments alone decide which elements are written.")
      .def_ro("is_written", &ParameterView::is_written);
  nb::class_<Program>(module, "Program")
      .def_ro("name", &Program::name)
      .def_ro("stage", &Program::stage)
      .def_prop_ro("parameters", parameters_of)
      .def("verify", [](const Program& program) { verify(program); })
      .def("__str__", [](const Program& program) { return lenient_text(to_string(program)); });
  module.def("parse_program", parse_program, "text"_a, "The inverse of `str`.");
}

}  // namespace

void bind_ir(nb::module_& module) {
  bind_enums(module);

  nb::enum_<Sym::Kind>(module, "SymKind")
      .value("Constant", Sym::Kind::Constant)
      .value("Symbol", Sym::Kind::Symbol)
      .value("Sum", Sym::Kind::Sum)
      .value("Product", Sym::Kind::Product)
      .value("FloorDiv", Sym::Kind::FloorDiv)
      .value("Min", Sym::Kind::Min)
      .value("Max", Sym::Kind::Max)
      .value("NonNegative", Sym::Kind::NonNegative)
      .value("IsZero", Sym::Kind::IsZero);
  nb::class_<Sym>(module, "Sym", "A symbolic integer. `==` compares forms, not values.")
      .def(nb::init_implicit<std::int64_t>(), "value"_a)
      .def_static(
          "symbol", [](std::string name) { return Sym::symbol(std::move(name)); }, "name"_a)
      .def_static("axis", &Sym::axis, "number"_a)
      .def("__add__", [](const Sym& a, const Sym& b) { return a + b; })
      .def("__sub__", [](const Sym& a, const Sym& b) { return a - b; })
      .def("__mul__", [](const Sym& a, const Sym& b) { return a * b; })
      .def("__floordiv__", [](const Sym& a, const Sym& b) { return floor_div(a, b); })
      .def("__mod__", [](const Sym& a, const Sym& b) { return floor_mod(a, b); })
      .def("is_between", [](const Sym& value, const Sym& low,
                            const Sym& high) { return logical_and(le(low, value), le(value, high)); })
      .def("clamp", [](const Sym& value, const Sym& low, const Sym& high) { return clamp(value, low, high); })
      .def_prop_ro("constant", &Sym::constant)
      .def_prop_ro("kind", &Sym::kind)
      .def_prop_ro("offset", &Sym::offset)
      .def_prop_ro("operands", [](const Sym& value) { return Shape(value.operands().begin(), value.operands().end()); })
      .def_prop_ro(
          "coefficients",
          [](const Sym& value) { return std::vector(value.coefficients().begin(), value.coefficients().end()); })
      .def_prop_ro("is_symbol", &Sym::is_symbol)
      .def_prop_ro("is_flag", [](const Sym& value) { return provably_le(0, value) && provably_le(value, 1); })
      .def(
          "__eq__", [](const Sym& a, nb::handle b) { return nb::isinstance<Sym>(b) && a == nb::cast<Sym>(b); },
          "other"_a.none())
      .def("__hash__", &Sym::hash)
      .def("__repr__", [](const Sym& value) { return to_string(value); });

  bind_program(module);
}

}  // namespace tw::bindings
