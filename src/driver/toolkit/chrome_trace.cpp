#include "driver/toolkit/chrome_trace.h"

namespace tw {
namespace {

constexpr int kVersion = 1;

// Trace viewers take these for a system's ids, where 0 is the idle task and no two threads are alike.
constexpr std::size_t kThreadsInProcess = 10'000;
std::size_t pid(std::size_t process) { return process + 1; }
std::size_t tid(ChromeTrace::Lane lane) { return (pid(lane.process) * kThreadsInProcess) + lane.thread; }

double to_nanosecond(double microseconds) { return std::round(microseconds * 1000) / 1000; }

JsonObject naming(std::string_view what, std::size_t process, std::string_view name) {
  JsonObject event;
  return event.text("ph", "M").text("name", what).add("pid", pid(process)).add("args", JsonObject().text("name", name));
}

}  // namespace

void ChromeTrace::name_process(std::size_t process, std::string_view name) {
  append(naming("process_name", process, name));
}

void ChromeTrace::name_lane(Lane lane, std::string_view name) {
  append(naming("thread_name", lane.process, name).add("tid", tid(lane)));
}

void ChromeTrace::add(Lane lane, std::string_view category, std::string_view name, double start, double end,
                      const JsonObject& arguments) {
  JsonObject event;
  event.text("ph", "X").text("cat", category).text("name", name).add("pid", pid(lane.process)).add("tid", tid(lane));
  // From the rounded ends, so that neighbours cannot come to overlap.
  const double length = to_nanosecond(end) - to_nanosecond(start);
  append(event.microseconds("ts", start).microseconds("dur", length).add("args", arguments));
}

void ChromeTrace::append(const JsonObject& event) { events_ += cat(events_.empty() ? "\n" : ",\n", event); }

std::string ChromeTrace::finish(const JsonObject& summary) const {
  return cat(R"({"format":"tilewright-swimlane","version":)", kVersion, R"(,"displayTimeUnit":"ns","otherData":)",
             summary, ",\n\"traceEvents\":[", events_, "\n]}\n");
}

}  // namespace tw
