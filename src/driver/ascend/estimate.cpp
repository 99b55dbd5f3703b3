#include "driver/ascend/estimate.h"

#include <algorithm>
#include <map>

#include "driver/toolkit/chrome_trace.h"
#include "driver/toolkit/line_table.h"
#include "support/text.h"

namespace tw {
namespace {

using tl::npu::kPipeNames;
using tl::npu::kPipes;

std::string_view kind_of(const tl::sim::CoreReport& core) { return core.is_cube ? "AIC" : "AIV"; }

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

std::string Estimate::swimlane(std::string_view kernel_id) const {
  ChromeTrace trace;
  LineTable lines;
  for (std::size_t process = 0; process < report.cores.size(); ++process) {
    const tl::sim::CoreReport& core = report.cores[process];
    trace.name_process(process, cat(kind_of(core), ' ', core.number));
    for (std::size_t pipe = 0; pipe < kPipes; ++pipe) {
      if (!core.events[pipe].empty()) trace.name_lane({process, pipe}, kPipeNames[pipe]);
      for (const tl::sim::Event& event : core.events[pipe]) {
        JsonObject details;
        details.add("generated_line", event.line);
        if (const Location where = origin(event.line)) details.add("line", where->line).add("origin", lines(where));
        trace.add({process, pipe}, "task", event.name != nullptr ? event.name : "several", event.start, event.end,
                  details);
      }
    }
  }
  JsonObject shares;
  for (const auto& [pipe, share] : utilisation()) shares.real(pipe, share);
  JsonObject summary;
  summary.text("kernel", kernel).text("kernel_id", kernel_id).text("target", chip->name);
  summary.microseconds("estimated_us", report.microseconds).text("limiting_pipe", limiting_pipe());
  summary.add("hbm_bytes", report.hbm_bytes).add("utilisation", shares);
  return trace.finish(summary.add("lines", lines.json()));
}

}  // namespace tw
