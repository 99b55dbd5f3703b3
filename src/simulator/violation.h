#pragma once

#include <sstream>
#include <stdexcept>

namespace tl::sim {

/// The kernel did what the chip would not do, or not always alike.
struct Violation : std::runtime_error {
  using std::runtime_error::runtime_error;
};

template <class... Parts>
[[noreturn]] void violate(const Parts&... parts) {
  std::ostringstream text;
  (text << ... << parts);
  throw Violation(text.str());
}

template <class... Parts>
void require(bool holds, const Parts&... parts) {
  if (!holds) [[unlikely]] {
    violate(parts...);
  }
}

}  // namespace tl::sim
