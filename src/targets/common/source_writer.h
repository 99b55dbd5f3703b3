#pragma once

#include <string>

#include "support/error.h"
#include "support/text.h"

namespace tw {

/// Indented C-family text.
class SourceWriter {
 public:
  template <class... Parts>
  void line(const Parts&... parts) {
    write(cat(parts...));
  }
  /// A line that ends in an opening brace.
  template <class... Parts>
  void open(const Parts&... parts) {
    write(cat(parts..., sizeof...(parts) > 0 ? " {" : "{"));
    ++depth_;
  }
  void close(std::string_view after = "");
  void close_to(int depth);
  [[nodiscard]] int depth() const { return depth_; }

  /// Ties the next line to the user's, for debuggers.
  void locate(const Location& where);

  [[nodiscard]] const std::string& text() const { return text_; }
  /// Of the calls that wrote a line.
  [[nodiscard]] std::size_t line_count() const { return line_count_; }

 private:
  void write(const std::string& line);

  std::string text_;
  std::size_t line_count_ = 0;
  int depth_ = 0;
};

/// Any text as a C++ literal. Whatever could end the string or the line, or start a trigraph, becomes an octal escape.
std::string string_literal(std::string_view text);

}  // namespace tw
