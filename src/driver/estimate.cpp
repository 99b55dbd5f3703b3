#include "driver/estimate.h"

#include <algorithm>
#include <cmath>
#include <map>

#include "support/json.h"
#include "support/text.h"

namespace tw {
namespace {

using tl::npu::kPipeNames;
using tl::npu::kPipes;

constexpr int kSwimlaneVersion = 1;

std::string_view kind_of(const tl::sim::CoreReport& core) { return core.is_cube ? "AIC" : "AIV"; }

/// To the nanosecond, which keeps the file short.
std::string time_text(double microseconds) { return to_string(std::round(microseconds * 1000) / 1000); }

}  // namespace

Location Estimate::origin(int line) const {
  return 0 < line && line <= std::ssize(origins) ? origins[line - 1] : nullptr;
}

std::vector<std::pair<std::string, double>> Estimate::utilisation() const {
  std::map<std::string, double> shares;
  for (const tl::sim::CoreReport& core : report.cores) {
    const auto alike =
        static_cast<double>(std::ranges::count(report.cores, core.is_cube, &tl::sim::CoreReport::is_cube));
    for (int pipe = 0; pipe < kPipes; ++pipe) {
      if (core.busy[pipe] > 0)
        shares[cat(kind_of(core), '.', kPipeNames[pipe])] += core.busy[pipe] / report.microseconds / alike;
    }
  }
  return {shares.begin(), shares.end()};
}

std::string Estimate::limiting_pipe() const {
  std::string busiest = "none";
  double longest = 0;
  for (const tl::sim::CoreReport& core : report.cores) {
    for (int pipe = 0; pipe < kPipes; ++pipe) {
      if (core.busy[pipe] > longest) busiest = cat(kind_of(core), '.', kPipeNames[pipe]);
      longest = std::max(longest, core.busy[pipe]);
    }
  }
  return busiest;
}

std::string Estimate::swimlane() const {
  std::vector<std::string> events;
  for (std::size_t process = 0; process < report.cores.size(); ++process) {
    const tl::sim::CoreReport& core = report.cores[process];
    events.push_back(cat(R"({"ph":"M","name":"process_name","pid":)", process, R"(,"args":{"name":")", kind_of(core),
                         ' ', core.number, "\"}}"));
    for (int pipe = 0; pipe < kPipes; ++pipe) {
      if (core.events[pipe].empty()) continue;
      const std::string lane = cat(R"("pid":)", process, R"(,"tid":)", pipe);
      events.push_back(
          cat(R"({"ph":"M","name":"thread_name",)", lane, R"(,"args":{"name":")", kPipeNames[pipe], "\"}}"));
      for (const tl::sim::Event& event : core.events[pipe]) {
        const Location where = origin(event.line);
        events.push_back(cat(R"({"ph":"X","name":")", event.name != nullptr ? event.name : "several", "\",", lane,
                             R"(,"ts":)", time_text(event.start), R"(,"dur":)", time_text(event.end - event.start),
                             R"(,"args":{"generated_line":)", event.line, where ? cat(R"(,"line":)", where->line) : "",
                             "}}"));
      }
    }
  }
  const auto share = [](const auto& entry) { return cat('"', entry.first, "\":", entry.second); };
  return cat(R"({"format":"tilewright-swimlane","version":)", kSwimlaneVersion, R"(,"otherData":{"kernel":)",
             json_string(kernel), R"(,"target":")", chip->name, R"(","estimated_us":)", time_text(report.microseconds),
             R"(,"limiting_pipe":")", limiting_pipe(), R"(","hbm_bytes":)", report.hbm_bytes, R"(,"utilisation":{)",
             join(utilisation(), ",", share), "}},\n\"traceEvents\":[\n", join(events, ",\n"), "\n]}\n");
}

}  // namespace tw
