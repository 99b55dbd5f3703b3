// Reads the words, numbers and expressions of one line of the IR's text.
#pragma once

#include <algorithm>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "ir/sym.h"
#include "support/error.h"

namespace tw {

using SymbolTable = std::unordered_map<std::string, Sym>;

/// Each function skips the spaces before what it reads. One that finds something else throws a Value error.
class Scanner {
 public:
  /// Both must outlive it.
  Scanner(const Location& line, const SymbolTable& symbols) : line_(line), rest_(line->text), symbols_(symbols) {}

  [[noreturn]] void fail(const std::string& message) const;

  /// Whether nothing is left but a comment.
  bool at_end();
  /// The next word, which stays unread; empty if there is none.
  std::string_view peek_word();
  /// Reads this word or punctuation, if it is next.
  bool accept(std::string_view token);
  void expect(std::string_view token);

  template <class Enum>
  std::optional<Enum> accept_one_of(std::span<const std::string_view> keywords) {
    const auto found = std::ranges::find_if(keywords, [&](std::string_view each) { return accept(each); });
    return found == keywords.end() ? std::nullopt : std::optional(static_cast<Enum>(found - keywords.begin()));
  }

  std::string word();
  std::string quoted();
  std::int64_t integer();
  double real();
  Sym expression();
  /// Whether an expression starts here.
  bool at_expression();

  /// "[a, b]"
  template <class Read>
  auto list(const Read& read) {
    std::vector<decltype(read())> items;
    expect("[");
    while (!accept("]")) {
      if (!items.empty()) expect(",");
      items.push_back(read());
    }
    return items;
  }
  std::vector<Sym> expressions() {
    return list([&] { return expression(); });
  }

 private:
  void skip_spaces();
  [[noreturn]] void expected(std::string_view what) const;
  template <class Number>
  Number number();
  Sym sum();
  Sym term();
  Sym factor();

  const Location& line_;
  std::string_view rest_;
  const SymbolTable& symbols_;
  int depth_ = 0;
};

/// The axis that a word such as "a0" names.
std::optional<Sym> named_axis(std::string_view word);

}  // namespace tw
