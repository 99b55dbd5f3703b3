#include "driver/cuda/target.h"

#include <algorithm>
#include <cstdlib>
#include <deque>

#include "driver/cuda/device.h"
#include "driver/kernel.h"
#include "driver/lower.h"
#include "ir/walk.h"
#include "support/text.h"

namespace tw::cuda {
namespace {

constexpr std::int64_t kAlignment = 256;
/// What all the copies of a tensor whose size comes from data share.
constexpr std::int64_t kSpareBytes = 256 << 20;

/// One of the checks that open a program and need no tensor's elements.
struct HostCheck {
  LaunchValue condition;
  int message;
  std::vector<LaunchValue> values;
};

std::vector<HostCheck> opening_checks(const Program& program) {
  std::vector<HostCheck> checks;
  Substitution definitions;
  const auto on_host = [&](const Sym& value) {
    return LaunchValue::of(substitute(value, definitions), program).value();
  };
  for (const Op& op : program.body) {
    if (op.code == OpCode::Let) {
      const Sym value = substitute(op.as<Binding>().values[0], definitions);
      constexpr std::int64_t kLargest = 1000;
      if (value.size() > kLargest) break;
      definitions.emplace(op.as<Binding>().symbols[0].id(), value);
    } else if (op.code == OpCode::Check) {
      HostCheck& check = checks.emplace_back(on_host(op.as<Assertion>().condition), op.as<Assertion>().message);
      std::ranges::transform(op.as<Assertion>().values, std::back_inserter(check.values), on_host);
    } else if (op.code != OpCode::Declare) {
      break;
    }
  }
  return checks;
}

/// Whether the kernel may stop early, although the host has made `host_checks` of its checks.
bool may_stop_early(const Program& program, const Source& source, std::size_t host_checks) {
  std::size_t checks = 0;
  walk(program.body, [&](const Op& op) {
    if (op.code == OpCode::Check || op.code == OpCode::CheckEach) ++checks;
  });
  return checks > host_checks || std::ranges::any_of(source.slabs, [](const Slab& slab) { return !slab.bytes; });
}

struct Variant {
  Variant(const Kernel& kernel, int index, std::vector<Layout> found) : device(index), layouts(std::move(found)) {
    const Program program = lower(kernel.program(), pipeline(layouts));
    source = emit(program);
    function = Device::numbered(device).load(source, program);
    checks = opening_checks(program);
    may_fail = may_stop_early(program, source, checks.size());
    const auto on_host = [&](const std::optional<Sym>& value) {
      std::optional<LaunchValue> found = value ? LaunchValue::of(*value, program) : std::nullopt;
      if (value && !found) internal_error("a slab's size does not follow from the arguments");
      return found;
    };
    for (const Slab& slab : source.slabs) slabs.emplace_back(on_host(slab.bytes), on_host(slab.copies));
  }

  int device;
  std::vector<Layout> layouts;
  Source source;
  Device::Function function{};
  std::vector<HostCheck> checks;
  bool may_fail = false;
  std::vector<std::pair<std::optional<LaunchValue>, std::optional<LaunchValue>>> slabs;
};

std::int64_t value_of(const ArgumentWord& word, std::span<const tl::Argument> arguments, const Site& site) {
  const tl::Argument& argument = arguments[word.parameter];
  const bool is_number = word.parameter < std::ssize(site.is_number) && site.is_number[word.parameter];
  switch (word.field) {
    case ArgumentWord::Field::Address: return is_number ? 0 : reinterpret_cast<std::intptr_t>(argument.data);
    case ArgumentWord::Field::Number: return is_number ? *static_cast<const std::int64_t*>(argument.data) : 0;
    case ArgumentWord::Field::Dim: return argument.shape[word.dim];
    case ArgumentWord::Field::Stride: break;
  }
  return argument.strides[word.dim];
}

/// Adds each slab's offset and stride to the words, and gives the workspace's size.
std::int64_t lay_out_workspace(const Variant& variant, std::span<const tl::Argument> arguments,
                               std::vector<std::int64_t>& words) {
  const std::int64_t blocks = variant.function.blocks;
  std::int64_t end =
      (blocks * variant.source.barrier_depth * std::int64_t{sizeof(tl::gpu::Barrier)} + kAlignment - 1) & -kAlignment;
  for (const auto& [bytes, most_copies] : variant.slabs) {
    const std::int64_t copies = most_copies ? std::min((*most_copies)(arguments), blocks) : blocks;
    const std::int64_t stride = bytes ? (*bytes)(arguments) : (kSpareBytes / copies) & -kAlignment;
    words.insert(words.end(), {end, stride});
    std::int64_t total = 0;
    if (stride < 0 || __builtin_mul_overflow(stride, copies, &total) || __builtin_add_overflow(end, total, &end)) {
      throw Error(ErrorKind::Memory, "the kernel's temporaries are too large for any GPU");
    }
  }
  return end;
}

/// The caller has the results before a failure is raised, and must not find there what the allocator left.
void clear_results(Device& device, const Kernel& kernel, std::span<const tl::Argument> arguments, Handle stream) {
  for (std::size_t at = kernel.first_result(); at < arguments.size(); ++at) {
    device.clear(arguments[at].data, result_bytes(arguments[at], kernel.infos()[at]), stream);
  }
}

}  // namespace

class Variants {
 public:
  const Variant& find(const Kernel& kernel, int device, std::vector<Layout> layouts) {
    const std::scoped_lock lock(mutex_);
    const auto found = std::ranges::find_if(
        variants_, [&](const Variant& each) { return each.device == device && each.layouts == layouts; });
    return found != variants_.end() ? *found : variants_.emplace_back(kernel, device, std::move(layouts));
  }

 private:
  std::mutex mutex_;
  std::deque<Variant> variants_;
};

std::shared_ptr<Variants> make_variants() { return std::make_shared<Variants>(); }

void launch(const Kernel& kernel, std::span<tl::Argument> arguments, const Site& site, const Host& host) {
  Device& device = Device::numbered(site.device);
  Handle stream = host.current_stream(site.device);
  device.raise_earlier_failure(stream);
  const Variant& variant = kernel.gpu_variants().find(kernel, site.device, kernel.layouts(arguments));
  for (const auto& [condition, message, values] : variant.checks) {
    if (condition(arguments) != 0) continue;
    std::vector<std::int64_t> numbers;
    for (const LaunchValue& value : values) numbers.push_back(value(arguments));
    throw failure(kernel.program().messages.at(message), numbers);
  }

  std::vector<std::int64_t> words(tl::gpu::kFixedWords);
  for (const ArgumentWord& word : variant.source.words) words.push_back(value_of(word, arguments, site));
  const std::size_t first_slab = words.size();
  const std::int64_t bytes = lay_out_workspace(variant, arguments, words);
  const std::shared_ptr<void> workspace = bytes > 0 ? host.allocate(site.device, bytes) : nullptr;
  words[tl::gpu::kBarriers] = reinterpret_cast<std::intptr_t>(workspace.get());
  for (std::size_t at = first_slab; at < words.size(); at += 2) words[at] += words[tl::gpu::kBarriers];
  if (variant.may_fail) clear_results(device, kernel, arguments, stream);
  device.launch(variant.function, variant.source, words, stream);
  const char* blocking = std::getenv("CUDA_LAUNCH_BLOCKING");
  if (blocking != nullptr && std::string_view(blocking) == "1") device.synchronise_unless_capturing(stream);
}

}  // namespace tw::cuda
