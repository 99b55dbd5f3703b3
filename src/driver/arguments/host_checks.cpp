#include "driver/arguments/host_checks.h"

#include <algorithm>

#include "ir/walk.h"

namespace tw {
namespace {

std::size_t count_checks(const Program& program) {
  std::size_t checks = 0;
  walk(program.body, [&](const Op& op) {
    const bool checks_size = op.code == OpCode::Declare && op.as<Storage>().checks_size();
    if (op.code == OpCode::Check || op.code == OpCode::CheckEach || checks_size) ++checks;
  });
  return checks;
}

}  // namespace

HostChecks::HostChecks(const Program& lowered) {
  Substitution definitions;
  const auto on_host = [&](const Sym& value) {
    return LaunchValue::of(substitute(value, definitions), lowered).value();
  };
  for (const Op& op : lowered.body) {
    if (op.code == OpCode::Let) {
      const Sym value = substitute(op.as<Binding>().values[0], definitions);
      constexpr std::int64_t kLargest = 1000;
      if (value.size() > kLargest) break;
      definitions.emplace(op.as<Binding>().symbols[0].id(), value);
    } else if (op.code == OpCode::Check) {
      const auto& assertion = op.as<Assertion>();
      Check& check = checks_.emplace_back(on_host(assertion.condition), lowered.messages.at(assertion.message));
      std::ranges::transform(assertion.values, std::back_inserter(check.values), on_host);
    } else if (op.code != OpCode::Declare) {
      break;
    }
  }
  may_fail_late_ = count_checks(lowered) > checks_.size();
  const std::vector<ArgumentInfo> infos = describe_arguments(lowered);
  for (std::size_t at = 0; may_fail_late_ && at < infos.size(); ++at) {
    if (lowered.parameters[at].kind == Parameter::Kind::Result) results_to_clear_.emplace_back(at, infos[at]);
  }
}

void HostChecks::make(std::span<const tl::Argument> arguments) const {
  for (const auto& [condition, message, values] : checks_) {
    if (condition(arguments) != 0) continue;
    std::vector<std::int64_t> numbers;
    for (const LaunchValue& value : values) numbers.push_back(value(arguments));
    throw failure(message, numbers);
  }
}

}  // namespace tw
