// PyTorch's PrivateUse1 device, on the host's memory. It is compiled against the installed PyTorch, as one unit, since
// most of the time goes on PyTorch's headers.
#include <ATen/core/GeneratorForPrivateuseone.h>
#include <ATen/detail/PrivateUse1HooksInterface.h>
#include <torch/csrc/autograd/autograd_not_implemented_fallback.h>
#include <torch/library.h>

#include "operations.h"
#include "transfers.h"

namespace tw::npu {
namespace {

class Hooks final : public at::PrivateUse1HooksInterface {
 public:
  // Not marked `override`, since PyTorch 2.6 lacks them.
  // NOLINTBEGIN(modernize-use-override, clang-diagnostic-inconsistent-missing-override)
  [[nodiscard]] virtual bool isBuilt() const { return true; }
  [[nodiscard]] virtual bool isAvailable() const { return true; }
  // NOLINTEND(modernize-use-override, clang-diagnostic-inconsistent-missing-override)

  [[nodiscard]] bool hasPrimaryContext(c10::DeviceIndex /*device*/) const override { return true; }
  [[nodiscard]] c10::DeviceIndex deviceCount() const override { return device_count; }
  [[nodiscard]] c10::DeviceIndex getCurrentDevice() const override { return current_device; }
  void setCurrentDevice(c10::DeviceIndex device) const override { current_device = index_of({kNpu, device}); }
  [[nodiscard]] c10::DeviceIndex exchangeDevice(c10::DeviceIndex device) const override {
    return std::exchange(current_device, index_of({kNpu, device}));
  }
  [[nodiscard]] c10::DeviceIndex maybeExchangeDevice(c10::DeviceIndex device) const override {
    return exchangeDevice(device);
  }

  [[nodiscard]] const at::Generator& getDefaultGenerator(c10::DeviceIndex device) const override {
    return default_generator(device);
  }
  [[nodiscard]] at::Generator getNewGenerator(c10::DeviceIndex device) const override { return new_generator(device); }

  [[nodiscard]] c10::Allocator* getPinnedMemoryAllocator() const override { return FixedAllocator::of(kPinned); }
  bool isPinnedPtr(const void* data) const override {
    const std::shared_ptr<Block> block = Memory::get().block_at(data);
    return block && block->device == kPinned;
  }
  at::Device getDeviceFromPtr(void* data) const override {
    const std::shared_ptr<Block> block = Memory::get().block_at(data);
    return {kNpu, block && block->device != kPinned ? static_cast<c10::DeviceIndex>(block->device) : current_device};
  }

  void resizePrivateUse1Bytes(const c10::Storage& storage, std::size_t bytes) const override {
    c10::DataPtr fresh = Memory::get().allocate(bytes, storage.device().index());
    std::copy_n(static_cast<const char*>(storage.data()), std::min(bytes, storage.nbytes()),
                static_cast<char*>(fresh.get()));
    storage.set_data_ptr_noswap(std::move(fresh));
    storage.set_nbytes(bytes);
  }
};

/// PyTorch prefers a kernel for all devices to a fallback. That one may be slower, round differently, or refuse.
bool needs_own_kernel(const c10::OperatorHandle& op) {
  using enum c10::DispatchKey;
  const std::string& name = op.operator_name().name;
  if (!name.starts_with("aten::")) return false;
  if (name == "aten::copy_" || name == "aten::convolution" || name == "aten::_convolution" ||
      name == "aten::convolution_backward") {
    return op.hasKernelForDispatchKey(CompositeExplicitAutograd);
  }
  return op.hasKernelForDispatchKey(CPU) && (op.hasKernelForDispatchKey(CompositeExplicitAutograd) ||
                                             op.hasKernelForDispatchKey(CompositeExplicitAutogradNonFunctional));
}

/// It is never destroyed, since Python's last tensors may outlive the statics.
torch::Library& library(torch::Library::Kind kind, const char* space, std::optional<c10::DispatchKey> key) {
  return *new torch::Library(kind, space, key, __FILE__, __LINE__);
}

void register_operations() {
  const auto kernel = [] { return torch::CppFunction::makeFromBoxedFunction<&run_operation>(); };
  library(torch::Library::IMPL, "_", c10::DispatchKey::PrivateUse1).fallback(kernel());
  constexpr c10::DispatchKey kAutograd = c10::DispatchKey::AutogradPrivateUse1;
  if (!c10::Dispatcher::singleton().hasBackendFallbackForDispatchKey(kAutograd)) {  // As in PyTorch 2.6.
    library(torch::Library::IMPL, "_", kAutograd).fallback(torch::autograd::basicAutogradNotImplementedFallback());
  }
  torch::Library& aten = library(torch::Library::IMPL, "aten", c10::DispatchKey::PrivateUse1);
  aten.impl("_to_copy", torch::CppFunction::makeFromBoxedFunction<&to_copy>());
  for (const c10::OperatorName& name : c10::Dispatcher::singleton().getAllOpNames()) {
    const std::optional<c10::OperatorHandle> op = c10::Dispatcher::singleton().findOp(name);
    if (op && needs_own_kernel(*op)) aten.impl(c10::toString(name).c_str(), kernel());
  }
}

}  // namespace
}  // namespace tw::npu

// What Python calls, with arguments that it has checked.
#pragma GCC visibility push(default)
extern "C" {
using namespace tw::npu;

void install(int devices) {
  device_count = static_cast<c10::DeviceIndex>(devices);
  c10::SetAllocator(kNpu, new Allocator);
  const c10::impl::DeviceGuardImplRegistrar guard(kNpu, new DeviceGuard);
  at::RegisterPrivateUse1HooksInterface(new Hooks);
#if TORCH_VERSION_MAJOR == 2 && TORCH_VERSION_MINOR < 7
  const at::_GeneratorRegister generators(new_generator);
#endif
  register_operations();
}

void call_before_operations(void (*function)()) { before_operation = function; }
/// For work that is put off: it keeps the allocation at an address, or gives null if no device has one there.
std::shared_ptr<Block>* hold_memory(const void* address) {
  std::shared_ptr<Block> block = Memory::get().block_at(address);
  return block && block->device != kPinned ? new std::shared_ptr<Block>(std::move(block)) : nullptr;
}
void release_memory(std::shared_ptr<Block>* held) { delete held; }

int get_device() { return current_device; }
void set_device(int device) { current_device = static_cast<c10::DeviceIndex>(device); }
std::int64_t get_stream(int device) { return current_streams[device]; }
void set_stream(int device, std::int64_t stream) { current_streams[device] = stream; }

std::int64_t allocated_bytes(int device) { return Memory::get().usage(device).bytes; }
std::int64_t peak_bytes(int device) { return Memory::get().usage(device).peak; }
void reset_peak(int device) { Memory::get().reset_peak(device); }

void set_default_generator(int device, c10::GeneratorImpl* generator) {
  (*default_generators)[device] = at::Generator(c10::intrusive_ptr<c10::GeneratorImpl>::reclaim_copy(generator));
}

/// Null if another capture is under way.
Graph* begin_graph() {
  auto graph = std::make_unique<Graph>();
  return graph->begin() ? graph.release() : nullptr;
}
void end_graph(Graph* graph) { graph->end(); }
void delete_graph(Graph* graph) { delete graph; }
bool is_capturing() { return Graph::capturing() != nullptr; }
std::size_t graph_size(const Graph* graph) { return graph->size(); }
void use_memory(Graph* graph, const void* address, bool is_written) { graph->use(address, is_written); }

/// Gives null, or what went wrong.
const char* replay_graph(const Graph* graph, std::size_t first, std::size_t last) {
  thread_local std::string message;
  try {
    graph->replay(first, last);
    return nullptr;
  } catch (const c10::Error& error) {
    message = error.what_without_backtrace();
  } catch (const std::exception& error) {
    message = error.what();
  }
  return message.c_str();
}
}
#pragma GCC visibility pop
