#pragma once

#include <string>
#include <utility>
#include <vector>

#include "support/error.h"
#include "support/text.h"

namespace tw {

struct Op;

/// Indented C-family text.
class SourceWriter {
 public:
  /// While it lives, what is written is on behalf of this op.
  class OnBehalf {
   public:
    OnBehalf(SourceWriter& writer, const Op& op) : writer_(writer), outer_(std::exchange(writer.owner_, &op)) {}
    OnBehalf(const OnBehalf&) = delete;
    OnBehalf& operator=(const OnBehalf&) = delete;
    ~OnBehalf() { writer_.owner_ = outer_; }

   private:
    SourceWriter& writer_;
    const Op* outer_;
  };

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
  /// For each line of the text. Null where no op is behind it.
  [[nodiscard]] const std::vector<const Op*>& owners() const { return owners_; }

 private:
  void write(const std::string& line);

  std::string text_;
  std::size_t line_count_ = 0;
  int depth_ = 0;
  const Op* owner_ = nullptr;
  std::vector<const Op*> owners_;
};

/// Any text as a C++ literal. Whatever could end the string or the line, or start a trigraph, becomes an octal escape.
std::string string_literal(std::string_view text);

}  // namespace tw
