#include "driver/toolkit/chrome_trace.h"

namespace tw {
namespace {

constexpr int kVersion = 1;

JsonObject naming(std::string_view what, std::size_t process, std::string_view name) {
  return JsonObject()
      .text("ph", "M")
      .text("name", what)
      .add("pid", process)
      .add("args", JsonObject().text("name", name));
}

}  // namespace

void ChromeTrace::name_process(std::size_t process, std::string_view name) {
  append(naming("process_name", process, name));
}

void ChromeTrace::name_lane(Lane lane, std::string_view name) {
  append(naming("thread_name", lane.process, name).add("tid", lane.thread));
}

void ChromeTrace::add(Lane lane, std::string_view category, std::string_view name, double start, double end,
                      const JsonObject& arguments) {
  JsonObject event;
  event.text("ph", "X").text("cat", category).text("name", name).add("pid", lane.process).add("tid", lane.thread);
  append(event.microseconds("ts", start).microseconds("dur", end - start).add("args", arguments));
}

void ChromeTrace::append(const JsonObject& event) { events_ += cat(events_.empty() ? "\n" : ",\n", event); }

std::string ChromeTrace::finish(const JsonObject& summary) const {
  return cat(R"({"format":"tilewright-swimlane","version":)", kVersion, R"(,"displayTimeUnit":"ns","otherData":)",
             summary, ",\n\"traceEvents\":[", events_, "\n]}\n");
}

}  // namespace tw
