// JSON, put together from the inside out.
#pragma once

#include <cmath>
#include <string>
#include <string_view>

#include "support/json.h"
#include "support/text.h"

namespace tw {

class JsonObject {
 public:
  /// `value` is JSON already, or an integer.
  JsonObject& add(std::string_view key, const auto& value) {
    text_ += cat(text_.empty() ? "" : ",", '"', key, "\":", value);
    return *this;
  }
  JsonObject& text(std::string_view key, std::string_view value) { return add(key, json_string(value)); }
  JsonObject& real(std::string_view key, double value) { return add(key, std::isfinite(value) ? value : 0.0); }
  JsonObject& flag(std::string_view key, bool value) { return add(key, value ? "true" : "false"); }
  /// To the nanosecond, which keeps a file short.
  JsonObject& microseconds(std::string_view key, double value) { return real(key, std::round(value * 1000) / 1000); }

  friend std::string to_string(const JsonObject& object) { return cat('{', object.text_, '}'); }

 private:
  std::string text_;
};

template <class Range, class Format>
std::string json_array(const Range& items, const Format& format) {
  return cat('[', join(items, ",", format), ']');
}

template <class Range>
std::string json_array(const Range& items) {
  return cat('[', join(items, ","), ']');
}

}  // namespace tw
