#pragma once

#include <string>
#include <vector>

#include "export/library.h"

namespace tw::exported {

/// The name if C and C++ leave it free, and otherwise one like it.
std::string identifier(const std::string& name, const std::string& fallback);

/// Distinct identifiers for a function's parameters, then for its results.
std::vector<std::string> parameter_names(const Function& function);

/// One function of the C interface.
struct Prototype {
  std::string symbol;
  std::string declaration;
};
Prototype typed_prototype(const Library& library, const Function& function, bool only_shapes);
Prototype call_prototype(const Library& library);
Prototype error_prototype(const Library& library);

std::string print_header(const Library& library);

/// Overloads are numbered through all of a library's functions.
std::string entry_name(std::size_t overload, std::size_t isa);

/// The tables that runtime/exported.h takes, and the definitions of the C interface.
std::string print_front(const Library& library);

}  // namespace tw::exported
