// Remembers what a graph of Python objects holds, and tells in microseconds whether it still does.
#include <algorithm>
#include <bit>
#include <cstdint>
#include <ranges>
#include <span>
#include <unordered_set>
#include <variant>
#include <vector>

#include "bindings/bindings.h"
#include "bindings/launch/arrays.h"
#include "bindings/launch/torch.h"

namespace tw::bindings {
namespace {

/// While this is the same and not 0, the dict has not changed. Python 3.12 gave it up.
std::uint64_t version_of([[maybe_unused]] PyObject* dict) {
#if PY_VERSION_HEX < 0x030C0000
  return reinterpret_cast<PyDictObject*>(dict)->ma_version_tag;
#else
  return 0;
#endif
}

/// A step of decoding leaves nothing of a model's objects in the processor's caches. These may have been freed.
void prefetch(std::uintptr_t address, std::size_t lines) {
  constexpr std::size_t kLineBytes = 64;
  for (std::size_t line = 0; line < lines; ++line) {
    __builtin_prefetch(std::bit_cast<const void*>(address + line * kLineBytes));
  }
}

struct Entry {
  PyObject* key;
  PyObject* value;
};

/// A null value stands for any.
struct WholeDict {
  std::vector<Entry> entries;
  std::uint64_t version;

  bool holds(PyObject* dict) {
    if (version != 0 && version == version_of(dict)) return true;
    if (static_cast<std::size_t>(PyDict_GET_SIZE(dict)) != entries.size()) return false;
    Py_ssize_t position = 0;
    for (const Entry& entry : entries) {
      Entry now{};
      PyDict_Next(dict, &position, &now.key, &now.value);
      if (now.key != entry.key || (entry.value != nullptr && now.value != entry.value)) return false;
    }
    version = version_of(dict);
    return true;
  }
};

/// A null value stands for a key that is absent.
struct SomeKeys {
  std::vector<Entry> entries;
  std::uint64_t version;

  bool holds(PyObject* dict) {
    if (version != 0 && version == version_of(dict)) return true;
    const auto is_same = [&](const Entry& entry) { return PyDict_GetItem(dict, entry.key) == entry.value; };
    if (!std::ranges::all_of(entries, is_same)) return false;
    version = version_of(dict);
    return true;
  }
};

/// Python changes a class's version, or sets it to 0, when the class or one of its bases changes.
struct ClassAttributes {
  std::vector<Entry> entries;
  unsigned version;

  bool holds(PyObject* object) {
    auto* type = reinterpret_cast<PyTypeObject*>(object);
    if (version != 0 && version == type->tp_version_tag) return true;
    const auto is_same = [&](const Entry& entry) { return _PyType_Lookup(type, entry.key) == entry.value; };
    if (!std::ranges::all_of(entries, is_same)) return false;
    version = type->tp_version_tag;
    return true;
  }
};

std::span<PyObject*> items_of(PyObject* sequence) {
  return {PySequence_Fast_ITEMS(sequence), static_cast<std::size_t>(PySequence_Fast_GET_SIZE(sequence))};
}

struct Items {
  std::vector<PyObject*> items;

  bool holds(PyObject* sequence) const { return std::ranges::equal(items_of(sequence), items); }
};

struct InstanceDict {
  PyObject* dict;

  bool holds(PyObject* object) const { return take_result(PyObject_GenericGetDict(object, nullptr)).ptr() == dict; }
};

struct Function {
  PyObject* code;
  PyObject* defaults;
  PyObject* keyword_defaults;

  bool holds(PyObject* function) const {
    return PyFunction_GET_CODE(function) == code && PyFunction_GET_DEFAULTS(function) == defaults &&
           PyFunction_GET_KW_DEFAULTS(function) == keyword_defaults;
  }
};

struct Cell {
  PyObject* value;

  bool holds(PyObject* cell) const { return PyCell_GET(cell) == value; }
};

/// Where a tensor's elements lie, and not what they are.
struct Layout {
  bool is_readable = false;
  ArrayType type;
  void* data = nullptr;
  std::vector<std::int64_t> shape_and_strides;
  std::uintptr_t implementation;

  explicit Layout(PyObject* tensor) : implementation(nb::cast<std::uintptr_t>(nb::handle(tensor).attr("_cdata"))) {
    Array array;
    tl::Argument argument{};
    is_readable = reread_array(tensor, Library::Torch, array, argument);
    if (!is_readable) return;
    type = array.type;
    data = argument.data;
    shape_and_strides.assign(argument.shape, argument.shape + type.rank);
    shape_and_strides.insert(shape_and_strides.end(), argument.strides, argument.strides + type.rank);
  }

  bool holds(PyObject* tensor) const {
    Array array;
    tl::Argument argument{};
    if (!reread_array(tensor, Library::Torch, array, argument)) return !is_readable;
    const auto strides = shape_and_strides.begin() + type.rank;
    return is_readable && array.type == type && argument.data == data &&
           std::equal(shape_and_strides.begin(), strides, argument.shape) &&
           std::equal(strides, shape_and_strides.end(), argument.strides);
  }
};

struct OnlyType {
  static bool holds(PyObject* /*object*/) { return true; }
};

struct Watch {
  PyObject* object;
  PyTypeObject* type;
  std::variant<OnlyType, WholeDict, SomeKeys, ClassAttributes, Items, InstanceDict, Function, Cell, Layout> state;

  void fetch_ahead() const {
    prefetch(std::bit_cast<std::uintptr_t>(object), 2);
    if (const auto* layout = std::get_if<Layout>(&state)) {
      prefetch(layout->implementation, 4);
      prefetch(std::bit_cast<std::uintptr_t>(layout->shape_and_strides.data()), 1);
    }
  }
};

/// A model holds its snapshots, so they must not keep it or its weights alive. They need not: watches are checked in
/// order, so an object that an earlier one has just found in its place is alive. If it is another object at the same
/// address, its own watch compares it afresh. All else is compared by address alone, and so must be kept.
class Snapshot {
 public:
  explicit Snapshot(nb::handle root) : root_(root.ptr()) { found_.insert(root_); }

  void watch_dict(const nb::dict& dict, const nb::set& ignored) {
    WholeDict state{.entries = {}, .version = version_of(dict.ptr())};
    for (const auto [key, value] : dict)
      state.entries.push_back({keep(key.ptr()), ignored.contains(key) ? nullptr : find(value.ptr())});
    add(dict, std::move(state));
  }

  void watch_keys(const nb::dict& dict, const nb::iterable& keys) {
    SomeKeys state{.entries = {}, .version = version_of(dict.ptr())};
    for (const nb::handle key : keys)
      state.entries.push_back({keep(key.ptr()), keep(PyDict_GetItem(dict.ptr(), key.ptr()))});
    add(dict, std::move(state));
  }

  void watch_class(const nb::type_object& object, const nb::iterable& names) {
    auto* type = reinterpret_cast<PyTypeObject*>(object.ptr());
    ClassAttributes state{.entries = {}, .version = 0};
    for (const nb::handle name : names)
      state.entries.push_back({keep(name.ptr()), keep(_PyType_Lookup(type, nb::cast<nb::str>(name).ptr()))});
    add(object, std::move(state));
  }

  void watch_items(nb::handle sequence) {
    if (!PyList_Check(sequence.ptr()) && !PyTuple_Check(sequence.ptr())) throw nb::type_error("not a list or a tuple");
    Items state;
    for (PyObject* item : items_of(sequence.ptr())) state.items.push_back(find(item));
    add(sequence, std::move(state));
  }

  void watch_instance(nb::handle object) {
    add(object, InstanceDict{find(take_result(PyObject_GenericGetDict(object.ptr(), nullptr)).ptr())});
  }

  void watch_function(nb::handle object) {
    PyObject* function = object.ptr();
    if (!PyFunction_Check(function)) throw nb::type_error("not a function");
    add(object, Function{keep(PyFunction_GET_CODE(function)), keep(PyFunction_GET_DEFAULTS(function)),
                         keep(PyFunction_GET_KW_DEFAULTS(function))});
    if (PyObject* closure = PyFunction_GET_CLOSURE(function))
      for (PyObject* cell : items_of(closure)) add(cell, Cell{keep(PyCell_GET(cell))});
  }

  void watch_tensor(nb::handle tensor) {
    const Torch* torch = Torch::find();
    if (torch == nullptr || !torch->is_plain_tensor(tensor.ptr())) throw nb::type_error("not a plain tensor");
    add(tensor, Layout(tensor.ptr()));
  }

  void watch_type(nb::handle object) { add(object, OnlyType{}); }

  /// What must live as long as this does. A Python list holds it, where the cyclic collector can see it.
  nb::list finish() {
    nb::list kept;
    for (const nb::object& object : alive_)
      if (kept_.contains(object.ptr()) || !watched_.contains(object.ptr())) kept.append(object);
    alive_ = {};
    found_ = kept_ = watched_ = {};
    return kept;
  }

  bool holds(nb::handle root) {
    constexpr std::size_t kAhead = 16;
    if (root.ptr() != root_) return false;
    for (std::size_t index = 0; index < watches_.size(); ++index) {
      if (index + kAhead < watches_.size()) watches_[index + kAhead].fetch_ahead();
      Watch& watch = watches_[index];
      if (Py_TYPE(watch.object) != watch.type) return false;
      if (!std::visit([&](auto& state) { return state.holds(watch.object); }, watch.state)) return false;
    }
    return true;
  }

 private:
  PyObject* find(PyObject* object) {
    if (found_.insert(object).second) alive_.push_back(nb::borrow(object));
    return object;
  }

  PyObject* keep(PyObject* object) {
    if (object != nullptr) kept_.insert(find(object));
    return object;
  }

  template <class State>
  void add(nb::handle object, State state) {
    if (!found_.contains(object.ptr())) keep(object.ptr());
    watched_.insert(object.ptr());
    keep(object.type().ptr());
    watches_.push_back({object.ptr(), Py_TYPE(object.ptr()), std::move(state)});
  }

  PyObject* root_;
  std::vector<Watch> watches_;
  // Until `finish`:
  std::vector<nb::object> alive_;
  std::unordered_set<PyObject*> found_;
  std::unordered_set<PyObject*> kept_;
  std::unordered_set<PyObject*> watched_;
};

}  // namespace

void bind_snapshot(nb::module_& module) {
  using nb::literals::operator""_a;
  nb::class_<Snapshot>(module, "Snapshot", nb::dynamic_attr(),
                       "What some objects hold. One that is reached from the root and is watched is not kept alive.")
      .def(nb::init<nb::handle>(), "root"_a.none())
      .def("watch_dict", &Snapshot::watch_dict, "dict"_a, "ignored"_a, "Its keys, and the values of those not ignored.")
      .def("watch_keys", &Snapshot::watch_keys, "dict"_a, "keys"_a, "The values of these keys, or their absence.")
      .def("watch_class", &Snapshot::watch_class, "type"_a, "names"_a, "What it has or inherits under these names.")
      .def("watch_items", &Snapshot::watch_items, "sequence"_a)
      .def("watch_instance", &Snapshot::watch_instance, "object"_a, "Its class, and which dict has its attributes.")
      .def("watch_function", &Snapshot::watch_function, "function"_a, "Its code, its defaults and its closure.")
      .def("watch_tensor", &Snapshot::watch_tensor, "tensor"_a, "Its address, dtype, device, shape and strides.")
      .def("watch_type", &Snapshot::watch_type, "object"_a)
      .def(
          "finish", [](nb::pointer_and_handle<Snapshot> self) { self.h.attr("kept") = self.p->finish(); },
          "Call it once, after the last watch.")
      .def("holds", &Snapshot::holds, "root"_a.none(), "Whether nothing that is watched has changed.");
}

}  // namespace tw::bindings
