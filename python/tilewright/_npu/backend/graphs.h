// Graph capture. As on a device, a replay repeats the work on the same addresses, and the capture itself has no effect.
// The work does run while it is captured, which gives its results their shapes, and its writes are then undone.
#pragma once

#include <ATen/core/dispatch/Dispatcher.h>
#include <c10/core/InferenceMode.h>

#include <cstring>
#include <vector>

#include "aliases.h"

namespace tw::npu {

inline void run_on_host(const c10::OperatorHandle& op, torch::jit::Stack& stack) {
  const c10::impl::ExcludeDispatchKeyGuard as_given(c10::autocast_dispatch_keyset);
  op.redispatchBoxed(c10::DispatchKeySet(c10::DispatchKey::CPU), &stack);
}

class Graph {
 public:
  /// An operation, on the host's aliases.
  struct Step {
    c10::OperatorHandle op;
    torch::jit::Stack arguments;
    torch::jit::Stack results;
  };

  /// The graph that the current stream's work goes to, or null. The default stream is never captured.
  static Graph* capturing() { return current_streams[current_device] != 0 ? active_.load() : nullptr; }

  /// False if another capture is under way.
  bool begin() {
    first_serial_ = Memory::get().next_serial();
    Graph* none = nullptr;
    return active_.compare_exchange_strong(none, this);
  }

  void end() {
    active_ = nullptr;
    for (const auto& [block, bytes] : std::exchange(saved_, {})) std::memcpy(block->data, bytes.data(), bytes.size());
  }

  /// Call it before the work that uses this memory.
  void use(const void* address, bool is_written) {
    const std::shared_ptr<Block> block = Memory::get().block_at(address);
    if (!block) return;
    const std::lock_guard lock(mutex_);
    held_.emplace(block.get(), block);
    if (is_written && block->serial < first_serial_) {
      saved_.try_emplace(block.get(), block->data, block->data + block->bytes);
    }
  }

  void add(Step step) {
    const std::lock_guard lock(mutex_);
    steps_.push_back(std::move(step));
  }

  [[nodiscard]] std::size_t size() const { return steps_.size(); }

  void replay(std::size_t first, std::size_t last) const {
    const c10::InferenceMode without_autograd;
    for (std::size_t index = first; index < last; ++index) {
      const Step& step = steps_.at(index);
      torch::jit::Stack stack = step.arguments;
      run_on_host(step.op, stack);
      const std::vector<at::Tensor> fresh = tensors_in(stack);
      const std::vector<at::Tensor> captured = tensors_in(step.results);
      for (std::size_t result = 0; result < captured.size(); ++result) {
        TORCH_CHECK(fresh.at(result).sizes() == captured[result].sizes(), step.op.schema().name(),
                    " gave a result of shape ", fresh[result].sizes(), " in a replay, and of ",
                    captured[result].sizes(), " in the capture. A graph cannot hold shapes that depend on data");
        if (!fresh[result].is_alias_of(captured[result])) captured[result].copy_(fresh[result]);
      }
    }
  }

 private:
  static std::vector<at::Tensor> tensors_in(const torch::jit::Stack& stack) {
    std::vector<at::Tensor> found;
    for (const c10::IValue& value : stack)
      for_each_tensor(value, [&](const at::Tensor& each) { found.push_back(each); });
    return found;
  }

  static inline std::atomic<Graph*> active_ = nullptr;
  std::mutex mutex_;  ///< Autograd has threads of its own.
  std::uint64_t first_serial_ = 0;
  std::vector<Step> steps_;
  std::map<Block*, std::shared_ptr<Block>> held_;
  std::map<Block*, std::vector<char>> saved_;  ///< What older blocks held before the capture wrote them.
};

}  // namespace tw::npu
