#include "driver/graph/launch_graph.h"

#include <algorithm>
#include <ranges>
#include <utility>

#include "driver/graph/memory_plan.h"
#include "driver/interpreted.h"
#include "runtime/scratch.h"
#include "support/text.h"

namespace tw {
namespace {

/// A thread keeps its buffer for the next run of any graph, since fresh pages cost more than most kernels.
std::shared_ptr<void> host_buffer(std::int64_t bytes) {
  constexpr std::int64_t kKeptBytes = 512 << 20;
  using runtime::ScratchStack;
  thread_local std::shared_ptr<ScratchStack> spare;
  // A signal's handler may run another graph meanwhile.
  const std::shared_ptr<ScratchStack> stack = spare ? std::exchange(spare, nullptr) : std::make_shared<ScratchStack>();
  tl::Context context{};
  stack->start(context, ScratchStack::kUnlimited);
  context.top = context.end = nullptr;
  if (!stack->grow(context, bytes)) {
    throw Error(ErrorKind::Memory, cat("there is no memory for ", bytes, " bytes of tensors between kernels"));
  }
  return {context.top, [stack](void* /*data*/) {
            stack->trim(kKeptBytes);
            spare = stack;
          }};
}

void check_result(const Kernel& kernel, const tl::Argument& wanted, const tl::Argument& given, int rank) {
  if (std::equal(wanted.shape, wanted.shape + rank, given.shape) &&
      (is_empty(given, rank) || is_row_major(given, rank)))
    return;
  internal_error(cat("a result of '", kernel.program().name, "' is dense, of shape ", dims_text(wanted.shape, rank),
                     ", but its tensor has the shape ", dims_text(given.shape, rank), " and the strides ",
                     dims_text(given.strides, rank)));
}

}  // namespace

LaunchGraph::LaunchGraph(std::vector<Launch> launches, const std::vector<bool>& is_number, DeviceId device)
    : device_(device), given_count_(is_number.size()), infos_(given_count_), is_result_(given_count_) {
  for (Launch& launch : launches) {
    const Kernel& kernel = *launch.kernel;
    if (launch.operands.size() != kernel.infos().size()) internal_error("a launch lacks an operand for a parameter");
    std::vector<bool> takes_number;
    for (std::size_t parameter = 0; parameter < launch.operands.size(); ++parameter) {
      const Id id = launch.operands[parameter];
      const bool is_result = parameter >= kernel.first_result();
      const ArgumentInfo& wanted = kernel.infos()[parameter];
      infos_.resize(std::max(infos_.size(), id + 1));
      is_result_.resize(infos_.size());
      std::optional<ArgumentInfo>& known = infos_[id];
      const bool fits = known ? !is_result && known->dtype == wanted.dtype && known->rank == wanted.rank
                              : is_result || id < given_count_;
      if (!fits) internal_error(cat("the operand ", id, " does not fit '", kernel.program().name, '\''));
      if (!known || wanted.written) known = wanted;
      if (is_result) is_result_[id] = true;
      if (!is_result) takes_number.push_back(id < given_count_ && is_number[id]);
    }
    const std::size_t first = std::exchange(argument_count_, argument_count_ + launch.operands.size());
    steps_.push_back({std::move(launch), {device, std::move(takes_number)}, first});
  }
  std::vector<bool> is_seen(infos_.size());
  for (Step& step : std::views::reverse(steps_)) {
    for (const Id id : step.launch.operands) {
      if (id >= given_count_ && !is_seen[id]) step.last_uses.push_back(id);
      is_seen[id] = true;
    }
  }
}

LaunchGraph::Bound LaunchGraph::bind(std::span<const tl::Argument> given) const {
  Bound bound{.offsets = std::vector<std::int64_t>(infos_.size())};
  bound.arguments.reserve(argument_count_);
  std::vector<const tl::Argument*> places(infos_.size());
  for (Id id = 0; id < given_count_; ++id) places[id] = &given[id];
  MemoryPlan memory;
  for (const Step& step : steps_) {
    const auto& [kernel, operands] = step.launch;
    for (std::size_t parameter = 0; parameter < operands.size(); ++parameter) {
      bound.arguments.push_back(parameter < kernel->first_result() ? *places[operands[parameter]] : tl::Argument{});
    }
    const std::span arguments = std::span(bound.arguments).subspan(step.first_argument);
    kernel->check_dims(arguments);
    // Weights that are mapped from a file may lie anywhere. PyTorch reads them there, and so does the CPU's code.
    kernel->prepare(arguments, !device_.is_host_memory());
    for (std::size_t parameter = kernel->first_result(); parameter < operands.size(); ++parameter) {
      const Id id = operands[parameter];
      tl::Argument& result = arguments[parameter];
      places[id] = &result;
      if (id >= given_count_) {
        bound.offsets[id] = memory.take(result_bytes(result, kernel->infos()[parameter]));
        continue;
      }
      check_result(*kernel, result, given[id], kernel->infos()[parameter].rank);
      result.data = given[id].data;
    }
    for (const Id id : step.last_uses) memory.release(bound.offsets[id]);
  }
  bound.bytes = memory.peak();
  return bound;
}

std::int64_t LaunchGraph::run(std::span<const tl::Argument> given, const Host& host, bool interprets) const {
  Bound bound = bind(given);
  std::shared_ptr<void> buffer;
  if (bound.bytes > 0)
    buffer = device_.is_host_memory() ? host_buffer(bound.bytes) : host.allocate(device_, bound.bytes);
  const auto arguments_of = [&](const Step& step) {
    return std::span(bound.arguments).subspan(step.first_argument, step.launch.operands.size());
  };
  const Target* target = interprets ? nullptr : &DevicePlacement(device_, {}).target();
  std::vector<const Executable*> executables;
  executables.reserve(steps_.size());
  for (const Step& step : steps_) {
    const std::span arguments = arguments_of(step);
    for (std::size_t parameter = 0; parameter < arguments.size(); ++parameter) {
      const Id id = step.launch.operands[parameter];
      if (id >= given_count_) arguments[parameter].data = static_cast<char*>(buffer.get()) + bound.offsets[id];
    }
    executables.push_back(interprets ? nullptr : step.launch.kernel->compile(*target, arguments, host).get());
  }
  for (std::size_t index = 0; index < steps_.size(); ++index) {
    const Step& step = steps_[index];
    if (interprets) {
      interpret(step.launch.kernel->program(), arguments_of(step), host);
    } else {
      executables[index]->launch(arguments_of(step), {host, step.placement});
    }
  }
  return bound.bytes;
}

}  // namespace tw
