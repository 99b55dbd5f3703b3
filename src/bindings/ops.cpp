#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include "bindings/bindings.h"
#include "bindings/ir.h"
#include "builder/ops/alias.h"
#include "builder/ops/cast.h"
#include "builder/ops/creation.h"
#include "builder/ops/elementwise.h"
#include "builder/ops/gradients.h"
#include "builder/ops/index_maps.h"
#include "builder/ops/indirect.h"
#include "builder/ops/layout.h"
#include "builder/ops/matmul.h"
#include "builder/ops/move.h"
#include "builder/ops/reduction.h"
#include "builder/ops/reshape.h"
#include "builder/ops/window.h"
#include "builder/state.h"

/// A Value is an int to Python, so a tensor operand comes as a tuple of one.
template <>
struct nanobind::detail::type_caster<tw::ops::Operand> {
  NB_TYPE_CASTER(tw::ops::Operand, const_name("tuple[int] | tilewright._core.Sym | float"))

  bool from_python(handle source, std::uint8_t /*flags*/, cleanup_list* /*cleanup*/) noexcept {
    if (PyTuple_Check(source.ptr()))
      return PyTuple_Size(source.ptr()) == 1 && take<tw::Value>(PyTuple_GetItem(source.ptr(), 0));
    if (PyBool_Check(source.ptr())) return take<bool>(source);
    if (PyFloat_Check(source.ptr())) return take<double>(source);
    if (!PyLong_Check(source.ptr())) return take<tw::Sym>(source);
    std::int64_t integer = 0;
    if (!try_cast(source, integer)) return take<std::uint64_t>(source);
    value = tw::Sym(integer);
    return true;
  }

 private:
  template <class Kind>
  bool take(handle source) noexcept {
    Kind taken{};
    if (!try_cast(source, taken, false)) return false;
    value = taken;
    return true;
  }
};

namespace tw::bindings {

namespace nb = nanobind;
using namespace nb::literals;

namespace {

using ops::Operand;
using ops::Subscript;

void bind_op_types(nb::module_& module) {
  nb::enum_<Nibble>(module, "Nibble").value("No", Nibble::None).value("I4", Nibble::I4).value("E2M1", Nibble::E2M1);
  nb::enum_<Combiner>(module, "Combiner")
      .value("Replace", Combiner::None)
      .value("Sum", Combiner::Sum)
      .value("Prod", Combiner::Prod)
      .value("Max", Combiner::Max)
      .value("Min", Combiner::Min);
  nb::enum_<Rounding>(module, "Rounding")
      .value("Default", Rounding::Default)
      .value("NearestEven", Rounding::NearestEven)
      .value("NearestAway", Rounding::NearestAway)
      .value("Floor", Rounding::Floor)
      .value("Ceil", Rounding::Ceil)
      .value("Trunc", Rounding::Trunc)
      .value("Odd", Rounding::Odd);
  nb::enum_<ops::Padding>(module, "Padding")
      .value("constant", ops::Padding::Constant)
      .value("replicate", ops::Padding::Replicate)
      .value("reflect", ops::Padding::Reflect)
      .value("circular", ops::Padding::Circular);
  nb::enum_<Subscript::Kind>(module, "SubscriptKind")
      .value("Position", Subscript::Kind::Position)
      .value("Slice", Subscript::Kind::Slice)
      .value("NewDim", Subscript::Kind::NewDim)
      .value("Rest", Subscript::Kind::Rest);
  nb::class_<Subscript>(module, "Subscript")
      .def(nb::init<Subscript::Kind, std::optional<Sym>, std::optional<Sym>, Sym>(), "kind"_a, "start"_a.none(),
           "stop"_a.none(), "step"_a);
  nb::class_<ops::Type>(module, "ElementType").def(nb::init<DType, Nibble>(), "dtype"_a, "nibble"_a);
}

void bind_op_queries(nb::class_<Builder>& builder) {
  builder.def("shape_of", [](const Builder& self, Value value) { return self.describe(value).shape; })
      .def("type_of",
           [](const Builder& self, Value value) {
             const Variable& variable = self.describe(value);
             return std::pair(variable.dtype, variable.nibble);
           })
      .def("valid_shape_of", [](Builder& self, Value value) { return ops::extents(self, ops::read(self, value)); })
      .def("ragged_dims_of",
           [](Builder& self, Value value) {
             return self.state().facts(ops::read(self, value).tensor).ragged_dims.to_ullong();
           })
      .def_prop_ro("has_late_ragged_dims", [](const Builder& self) { return self.state().has_late_ragged_dims; })
      .def("assume_no_broadcast", &Builder::assume_no_broadcast)
      .def("normalize_dim", &ops::normalize_dim)
      .def("broadcast_shapes",
           [](Builder& self, const Shape& a, const Shape& b) {
             return ops::broadcast_shapes(self, ops::resolve_all(self, a), ops::resolve_all(self, b));
           })
      .def("promoted_dtype",
           [](Builder& self, const std::vector<Operand>& operands) { return ops::promoted_dtype(self, operands); })
      .def("require",
           [](Builder& self, const Sym& condition, ErrorKind kind, const std::string& text, const Shape& values) {
             ops::require(self, self.resolve(condition), kind, text, ops::resolve_all(self, values));
           });
}

void bind_op_arithmetic(nb::class_<Builder>& builder) {
  builder
      .def("elementwise",
           [](Builder& self, const std::string& name, const std::vector<Operand>& operands) {
             return ops::elementwise(self, find_op(name).value_or(OpCode::Block), operands);
           })
      .def("select", &ops::where)
      .def("clone", &ops::clone)
      .def("check_that", &ops::check_that)
      .def("cast", [](Builder& self, Value input, ops::Type type, Rounding rounding,
                      bool saturate) { return ops::cast(self, input, type, {rounding, saturate}); })
      .def("bitcast", &ops::bitcast)
      .def("relabel", &ops::relabel)
      .def("reduce", &ops::reduce)
      .def("arg_reduce", &ops::arg_reduce)
      .def("scan", &ops::scan)
      .def("sort", &ops::sort, "input"_a, "dim"_a, "descending"_a, "count"_a.none())
      .def("packed_matmul",
           [](Builder& self, const std::vector<Value>& inputs, int bits, int zero_point, std::vector<int> table,
              const std::vector<std::pair<DType, int>>& scale, const std::vector<std::pair<DType, int>>& offset) {
             Packing packing{bits, zero_point, std::move(table)};
             for (const auto& [dtype, group] : scale) packing.scale.push_back({dtype, group});
             for (const auto& [dtype, group] : offset) packing.offset.push_back({dtype, group});
             return ops::packed_matmul(self, inputs, packing);
           })
      .def("matmul", [](Builder& self, Value left, Value right, bool left_transposed, bool right_transposed) {
        return ops::matmul(self, left, right, {left_transposed, right_transposed});
      });
}

void bind_op_movement(nb::class_<Builder>& builder) {
  builder.def("tensor", &ops::tensor)
      .def("full", &ops::full, "shape"_a, "fill"_a, "type"_a, "valid"_a.none())
      .def("ramp", &ops::ramp)
      .def("permute", &ops::permute)
      .def("expand", &ops::expand, "input"_a, "shape"_a, "valid"_a.none())
      .def("flip", &ops::flip)
      .def("concat", [](Builder& self, const std::vector<Value>& inputs,
                        std::int64_t dim) { return ops::concat(self, inputs, dim); })
      .def("pad", &ops::pad)
      .def("fillpad", &ops::fillpad)
      .def("unfold", &ops::unfold)
      .def("reindex", &ops::reindex)
      .def("tabulate", &ops::tabulate)
      .def("memory_order", &ops::memory_order)
      .def("reshape", &ops::reshape, "input"_a, "shape"_a, "valid"_a.none())
      .def("merge_dims", &ops::merge_dims)
      .def("reshape_corner", &ops::reshape_corner)
      .def("alias", &ops::alias, "input"_a, "shape"_a, "valid"_a.none())
      .def("alias_nibbles", &ops::alias_nibbles)
      .def("pack_nibbles", &ops::pack_nibbles)
      .def("view", &ops::view, "input"_a, "shape"_a, "offsets"_a, "valid"_a.none())
      .def("subscript", [](Builder& self, Value input,
                           const std::vector<Subscript>& items) { return ops::subscript(self, input, items); })
      .def("read_element", &ops::read_element)
      .def("assemble", &ops::assemble)
      .def("write_subscript", [](Builder& self, Value target, const std::vector<Subscript>& items,
                                 const Operand& value) { ops::write_subscript(self, target, items, value); })
      .def("move", &ops::move)
      .def("move_tensor", &ops::move_tensor)
      .def("declare_like", &ops::declare_like)
      .def("update", &ops::update)
      .def("gather", &ops::gather)
      .def("index_select", &ops::index_select)
      .def("scatter", &ops::scatter)
      .def("index_put", &ops::index_put)
      .def("check_indices", &ops::check_indices);
}

void bind_op_gradients(nb::class_<Builder>& builder) {
  builder.def("detach", &ops::detach, "input"_a, "surrogate"_a.none())
      .def("stop_gradients", &ops::stop_gradients, "stopped"_a)
      .def_prop_ro("gradients_are_stopped", &ops::gradients_are_stopped)
      .def("open_gradient_rule", &ops::open_gradient_rule, "outputs"_a)
      .def("backpropagate", &ops::backpropagate, "gradient"_a, "input"_a);
}

}  // namespace

void bind_ops(nb::module_& module) {
  bind_op_types(module);
  auto builder = nb::borrow<nb::class_<Builder>>(module.attr("Builder"));
  bind_op_queries(builder);
  bind_op_arithmetic(builder);
  bind_op_movement(builder);
  bind_op_gradients(builder);
}

}  // namespace tw::bindings
