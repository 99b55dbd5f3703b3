// merged_swimlane.json, for the profiler and the simulator alike. docs/toolkit.md lists its fields.
#pragma once

#include <string>
#include <string_view>

#include "driver/toolkit/json_text.h"

namespace tw {

class ChromeTrace {
 public:
  struct Lane {
    std::size_t process;
    std::size_t thread;
  };

  void name_process(std::size_t process, std::string_view name);
  void name_lane(Lane lane, std::string_view name);
  /// Times are in microseconds.
  void add(Lane lane, std::string_view category, std::string_view name, double start, double end,
           const JsonObject& arguments);

  [[nodiscard]] std::string finish(const JsonObject& summary) const;

 private:
  void append(const JsonObject& event);

  std::string events_;
};

}  // namespace tw
