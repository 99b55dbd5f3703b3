#include "bindings/launch/frozen.h"

#include <algorithm>
#include <bit>
#include <optional>

namespace tw::bindings {
namespace {

std::optional<std::string> buffer_contents(PyObject* value) {
  Py_buffer view{};
  if (PyObject_CheckBuffer(value) == 0) return std::nullopt;
  if (PyObject_GetBuffer(value, &view, PyBUF_RECORDS_RO) != 0) PyErr_Clear();
  // NumPy has no format for some dtypes.
  if (view.obj == nullptr && PyObject_GetBuffer(value, &view, PyBUF_STRIDES) != 0) {
    PyErr_Clear();
    return std::nullopt;
  }
  std::string contents(view.len, '\0');
  const bool copied = PyBuffer_ToContiguous(contents.data(), &view, view.len, 'C') == 0;
  for (int dim = 0; dim < view.ndim; ++dim) contents += ',' + std::to_string(view.shape[dim]);
  if (view.format != nullptr) contents += view.format;
  PyBuffer_Release(&view);
  if (!copied) nb::raise_python_error();
  return contents;
}

bool is_value_like(PyObject* value) {
  return PyLong_Check(value) || PyUnicode_Check(value) || PyBytes_Check(value) || PyRange_Check(value) ||
         PyMethod_Check(value) || PyCFunction_Check(value);
}

bool is_collection(PyObject* value) {
  return PyList_Check(value) || PyTuple_Check(value) || PyAnySet_Check(value) ||
         std::string_view(Py_TYPE(value)->tp_name) == "collections.deque";
}

/// An OrderedDict keeps its order apart from the dict that it is.
nb::object entries_of(PyObject* dict) {
  return take_result(PyODict_Check(dict) ? PyMapping_Items(dict) : PyDict_Items(dict));
}

bool is_hashed_by_value(PyObject* value) {
  const hashfunc hash = Py_TYPE(value)->tp_hash;
  return hash != PyBaseObject_Type.tp_hash && hash != PyObject_HashNotImplemented &&
         PyIndex_Check(value) == 0;  // A PyTorch tensor is hashed by identity, and its `==` gives no bool.
}

/// Whether it is no more than its attributes.
bool is_record(PyObject* value) {
  static PyObject* const fields = interned("__dataclass_fields__");
  return class_defines(value, fields) || PySlice_Check(value) || PyComplex_Check(value) ||
         std::string_view(Py_TYPE(value)->tp_name) == "types.SimpleNamespace";
}

nb::list state_names(nb::handle value) {
  nb::list names;
  if (PySlice_Check(value.ptr())) return nb::list(nb::make_tuple("start", "stop", "step"));
  if (PyComplex_Check(value.ptr())) return nb::list(nb::make_tuple("real", "imag"));
  static PyObject* const factory = interned("default_factory");
  if (PyDict_Check(value.ptr()) && class_defines(value.ptr(), factory)) names.append(nb::handle(factory));
  if (nb::hasattr(value, "__dict__")) names.append("__dict__");
  const nb::object slots = nb::module_::import_("copyreg").attr("_slotnames")(value.type());
  names.extend(slots);
  return names;
}

}  // namespace

struct Frozen::Freezer {
  static constexpr std::size_t kMaxDepth = 64;
  std::size_t levels;  ///< How many levels of containers count by their contents. Tuples always do.
  bool trusts_equality = false;
  std::vector<PyObject*> open;

  Frozen freeze(PyObject* value) {
    Frozen frozen;
    frozen.kind_ = Kind::Identical;
    frozen.sample_ = nb::borrow(value);
    if (value == nullptr || open.size() == kMaxDepth || std::ranges::count(open, value) != 0) return frozen;
    open.push_back(value);
    frozen.kind_ = describe(value, frozen);
    open.pop_back();
    frozen.always_matches_itself_ =
        (frozen.kind_ <= Kind::Equal || PyTuple_Check(value)) && frozen.parts_match_themselves();
    return frozen;
  }

  Kind describe(PyObject* value, Frozen& frozen) {
    if (PyFloat_Check(value)) return Kind::Float;
    if (is_value_like(value)) return Kind::Equal;
    if (open.size() > levels && !PyTuple_Check(value)) return Kind::Identical;
    const Kind kind = describe_contents(value, frozen);
    const bool is_derived = kind != Kind::Identical && kind != Kind::Bytes && !PyTuple_CheckExact(value) &&
                            !PyList_CheckExact(value) && !PyDict_CheckExact(value);
    if (levels == kMaxDepth && is_derived) {
      for (const nb::handle name : state_names(value)) {
        frozen.attributes_.push_back(freeze(name.ptr()));
        frozen.attributes_.push_back(freeze(find_attribute(value, name.ptr()).ptr()));
      }
    }
    return kind == Kind::Identical && trusts_equality && is_hashed_by_value(value) ? Kind::Equal : kind;
  }

  Kind describe_contents(PyObject* value, Frozen& frozen) {
    if (is_collection(value)) {
      for (const nb::handle item : nb::list(nb::handle(value))) frozen.parts_.push_back(freeze(item.ptr()));
      return Kind::Sequence;
    }
    if (PyDict_Check(value)) {
      for (const nb::handle entry : entries_of(value)) {
        for (const nb::handle part : entry) frozen.parts_.push_back(freeze(part.ptr()));
      }
      return Kind::Mapping;
    }
    if (std::optional<std::string> contents = buffer_contents(value)) {
      frozen.bytes_ = std::move(*contents);
      return Kind::Bytes;
    }
    return is_record(value) ? Kind::Record : Kind::Identical;
  }
};

Frozen Frozen::deep(nb::handle value) { return Freezer{.levels = Freezer::kMaxDepth}.freeze(value.ptr()); }

Frozen Frozen::shallow(nb::handle value) { return Freezer{.levels = 0}.freeze(value.ptr()); }

Frozen Frozen::copy(nb::handle value) {
  return Freezer{.levels = Freezer::kMaxDepth, .trusts_equality = true}.freeze(value.ptr());
}

Frozen Frozen::contents(nb::handle container) { return Freezer{.levels = 1}.freeze(container.ptr()); }

bool Frozen::parts_match_themselves() const {
  return std::ranges::all_of(parts_, &Frozen::always_matches_itself_) &&
         std::ranges::all_of(attributes_, &Frozen::always_matches_itself_);
}

bool Frozen::matches_contents(PyObject* value) const {
  PyObject* sample = sample_.ptr();
  if (kind_ == Kind::Anything) return true;
  if (value == nullptr || sample == nullptr || Py_TYPE(value) != Py_TYPE(sample)) return false;
  switch (kind_) {
    case Kind::Float:
      return std::bit_cast<std::uint64_t>(PyFloat_AS_DOUBLE(value)) ==
             std::bit_cast<std::uint64_t>(PyFloat_AS_DOUBLE(sample));
    case Kind::Equal: return nb::handle(value).equal(sample_);
    case Kind::Bytes: {
      // Equal bytes mean other numbers in another dtype.
      static PyObject* const dtype_name = interned("dtype");
      const nb::object dtype = find_attribute(value, dtype_name);
      return buffer_contents(value) == bytes_ && (!dtype || dtype.equal(find_attribute(sample, dtype_name)));
    }
    case Kind::Sequence: return matches_items(value) && matches_attributes(value);
    case Kind::Mapping: return matches_entries(value) && matches_attributes(value);
    case Kind::Record: return matches_attributes(value);
    default: return false;
  }
}

bool Frozen::matches_items(PyObject* value) const {
  const nb::object items = take_result(PySequence_Fast(value, "not iterable"));
  for (Py_ssize_t index = 0; index < std::ssize(parts_); ++index) {
    // A comparison can run Python, which can change the list.
    if (PySequence_Fast_GET_SIZE(items.ptr()) != std::ssize(parts_)) return false;
    if (!parts_[index].matches(nb::borrow(PySequence_Fast_GET_ITEM(items.ptr(), index)).ptr())) return false;
  }
  return PySequence_Fast_GET_SIZE(items.ptr()) == std::ssize(parts_);
}

bool Frozen::matches_entries(PyObject* dict) const {
  if (PyDict_GET_SIZE(dict) * 2 != std::ssize(parts_)) return false;
  if (PyODict_Check(dict)) {
    const nb::list entries(entries_of(dict));
    if (entries.size() * 2 != parts_.size()) return false;
    for (std::size_t part = 0; part < parts_.size(); ++part) {
      const nb::object item = entries[part / 2][part % 2];
      if (!parts_[part].matches(item.ptr())) return false;
    }
    return true;
  }
  Py_ssize_t position = 0;
  PyObject* key = nullptr;
  PyObject* value = nullptr;
  for (std::size_t part = 0; part < parts_.size(); part += 2) {
    if (PyDict_Next(dict, &position, &key, &value) == 0) return false;
    const nb::object held = nb::borrow(value);
    if (!parts_[part].matches(nb::borrow(key).ptr()) || !parts_[part + 1].matches(held.ptr())) return false;
  }
  return true;
}

bool Frozen::matches_attributes(PyObject* value) const {
  for (std::size_t part = 0; part < attributes_.size(); part += 2) {
    if (!attributes_[part + 1].matches(find_attribute(value, attributes_[part].sample_.ptr()).ptr())) return false;
  }
  return true;
}

int Frozen::traverse(visitproc visit, void* arg) const {
  Py_VISIT(sample_.ptr());
  for (const std::vector<Frozen>* children : {&parts_, &attributes_}) {
    for (const Frozen& child : *children) {
      if (const int stop = child.traverse(visit, arg)) return stop;
    }
  }
  return 0;
}

nb::object result_or_null(PyObject* result) {
  if (result != nullptr || PyErr_Occurred() == nullptr) return nb::steal(result);
  if (PyErr_ExceptionMatches(PyExc_Exception) == 0) nb::raise_python_error();
  PyErr_Clear();
  return {};
}

nb::object find_attribute(PyObject* object, PyObject* name) {
  PyObject* attribute = nullptr;  // Unlike PyObject_GetAttr, these make no exception for one that is absent.
#if PY_VERSION_HEX < 0x030D0000
  _PyObject_LookupAttr(object, name, &attribute);
#else
  PyObject_GetOptionalAttr(object, name, &attribute);
#endif
  return result_or_null(attribute);
}

}  // namespace tw::bindings
