#include "ir/scanner.h"

#include <charconv>

#include "support/text.h"

namespace tw {
namespace {

bool is_digit(char letter) { return letter >= '0' && letter <= '9'; }
bool is_in_word(char letter) {
  return is_digit(letter) || letter == '_' || (letter >= 'a' && letter <= 'z') || (letter >= 'A' && letter <= 'Z');
}

}  // namespace

std::optional<Sym> named_axis(std::string_view word) {
  for (int axis = 0; word.starts_with('a') && axis < Sym::kMaxAxes; ++axis) {
    if (word == Sym::axis(axis).name()) return Sym::axis(axis);
  }
  return std::nullopt;
}

void Scanner::fail(const std::string& message) const { throw Error(ErrorKind::Value, message, line_); }

void Scanner::expected(std::string_view what) const {
  constexpr std::size_t kShown = 20;
  fail(cat("expected ", what,
           rest_.empty() ? " at the end of the line" : cat(" before '", rest_.substr(0, kShown), '\'')));
}

void Scanner::skip_spaces() { rest_.remove_prefix(std::min(rest_.find_first_not_of(" \t\r"), rest_.size())); }

bool Scanner::at_end() {
  skip_spaces();
  return rest_.empty() || rest_.front() == '#';
}

std::string_view Scanner::peek_word() {
  skip_spaces();
  if (rest_.empty() || is_digit(rest_.front())) return {};
  return {rest_.begin(), std::ranges::find_if_not(rest_, is_in_word)};
}

bool Scanner::accept(std::string_view token) {
  skip_spaces();
  if (is_in_word(token.front()) ? peek_word() != token : !rest_.starts_with(token)) return false;
  rest_.remove_prefix(token.size());
  return true;
}

void Scanner::expect(std::string_view token) {
  if (!accept(token)) expected(cat('\'', token, '\''));
}

std::string Scanner::word() {
  const std::string_view found = peek_word();
  if (found.empty()) expected("a name");
  rest_.remove_prefix(found.size());
  return std::string(found);
}

std::string Scanner::quoted() {
  // `json_string` writes no other escape.
  constexpr std::string_view kEscape = "\\u00";
  expect("\"");
  std::string text;
  while (!rest_.starts_with('"')) {
    if (rest_.empty()) expected("a closing quote");
    auto code = static_cast<unsigned char>(rest_.front());
    if (rest_.starts_with(kEscape) && rest_.size() >= kEscape.size() + 2) {
      rest_.remove_prefix(kEscape.size() + 1);
      std::from_chars(rest_.data() - 1, rest_.data() + 1, code, 16);
    }
    text += static_cast<char>(code);
    rest_.remove_prefix(1);
  }
  rest_.remove_prefix(1);
  return text;
}

template <class Number>
Number Scanner::number() {
  skip_spaces();
  Number value{};
  const auto [end, error] = std::from_chars(rest_.data(), rest_.data() + rest_.size(), value);
  if (error != std::errc()) expected("a number");
  rest_.remove_prefix(static_cast<std::size_t>(end - rest_.data()));
  return value;
}

std::int64_t Scanner::integer() { return number<std::int64_t>(); }
double Scanner::real() { return number<double>(); }

bool Scanner::at_expression() {
  return !at_end() && (is_in_word(rest_.front()) || rest_.front() == '(' || rest_.front() == '-');
}

Sym Scanner::expression() {
  Sym left = sum();
  if (accept("==")) return eq(left, sum());
  if (accept("!=")) return ne(left, sum());
  if (accept(">=")) return le(sum(), left);
  if (accept("<=")) return le(left, sum());
  if (accept(">")) return lt(sum(), left);
  return accept("<") ? lt(left, sum()) : left;
}

Sym Scanner::sum() {
  for (Sym total = term();;) {
    const bool adds = accept("+");
    if (!adds && !accept("-")) return total;
    total = adds ? total + term() : total - term();
  }
}

Sym Scanner::term() {
  const bool is_negative = accept("-");
  Sym total = factor();
  while (accept("*")) total = total * factor();
  return is_negative ? -total : total;
}

Sym Scanner::factor() {
  constexpr int kDeepest = 1000;
  const auto nested = [&](std::string_view before) {
    if (++depth_ > kDeepest) fail("this expression is nested too deeply");
    expect(before);
    Sym value = expression();
    --depth_;
    return value;
  };
  skip_spaces();
  if (rest_.starts_with('(') || accept("i64")) {
    Sym value = nested("(");
    expect(")");
    return value;
  }
  if (peek_word().empty()) return integer();
  const std::string name = word();
  if (name == "min" || name == "max" || name == "floor_div") {
    const Sym a = nested("(");
    const Sym b = nested(",");
    expect(")");
    return name == "floor_div" ? floor_div(a, b) : name == "min" ? min(a, b) : max(a, b);
  }
  if (const std::optional<Sym> axis = named_axis(name)) return *axis;
  const auto found = symbols_.find(name);
  if (found == symbols_.end()) fail(cat("no integer is called '", name, '\''));
  return found->second;
}

}  // namespace tw
