#include "bindings/launch/guards.h"

#include <algorithm>
#include <array>
#include <span>
#include <unordered_map>
#include <utility>

#include "bindings/launch/arrays.h"
#include "bindings/launch/torch.h"

namespace tw::bindings {
namespace {

/// A number that changes whenever the dict does, or 0 if Python keeps none for it.
std::uint64_t version_of([[maybe_unused]] PyObject* dict) {
#if PY_VERSION_HEX < 0x030E0000
  const auto& native = *reinterpret_cast<PyDictObject*>(dict);
#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wdeprecated-declarations"
  // The values of an instance's dict may live in the instance, which changes them behind the dict's back.
  return native.ma_values == nullptr ? native.ma_version_tag : 0;
#pragma GCC diagnostic pop
#else
  return 0;
#endif
}

template <class Value>
void append(std::string& bytes, const Value* first, std::size_t count = 1) {
  bytes.append(reinterpret_cast<const char*>(first), count * sizeof(Value));
}

void append_elements(std::string& bytes, const char* data, std::span<const tl::i64> shape, const tl::i64* strides,
                     tl::i64 size) {
  if (shape.empty() || (shape.size() == 1 && *strides == 1)) {
    append(bytes, data, (shape.empty() ? 1 : shape[0]) * size);
    return;
  }
  for (tl::i64 index = 0; index < shape[0]; ++index) {
    append_elements(bytes, data + index * *strides * size, shape.subspan(1), strides + 1, size);
  }
}

/// Empty for a tensor that cannot be read here.
std::string memory_of(PyObject* tensor, GuardKind kind) {
  Array array;
  tl::Argument place{};
  std::string bytes;
  if (!read_array(tensor, array, place) || (kind == GuardKind::Elements && !array.type.device.is_host_memory()))
    return bytes;
  const std::span<const tl::i64> shape(place.shape, array.type.rank);
  bytes = {static_cast<char>(array.type.dtype), static_cast<char>(array.type.rank)};
  append(bytes, shape.data(), shape.size());
  if (kind == GuardKind::Layout) {
    append(bytes, place.strides, shape.size());
    append(bytes, static_cast<void* const*>(&place.data));
  } else if (std::ranges::count(shape, 0) == 0) {
    append_elements(bytes, static_cast<const char*>(place.data), shape, place.strides, info(array.type.dtype).bytes);
  }
  return bytes;
}

bool all_hold(const std::vector<Guard>& guards) { return std::ranges::all_of(guards, &Guard::holds); }

int traverse_guards(PyObject* self, visitproc visit, void* arg) {
  Py_VISIT(Py_TYPE(self));
  return nb::inst_ready(self) ? nb::inst_ptr<Guards>(self)->traverse(visit, arg) : 0;
}

int clear_guards(PyObject* self) {
  if (nb::inst_ready(self)) const Guards dropped = std::exchange(*nb::inst_ptr<Guards>(self), {});
  return 0;
}

}  // namespace

Guard::Guard(GuardKind kind, nb::object holder, nb::object key, Frozen value)
    : kind_(kind), holder_(std::move(holder)), key_(std::move(key)), value_(std::move(value)) {
  PyObject* object = holder_.ptr();
  const bool fits = (kind != GuardKind::Entry || PyDict_Check(object)) &&
                    (kind != GuardKind::Cell || PyCell_Check(object)) &&
                    (kind != GuardKind::Result || PyTuple_Check(key_.ptr())) &&
                    (kind != GuardKind::Function || PyFunction_Check(object));
  if (!fits) throw nb::type_error("this kind of guard cannot read such an object");
  if (kind == GuardKind::Contents) value_ = Frozen::contents(holder_);
  if (kind == GuardKind::Layout || kind == GuardKind::Elements) {
    Torch::find();
    memory_ = memory_of(object, kind);
  }
  if (kind == GuardKind::Function) {
    key_ = nb::borrow(PyFunction_GET_CODE(object));
    defaults_ = nb::borrow(PyFunction_GET_DEFAULTS(object));
    keyword_defaults_ = nb::borrow(PyFunction_GET_KW_DEFAULTS(object));
    value_ = keyword_defaults_.is_valid() ? Frozen::contents(keyword_defaults_) : Frozen::shallow({});
  }
}

bool Guard::holds() const {
  PyObject* holder = holder_.ptr();
  switch (kind_) {
    case GuardKind::Entry: return value_.matches(nb::borrow(PyDict_GetItem(holder, key_.ptr())).ptr());
    case GuardKind::Cell: return value_.matches(nb::borrow(PyCell_GET(holder)).ptr());
    case GuardKind::Attribute: return value_.matches(find_attribute(holder, key_.ptr()).ptr());
    case GuardKind::Contents: return value_.matches(holder);
    case GuardKind::Result: return value_.matches(result_or_null(PyObject_Call(holder, key_.ptr(), nullptr)).ptr());
    case GuardKind::Function:
      return PyFunction_GET_CODE(holder) == key_.ptr() && PyFunction_GET_DEFAULTS(holder) == defaults_.ptr() &&
             PyFunction_GET_KW_DEFAULTS(holder) == keyword_defaults_.ptr() && value_.matches(keyword_defaults_.ptr());
    case GuardKind::Layout:
    case GuardKind::Elements: break;
  }
  return !memory_.empty() && memory_of(holder, kind_) == memory_;
}

PyObject* Guard::sole_source() const {
  const bool reads_dict = kind_ == GuardKind::Entry || kind_ == GuardKind::Contents;
  if (!reads_dict || !PyDict_CheckExact(holder_.ptr())) return nullptr;
  const bool is_enough = kind_ == GuardKind::Entry ? value_.always_matches_itself() : value_.parts_match_themselves();
  return is_enough ? holder_.ptr() : nullptr;
}

int Guard::traverse(visitproc visit, void* arg) const {
  for (const nb::object* object : {&holder_, &key_, &defaults_, &keyword_defaults_}) Py_VISIT(object->ptr());
  return value_.traverse(visit, arg);
}

Guards::Guards(nb::handle guards) {
  std::unordered_map<PyObject*, std::size_t> positions;
  const auto add = [&](const Guard& guard) {
    PyObject* dict = guard.sole_source();
    if (dict == nullptr) {
      others_.push_back(guard);
      return;
    }
    const auto [position, is_new] = positions.try_emplace(dict, groups_.size());
    if (is_new) groups_.push_back({.dict = dict, .version = 0});
    groups_[position->second].guards.push_back(guard);
  };
  for (const nb::handle each : guards) {
    if (nb::isinstance<Guard>(each)) {
      add(nb::cast<const Guard&>(each));
      continue;
    }
    const auto& several = nb::cast<const Guards&>(each);
    for (const Group& group : several.groups_) std::ranges::for_each(group.guards, add);
    std::ranges::for_each(several.others_, add);
  }
}

bool Guards::hold() const {
  for (const Group& group : groups_) {
    const std::uint64_t version = version_of(group.dict);
    if (version == group.version && version != 0) continue;
    if (!all_hold(group.guards)) return false;
    group.version = version;
  }
  return all_hold(others_);
}

int Guards::traverse(visitproc visit, void* arg) const {
  for (const Group& group : groups_) {
    for (const Guard& guard : group.guards) {
      if (const int stop = guard.traverse(visit, arg)) return stop;
    }
  }
  for (const Guard& guard : others_) {
    if (const int stop = guard.traverse(visit, arg)) return stop;
  }
  return 0;
}

void bind_guards(nb::module_& module) {
  using namespace nb::literals;
  nb::enum_<GuardKind>(module, "GuardKind")
      .value("Entry", GuardKind::Entry)
      .value("Cell", GuardKind::Cell)
      .value("Attribute", GuardKind::Attribute)
      .value("Contents", GuardKind::Contents)
      .value("Result", GuardKind::Result)
      .value("Function", GuardKind::Function)
      .value("Layout", GuardKind::Layout)
      .value("Elements", GuardKind::Elements);

  const auto of_nothing = [](Guard* self, GuardKind kind, nb::object holder, nb::object key) {
    new (self) Guard(kind, std::move(holder), std::move(key), Frozen::shallow({}));
  };
  const auto of_value = [](Guard* self, GuardKind kind, nb::object holder, nb::object key, nb::handle value,
                           bool is_copy) {
    new (self) Guard(kind, std::move(holder), std::move(key), is_copy ? Frozen::copy(value) : Frozen::shallow(value));
  };
  nb::class_<Guard>(module, "Guard",
                    "One read, and what it gave. With no value, there was none. With `is_copy`, each read makes a new "
                    "object, which counts by its contents.")
      .def("__init__", of_nothing, "kind"_a, "holder"_a, "key"_a = nb::none())
      .def("__init__", of_value, "kind"_a, "holder"_a, "key"_a.none(), "value"_a.none(), "is_copy"_a = false)
      .def_prop_ro("kind", &Guard::kind)
      .def_prop_ro("holder", &Guard::holder)
      .def_prop_ro("key", &Guard::key)
      .def("holds", &Guard::holds);

  static const auto slots = std::to_array<PyType_Slot>({{Py_tp_traverse, reinterpret_cast<void*>(traverse_guards)},
                                                        {Py_tp_clear, reinterpret_cast<void*>(clear_guards)},
                                                        {}});
  nb::class_<Guards>(module, "Guards", "Guards that must all hold.", nb::type_slots(slots.data()))
      .def(nb::init<nb::handle>(), "guards"_a)
      .def("hold", &Guards::hold);
}

}  // namespace tw::bindings
