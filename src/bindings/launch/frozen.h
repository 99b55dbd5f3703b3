#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "bindings/launch/python.h"

namespace tw::bindings {

/// A Python value as it was when a kernel was recorded. Another value matches if the kernel could not tell the two
/// apart: 1, 1.0 and True all differ, as do 0.0 and -0.0, and a list that has changed no longer matches itself.
class Frozen {
 public:
  /// Matches everything.
  Frozen() = default;
  /// Takes containers and dataclasses by content. Other objects count by identity: the recording guards whatever it
  /// reads of them.
  static Frozen deep(nb::handle value);
  /// Takes whatever can change, such as a list, by identity.
  static Frozen shallow(nb::handle value);
  /// Like `deep`, for a value that is made anew each time. An object whose class hashes it by value counts by `==`.
  static Frozen copy(nb::handle value);
  /// A container by its items, each taken shallowly, or a buffer by its bytes.
  static Frozen contents(nb::handle container);

  [[nodiscard]] bool matches_everything() const { return kind_ == Kind::Anything; }
  [[nodiscard]] bool always_matches_itself() const { return always_matches_itself_; }
  [[nodiscard]] bool parts_match_themselves() const;
  /// Null stands for a name that is not bound.
  [[nodiscard]] bool matches(PyObject* value) const {
    return (value == sample_.ptr() && always_matches_itself_) || matches_contents(value);
  }

  int traverse(visitproc visit, void* arg) const;

 private:
  enum class Kind : std::uint8_t {
    Anything,
    Identical,
    Float,
    Equal,
    Bytes,     ///< It offers a buffer, whose contents and shape are `bytes_`.
    Sequence,  ///< `parts_` are its items.
    Mapping,   ///< `parts_` are its keys and values, alternating.
    Record,    ///< Any object of the sample's class with these `attributes_`.
  };
  struct Freezer;

  [[nodiscard]] bool matches_contents(PyObject* value) const;
  [[nodiscard]] bool matches_items(PyObject* value) const;
  [[nodiscard]] bool matches_entries(PyObject* dict) const;
  [[nodiscard]] bool matches_attributes(PyObject* value) const;

  Kind kind_ = Kind::Anything;
  bool always_matches_itself_ = true;
  nb::object sample_;
  std::vector<Frozen> parts_;
  std::vector<Frozen> attributes_;  ///< Names and values, alternating. A container of a derived class has some too.
  std::string bytes_;
};

/// Takes the result of a C API call. Null, with no exception set, if that raised an ordinary error.
nb::object result_or_null(PyObject* result);

/// The attribute, or null with no exception set.
nb::object find_attribute(PyObject* object, PyObject* name);

}  // namespace tw::bindings
