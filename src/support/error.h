#pragma once

#include <cstdint>
#include <memory>
#include <stdexcept>
#include <string>
#include <vector>

namespace tw {

/// A line of the user's program.
struct SourceLine {
  std::string file;
  int line = 0;
  std::string text;   ///< The line itself, where the front end could read it.
  std::string label;  ///< The semantic label in force there.
};
/// Null when no line of the user's is responsible.
using Location = std::shared_ptr<const SourceLine>;

/// Each kind is one exception class in Python.
enum class ErrorKind : std::uint8_t {
  Type,
  Value,
  Shape,
  Index,
  ZeroDivision,
  Check,
  Unsupported,
  Memory,
  Toolchain,
  Simulation,
  Internal,  ///< A broken invariant: our mistake, never the user's.
};

/// `what()` is "file:line: message", followed by the line's text.
class Error : public std::runtime_error {
 public:
  Error(ErrorKind kind, const std::string& message, Location where = nullptr);

  [[nodiscard]] ErrorKind kind() const { return kind_; }
  [[nodiscard]] const std::string& message() const { return message_; }
  [[nodiscard]] const Location& where() const { return where_; }

 private:
  ErrorKind kind_;
  std::string message_;
  Location where_;
};

[[noreturn]] void internal_error(const std::string& message);

}  // namespace tw
