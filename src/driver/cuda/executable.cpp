#include "driver/cuda/executable.h"

#include <algorithm>
#include <cstdlib>

#include "support/text.h"

namespace tw::cuda {
namespace {

constexpr std::int64_t kAlignment = 256;
/// What all the copies of a tensor whose size comes from data share.
constexpr std::int64_t kSpareBytes = 256 << 20;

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
      checks_(lowered) {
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
  checks_.make(arguments);

  std::vector<std::int64_t> words(tl::gpu::kFixedWords);
  for (const ArgumentWord& word : source_.words) words.push_back(value_of(word, arguments, placement));
  const std::size_t first_slab = words.size();
  const std::int64_t bytes = lay_out_workspace(function.ctas, arguments, words);
  const std::shared_ptr<void> workspace = bytes > 0 ? host.allocate(placement.device(), bytes) : nullptr;
  words[tl::gpu::kBarriers] = reinterpret_cast<std::intptr_t>(workspace.get());
  for (std::size_t at = first_slab; at < words.size(); at += 2) words[at] += words[tl::gpu::kBarriers];
  for (const auto& [at, info] : checks_.results_to_clear())
    device.clear(arguments[at].data, result_bytes(arguments[at], info), stream);
  device.launch(function, source_, words, stream);
  const char* blocking = std::getenv("CUDA_LAUNCH_BLOCKING");
  if (blocking != nullptr && std::string_view(blocking) == "1") device.synchronise_unless_capturing(stream);
}

}  // namespace tw::cuda
