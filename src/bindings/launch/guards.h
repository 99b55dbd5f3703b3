// What a recording read from outside its arguments, and whether that is still so.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "bindings/launch/frozen.h"

namespace tw::bindings {

/// What a guard reads.
enum class GuardKind : std::uint8_t {
  Entry,      ///< `holder[key]`, of a dict.
  Cell,       ///< The value of a closure's variable.
  Attribute,  ///< `getattr(holder, key)`.
  Contents,   ///< The items of a container, or the bytes of a buffer.
  Result,     ///< `holder(*key)`.
  Function,   ///< A function's code and defaults.
  Layout,     ///< A tensor's dtype, shape, strides and address.
  Elements,   ///< A tensor's dtype, shape and elements.
};

/// One read, and what it gave.
class Guard {
 public:
  /// `value` is what an entry, a cell, an attribute or a call gave. The other kinds are read here.
  Guard(GuardKind kind, nb::object holder, nb::object key, Frozen value);

  [[nodiscard]] bool holds() const;
  [[nodiscard]] GuardKind kind() const { return kind_; }
  [[nodiscard]] nb::object holder() const { return holder_; }
  [[nodiscard]] nb::object key() const { return key_; }
  /// The dict whose staying unchanged is enough for this to hold, or null.
  [[nodiscard]] PyObject* sole_source() const;

  int traverse(visitproc visit, void* arg) const;

 private:
  GuardKind kind_;
  nb::object holder_;
  nb::object key_;
  Frozen value_;
  nb::object defaults_;
  nb::object keyword_defaults_;
  std::string memory_;
};

/// Guards that must all hold. Those on one dict, such as a module's globals, cost one comparison until it changes.
class Guards {
 public:
  Guards() = default;
  /// From an iterable of `Guard`s and `Guards`.
  explicit Guards(nb::handle guards);

  [[nodiscard]] bool hold() const;

  int traverse(visitproc visit, void* arg) const;

 private:
  struct Group {
    PyObject* dict;
    mutable std::uint64_t version;  ///< The last at which the guards held, or 0.
    std::vector<Guard> guards;
  };

  std::vector<Group> groups_;
  std::vector<Guard> others_;
};

void bind_guards(nb::module_& module);

}  // namespace tw::bindings
