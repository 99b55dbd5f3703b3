#include "driver/tuning.h"

#include <algorithm>
#include <bit>
#include <chrono>
#include <cstring>
#include <limits>

#include "driver/arguments/copies.h"

namespace tw {
namespace {

int exponent_of_four(std::int64_t size) {
  return size <= 1 ? 0 : static_cast<int>(std::bit_width(static_cast<std::uint64_t>(size - 1)) + 1) / 2;
}

template <class Visit>
void for_each_exponent(const Kernel& kernel, std::span<const tl::Argument> arguments, const Visit& visit) {
  for (std::size_t parameter = 0; parameter < kernel.first_result(); ++parameter) {
    const tl::Argument& argument = arguments[parameter];
    if (kernel.program().parameters[parameter].kind == Parameter::Kind::Integer) {
      visit(exponent_of_four(*static_cast<const std::int64_t*>(argument.data)));
    }
    for (int dim = 0; dim < kernel.infos()[parameter].rank; ++dim) visit(exponent_of_four(argument.shape[dim]));
  }
}

void reset_written(const Kernel& kernel, std::span<const tl::Argument> originals, std::span<tl::Argument> copies) {
  for (std::size_t parameter = 0; parameter < kernel.first_result(); ++parameter) {
    const ArgumentInfo& info = kernel.infos()[parameter];
    const ByteRange from = bytes_spanned(originals[parameter], info);
    if (!info.written || from.begin == from.end) continue;
    std::memcpy(reinterpret_cast<void*>(bytes_spanned(copies[parameter], info).begin),
                reinterpret_cast<const void*>(from.begin), from.end - from.begin);
  }
}

}  // namespace

SizeClass::SizeClass(const Kernel& kernel, std::span<const tl::Argument> arguments) {
  for_each_exponent(kernel, arguments, [&](int exponent) { exponents_.push_back(exponent); });
}

bool SizeClass::contains(const Kernel& kernel, std::span<const tl::Argument> arguments) const {
  std::size_t index = 0;
  bool same = true;
  for_each_exponent(kernel, arguments, [&](int exponent) { same = exponent == exponents_[index++] && same; });
  return same;
}

double time_launch(Kernel& kernel, std::span<const tl::Argument> arguments, double duration,
                   const LaunchContext& context) {
  using Clock = std::chrono::steady_clock;
  const auto seconds_since = [](Clock::time_point start) {
    return std::chrono::duration<double>(Clock::now() - start).count();
  };
  ArgumentCopies copies(kernel.infos(), arguments, ArgumentCopies::Which::Written);
  const Executable& executable = *kernel.compile(context.placement.target(), copies.arguments(), context.host);
  double least = std::numeric_limits<double>::infinity();
  const Clock::time_point began = Clock::now();
  do {
    reset_written(kernel, arguments, copies.arguments());
    const Clock::time_point start = Clock::now();
    executable.launch(copies.arguments(), context);
    least = std::min(least, seconds_since(start));
  } while (seconds_since(began) < duration);
  return least;
}

}  // namespace tw
