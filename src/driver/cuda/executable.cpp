#include "driver/cuda/executable.h"

#include <algorithm>
#include <cstdlib>

#include "ir/walk.h"
#include "support/text.h"

namespace tw::cuda {
namespace {

constexpr std::int64_t kAlignment = 256;
/// What all the copies of a tensor whose size comes from data share.
constexpr std::int64_t kSpareBytes = 256 << 20;

using HostCheck = CudaExecutable::HostCheck;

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

std::int64_t value_of(const ArgumentWord& word, std::span<const tl::Argument> arguments,
                      const DevicePlacement& placement) {
  const tl::Argument& argument = arguments[word.parameter];
  const bool is_number = placement.is_number(word.parameter);
  switch (word.field) {
    case ArgumentWord::Field::Address: return is_number ? 0 : reinterpret_cast<std::intptr_t>(argument.data);
    case ArgumentWord::Field::Number: return is_number ? *static_cast<const std::int64_t*>(argument.data) : 0;
    case ArgumentWord::Field::Dim: return argument.shape[word.dim];
    case ArgumentWord::Field::Stride: break;
  }
  return argument.strides[word.dim];
}

}  // namespace

CudaExecutable::CudaExecutable(const Program& lowered, Source source, std::string cubin)
    : name_(lowered.name),
      messages_(lowered.messages),
      source_(std::move(source)),
      cubin_(std::move(cubin)),
      checks_(opening_checks(lowered)) {
  if (may_stop_early(lowered, source_, checks_.size())) {
    const std::vector<ArgumentInfo> infos = describe_arguments(lowered);
    for (std::size_t at = 0; at < infos.size(); ++at) {
      if (lowered.parameters[at].kind == Parameter::Kind::Result) cleared_.emplace_back(at, infos[at]);
    }
  }
  const auto on_host = [&](const std::optional<Sym>& value) {
    std::optional<LaunchValue> found = value ? LaunchValue::of(*value, lowered) : std::nullopt;
    if (value && !found) internal_error("a slab's size does not follow from the arguments");
    return found;
  };
  for (const Slab& slab : source_.slabs) slabs_.emplace_back(on_host(slab.bytes), on_host(slab.copies));
}

const Device::Function& CudaExecutable::function_on(Device& device) const {
  const std::scoped_lock lock(mutex_);
  const auto found = functions_.find(&device);
  if (found != functions_.end()) return found->second;
  return functions_.emplace(&device, device.load(cubin_, source_, name_, messages_)).first->second;
}

void CudaExecutable::check_on_host(std::span<const tl::Argument> arguments) const {
  for (const auto& [condition, message, values] : checks_) {
    if (condition(arguments) != 0) continue;
    std::vector<std::int64_t> numbers;
    for (const LaunchValue& value : values) numbers.push_back(value(arguments));
    throw failure(messages_.at(message), numbers);
  }
}

/// Adds each slab's offset and stride to the words, and gives the workspace's size.
std::int64_t CudaExecutable::lay_out_workspace(std::int64_t ctas, std::span<const tl::Argument> arguments,
                                               std::vector<std::int64_t>& words) const {
  std::int64_t end =
      (ctas * source_.barrier_depth * std::int64_t{sizeof(tl::gpu::Barrier)} + kAlignment - 1) & -kAlignment;
  for (const auto& [bytes, most_copies] : slabs_) {
    const std::int64_t copies = most_copies ? std::min((*most_copies)(arguments), ctas) : ctas;
    const std::int64_t stride = bytes ? (*bytes)(arguments) : (kSpareBytes / copies) & -kAlignment;
    words.insert(words.end(), {end, stride});
    std::int64_t total = 0;
    if (stride < 0 || __builtin_mul_overflow(stride, copies, &total) || __builtin_add_overflow(end, total, &end)) {
      throw Error(ErrorKind::Memory, "the kernel's temporaries are too large for any GPU");
    }
  }
  return end;
}

void CudaExecutable::launch(std::span<const tl::Argument> arguments, const LaunchContext& context) const {
  const Host& host = context.host;
  const DevicePlacement& placement = context.placement;
  if (placement.device().kind != DeviceId::Kind::Cuda) internal_error("a GPU's code was launched on other memory");
  Device& device = Device::numbered(placement.device().index);
  Handle stream = host.current_stream(placement.device());
  device.raise_earlier_failure(stream);
  const Device::Function& function = function_on(device);
  check_on_host(arguments);

  std::vector<std::int64_t> words(tl::gpu::kFixedWords);
  for (const ArgumentWord& word : source_.words) words.push_back(value_of(word, arguments, placement));
  const std::size_t first_slab = words.size();
  const std::int64_t bytes = lay_out_workspace(function.ctas, arguments, words);
  const std::shared_ptr<void> workspace = bytes > 0 ? host.allocate(placement.device(), bytes) : nullptr;
  words[tl::gpu::kBarriers] = reinterpret_cast<std::intptr_t>(workspace.get());
  for (std::size_t at = first_slab; at < words.size(); at += 2) words[at] += words[tl::gpu::kBarriers];
  for (const auto& [at, info] : cleared_) device.clear(arguments[at].data, result_bytes(arguments[at], info), stream);
  device.launch(function, source_, words, stream);
  const char* blocking = std::getenv("CUDA_LAUNCH_BLOCKING");
  if (blocking != nullptr && std::string_view(blocking) == "1") device.synchronise_unless_capturing(stream);
}

}  // namespace tw::cuda
