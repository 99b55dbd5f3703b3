// A mock of CANN's runtime. A stream's work is put off until something waits for it, and kernels run on the simulator.
#include <algorithm>
#include <array>
#include <cstdlib>
#include <cstring>
#include <deque>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <string>
#include <utility>
#include <vector>

#include "mock_launch.h"

const tl::sim::Services* tl::sim::services;

/// As in __init__.py. The functions are those of the emulated device, and of the graph that is being captured.
struct Settings {
  int (*get_device)();
  void (*set_device)(int);
  std::int64_t (*get_stream)(int);
  void* (*hold_memory)(const void*);
  void (*release_memory)(void*);
  bool (*is_capturing)();
  void (*capture)(std::int64_t task);
  int is_any_captured;
  int launches;
  int finished_launches;
  int other_tasks;
  int synchronisations;
  int blocks;
  std::int64_t stream;
};

namespace {

using Task = std::function<void()>;
using Held = std::vector<std::shared_ptr<void>>;

struct Npu {
  const char* soc;
  const char* simulated;
  int cube_cores;
};
constexpr std::array<Npu, 4> kNpus = {{{"Ascend910B3", "ascend910b3", 20},
                                       {"Ascend950PR_9599", "ascend950", 36},
                                       {"Ascend910B4-1", "ascend910b4", 5},  // A virtual one, with a part of the chip.
                                       {"Ascend310P3", "", 8}}};

constexpr int kError = 507000;
constexpr int kRelaxed = 2;

Settings settings;
std::recursive_mutex mutex;
auto& streams = *new std::map<std::int64_t, std::deque<Task>>;
auto& host_queue = *new std::vector<std::pair<std::int64_t, Task>>;
auto& captured = *new std::deque<Task>;
auto& own_memory = *new std::map<const char*, std::pair<std::size_t, bool>>;  ///< Its size, and whether it is pinned.
std::string problem;                                                          ///< It fails the next synchronisation.
thread_local std::string last_message;
thread_local int capture_mode = 0;

int refuse(std::string message) {
  last_message = std::move(message);
  return kError;
}

void fail_later(const char* message) {
  if (problem.empty()) problem = message;
}

/// A stream's handle has its device, from 1, above its number.
std::int64_t current_stream() {
  const int device = settings.get_device();
  return (std::int64_t{device + 1} << 32) + settings.get_stream(device);
}

bool is_own(const void* address, bool is_pinned) {
  const auto* byte = static_cast<const char*>(address);
  const auto after = own_memory.upper_bound(byte);
  if (after == own_memory.begin()) return false;
  const auto& [start, block] = *std::prev(after);
  return byte < start + block.first && block.second == is_pinned;
}

/// PyTorch's allocator gives freed memory only to later work on its stream. Keeping it has the same effect.
void hold(const void* address, Held& held) {
  if (is_own(address, false)) return;
  void* block = settings.hold_memory(address);
  if (block == nullptr) fail_later("a task was given memory that is freed, or the host's");
  held.emplace_back(block, settings.release_memory);
}

void queue(aclrtStream stream, Task task) {
  settings.stream = reinterpret_cast<std::int64_t>(stream);
  if (settings.stream >> 32 != settings.get_device() + 1) fail_later("the stream is not of the current device");
  if (settings.stream == current_stream() && settings.is_capturing()) {
    captured.push_back(std::move(task));
    settings.capture(std::ssize(captured) - 1);
  } else {
    streams[settings.stream].push_back(std::move(task));
  }
}

void finish(std::deque<Task>& stream) {
  for (; !stream.empty(); stream.pop_front()) stream.front()();
}

Task filling(void* to, int value, std::size_t bytes) {
  Held held;
  hold(to, held);
  return [=, held = std::move(held)] { std::memset(to, value, bytes); };
}

/// For the calls that block, which a capture forbids to any thread that has not relaxed that.
int blocking(const std::function<void()>& call) {
  const std::scoped_lock lock(mutex);
  if (settings.is_any_captured != 0 && capture_mode != kRelaxed) return refuse("not permitted during a capture");
  call();
  return 0;
}

int allocate(void** memory, std::size_t bytes, bool is_pinned) {
  return blocking([&] {
    *memory = std::memset(std::malloc(bytes), 0xFF, bytes);
    own_memory[static_cast<char*>(*memory)] = {bytes, is_pinned};
  });
}

}  // namespace

// NOLINTBEGIN(readability-identifier-naming)
extern "C" {

Settings* mock_settings(const tl::sim::Services* services) {
  tl::sim::services = services;
  return &settings;
}

/// As torch_npu queues one of its operators: on the host.
void mock_queue_fill_on_host(void* to, int value, std::size_t bytes) {
  const std::scoped_lock lock(mutex);
  host_queue.emplace_back(current_stream(), filling(to, value, bytes));
}

void mock_drain_host_queue() {
  const std::scoped_lock lock(mutex);
  for (auto& [stream, task] : std::exchange(host_queue, {})) streams[stream].push_back(std::move(task));
}

/// PyTorch's operations run at once, so first the work before them must.
void mock_finish_current_stream() {
  const std::scoped_lock lock(mutex);
  mock_drain_host_queue();
  finish(streams[current_stream()]);
}

void mock_finish_all_streams() {
  const std::scoped_lock lock(mutex);
  mock_drain_host_queue();
  for (auto& [handle, stream] : streams) finish(stream);
}

void mock_replay(std::int64_t task) {
  const std::scoped_lock lock(mutex);
  captured.at(task)();
}

void mock_queue_launch(const tl::sim::Launch& launch, void (*destroy)(const void*), aclrtStream stream) {
  const std::scoped_lock lock(mutex);
  const Npu& npu = kNpus.at(settings.get_device());
  Held held{std::shared_ptr<void>(const_cast<void*>(launch.closure), destroy)};
  const std::vector regions(launch.regions, launch.regions + launch.region_count);
  for (const tl::sim::Region& region : regions) {
    if (region.begin != region.end) hold(region.begin, held);
  }
  if (!std::string_view(npu.simulated).starts_with(launch.chip)) fail_later("the kernel was built for another chip");
  if (launch.blocks > npu.cube_cores * (launch.on_cube != nullptr ? 1 : 2)) fail_later("there are too few cores");
  if (!problem.empty()) return;
  ++settings.launches;
  settings.blocks = launch.blocks;
  queue(stream, [copy = launch, regions, held, npu]() mutable {
    copy.chip = npu.simulated;
    copy.regions = regions.data();
    if (!tl::sim::services->launch(copy)) fail_later("a kernel broke the rule that the simulator has printed");
    ++settings.finished_launches;
  });
}

const char* aclGetRecentErrMsg() { return last_message.c_str(); }
const char* aclrtGetSocName() { return kNpus.at(settings.get_device()).soc; }
const char* mock_soc_name(int device) { return kNpus.at(device).soc; }

int aclrtGetDeviceInfo(std::uint32_t device, int attribute, std::int64_t* value) {
  if (attribute != 101 && attribute != 201) return refuse("no such attribute");
  *value = std::int64_t{kNpus.at(device).cube_cores} * (attribute == 101 ? 1 : 2);
  return 0;
}

int aclrtGetDevice(std::int32_t* device) {
  *device = settings.get_device();
  return 0;
}

int aclrtSetDevice(std::int32_t device) {
  settings.set_device(device);
  return 0;
}

int aclrtSynchronizeDevice() {
  const std::scoped_lock lock(mutex);
  if (settings.is_any_captured != 0) return refuse("nothing may wait for the device during a capture");
  ++settings.synchronisations;
  for (auto& [handle, stream] : streams) {
    if (handle >> 32 == settings.get_device() + 1) finish(stream);
  }
  return problem.empty() ? 0 : refuse(std::exchange(problem, {}));
}

int aclrtMalloc(void** memory, std::size_t bytes, aclrtMemMallocPolicy /*policy*/) {
  return allocate(memory, bytes, false);
}
int aclrtMallocHost(void** memory, std::size_t bytes) { return allocate(memory, bytes, true); }

// These two wait for no stream.
int aclrtMemset(void* to, std::size_t /*room*/, std::int32_t value, std::size_t bytes) {
  return blocking([&] { std::memset(to, value, bytes); });
}
aclError aclrtMemcpy(void* to, std::size_t /*room*/, const void* from, std::size_t bytes, aclrtMemcpyKind /*kind*/) {
  return blocking([&] { std::memcpy(to, from, bytes); });
}

aclError aclrtMemsetAsync(void* to, std::size_t room, std::int32_t value, std::size_t bytes, aclrtStream stream) {
  const std::scoped_lock lock(mutex);
  if (bytes == 0 || bytes > room) return refuse("a bad size");
  ++settings.other_tasks;
  queue(stream, filling(to, value, bytes));
  return 0;
}

int aclrtMemcpyAsync(void* to, std::size_t room, const void* from, std::size_t bytes, int kind, aclrtStream stream) {
  const std::scoped_lock lock(mutex);
  if (bytes > room || kind != ACL_MEMCPY_DEVICE_TO_HOST || !is_own(to, true) || !is_own(from, false)) {
    return refuse("the mock only copies from the device to pinned memory");
  }
  ++settings.other_tasks;
  queue(stream, [=] { std::memcpy(to, from, bytes); });
  return 0;
}

int aclmdlRICaptureGetInfo(aclrtStream stream, int* status, void** /*graph*/) {
  *status = static_cast<int>(reinterpret_cast<std::int64_t>(stream) == current_stream() && settings.is_capturing());
  return 0;
}

int aclmdlRICaptureThreadExchangeMode(int* mode) {
  std::swap(*mode, capture_mode);
  return 0;
}
}
// NOLINTEND(readability-identifier-naming)
