#pragma once

#include <map>
#include <string>
#include <tuple>
#include <vector>

#include "driver/toolkit/json_text.h"
#include "support/error.h"

namespace tw {

/// The user's lines that a JSON file mentions, each written once.
class LineTable {
 public:
  /// Its position in the table, or -1 for no line.
  int operator()(const Location& where) {
    if (!where) return -1;
    const auto [entry, is_new] = positions_.try_emplace({where->file, where->line, where->label}, lines_.size());
    if (is_new) lines_.push_back(where);
    return entry->second;
  }

  [[nodiscard]] std::string json() const {
    return json_array(lines_, [](const Location& where) {
      JsonObject line;
      line.text("file", where->file).add("number", where->line).text("text", where->text);
      return where->label.empty() ? line : line.text("label", where->label);
    });
  }

 private:
  std::map<std::tuple<std::string, int, std::string>, int> positions_;
  std::vector<Location> lines_;
};

}  // namespace tw
