#include <algorithm>
#include <set>
#include <string_view>

#include "export/printing.h"
#include "support/text.h"

namespace tw::exported {
namespace {

constexpr std::size_t kLongestName = 100;

/// The keywords of both languages, common macros, and the names that generated functions use.
constexpr std::string_view kTaken =
    " alignas alignof and and_eq asm auto bitand bitor bool break case catch char char16_t char32_t char8_t class"
    " co_await co_return co_yield compl complex concept const const_cast consteval constexpr constinit continue"
    " decltype default delete do double dynamic_cast else enum errno explicit export extern false float for friend goto"
    " i386 if imaginary inline int int64_t linux long mutable namespace new noexcept noreturn not not_eq nullptr"
    " operator or or_eq private protected public register reinterpret_cast requires restrict return short signed sizeof"
    " static static_assert static_cast std stderr stdin stdout struct switch template this thread_local throw tl true "
    "try"
    " tw typedef typeid typename typeof union unix unsigned using virtual void volatile wchar_t while xor xor_eq"
    " EOF I INFINITY NAN NULL View ";

bool is_plain(const std::string& name) {
  const auto is_letter = [](char letter) {
    return ('a' <= letter && letter <= 'z') || ('A' <= letter && letter <= 'Z');
  };
  const auto is_allowed = [&](char letter) {
    return is_letter(letter) || letter == '_' || ('0' <= letter && letter <= '9');
  };
  return !name.empty() && name.size() <= kLongestName && is_letter(name[0]) && std::ranges::all_of(name, is_allowed);
}

}  // namespace

void check_name(const std::string& name) {
  if (is_plain(name)) return;
  throw Error(ErrorKind::Value,
              cat('\'', name, "' cannot name an operator. A name is an ASCII letter, then letters, digits and ",
                  "underscores, ", kLongestName, " at most"));
}

std::string identifier(const std::string& name, const std::string& fallback) {
  if (!is_plain(name) || name.starts_with("tilewright_")) return fallback;
  const bool may_be_macro =
      name.find('_') != std::string::npos && std::ranges::none_of(name, [](char letter) { return letter >= 'a'; });
  return may_be_macro || kTaken.find(cat(' ', name, ' ')) != std::string_view::npos ? name + '_' : name;
}

std::vector<std::string> parameter_names(const Function& function) {
  std::vector<std::string> names;
  std::set<std::string> used;
  const std::size_t given = function.given.size();
  const std::size_t count = function.overloads[0].program.parameters.size();
  for (std::size_t at = 0; at < count; ++at) {
    std::string name = at < given           ? identifier(function.given[at].name, cat("argument", at))
                       : count == given + 1 ? "result"
                                            : cat("result", at - given);
    while (!used.insert(name).second) name += '_';
    names.push_back(name);
  }
  return names;
}

std::string entry_name(std::size_t overload, std::size_t isa) { return cat("tilewright_kernel_", overload, '_', isa); }

}  // namespace tw::exported
