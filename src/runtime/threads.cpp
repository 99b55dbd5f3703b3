#include "runtime/threads.h"

#include <dlfcn.h>
#include <link.h>
#include <pthread.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <cstdio>
#include <cstdlib>
#include <ctime>
#include <fstream>
#include <memory>
#include <mutex>
#include <string>

#include "runtime/cpu_quota.h"
#include "runtime/thread_pool.h"

namespace tw::runtime {
namespace {

template <class Function>
Function* symbol(void* library, const char* name) {
  return reinterpret_cast<Function*>(dlsym(library, name));
}

/// The fork may have come before this library was loaded, which only Linux's PF_FORKNOEXEC flag shows.
/// No library serves: the C library has no call for it, and an exported library may depend on no other.
bool forked_without_exec() {
  constexpr unsigned kForkNoExec = 0x40;
  std::string line;
  std::getline(std::ifstream("/proc/self/stat"), line, '\0');
  unsigned flags = 0;  // The seventh field after the program's name, which may hold any character.
  // NOLINTNEXTLINE(bugprone-unchecked-string-to-number-conversion): without /proc, there is no flag.
  std::sscanf(line.substr(line.rfind(')') + 1).c_str(), "%*s %*s %*s %*s %*s %*s %u", &flags);
  return (flags & kForkNoExec) != 0;
}

std::atomic<bool> forked{forked_without_exec()};
thread_local std::unique_ptr<ThreadPool> pool_since_fork;

void note_fork() {
  forked = true;
  // Its threads stayed in the parent, so they cannot be joined.
  [[maybe_unused]] const ThreadPool* const abandoned = pool_since_fork.release();
}

[[maybe_unused]] const int watching_forks = pthread_atfork(nullptr, nullptr, note_fork);

std::filesystem::path preferred_folder;

void* load_openmp() {
  if (dlsym(RTLD_DEFAULT, "GOMP_parallel") != nullptr) return dlopen(nullptr, RTLD_NOW);
  if (void* loaded = dlopen("libgomp.so.1", RTLD_NOW | RTLD_NOLOAD)) return loaded;
  std::error_code absent;
  for (const auto& file : std::filesystem::directory_iterator(preferred_folder, absent)) {
    if (!file.path().filename().string().starts_with("libgomp")) continue;  // Some wheels add a hash to the name.
    if (void* bundled = dlopen(file.path().c_str(), RTLD_NOW)) return bundled;
  }
  return dlopen("libgomp.so.1", RTLD_NOW);
}

/// The entry points that `#pragma omp parallel` compiles to, which LLVM's and Intel's libraries export too, and what
/// bears on their number of threads.
struct OpenMp {
  void (*parallel)(void (*body)(void*), void* data, unsigned threads, unsigned flags) = nullptr;
  int (*thread_index)() = nullptr;
  int (*max_threads)() = nullptr;
  int (*processors)() = nullptr;

  bool is_count_in_environment = false;
  long installed_processors = 1;
  int quota = 1;

  void load() {
    is_count_in_environment = std::getenv("OMP_NUM_THREADS") != nullptr;
    installed_processors = sysconf(_SC_NPROCESSORS_ONLN);
    quota = cpu_quota("/");
    void* library = load_openmp();
    if (library == nullptr) return;
    thread_index = symbol<int()>(library, "omp_get_thread_num");
    max_threads = symbol<int()>(library, "omp_get_max_threads");
    processors = symbol<int()>(library, "omp_get_num_procs");
    if (thread_index == nullptr || max_threads == nullptr || processors == nullptr) return;
    parallel = symbol<void(void (*)(void*), void*, unsigned, unsigned)>(library, "GOMP_parallel");
  }
};

const OpenMp& openmp() {
  // Unlike a static's initialiser, this starts over in the child of a fork that caught another thread inside it.
  static constinit OpenMp library;
  static constinit std::once_flag once;
  std::call_once(once, [] { library.load(); });
  return library;
}

unsigned long long libraries_loaded() {
  unsigned long long count = 0;
  dl_iterate_phdr(
      [](dl_phdr_info* info, std::size_t /*size*/, void* result) {
        *static_cast<unsigned long long*>(result) = info->dlpi_adds;
        return 1;
      },
      &count);
  return count;
}

/// OpenMP keeps a count for each thread, and PyTorch copies its own setting there when a thread first asks it.
int requested_threads() {
  thread_local int (*ask_torch)() = nullptr;
  thread_local unsigned long long searched_at = 0;
  // A fork may have caught the list of libraries locked.
  if (ask_torch == nullptr && !is_forked_child() && searched_at != libraries_loaded()) {
    searched_at = libraries_loaded();
    if (void* torch = dlopen("libtorch_cpu.so", RTLD_LAZY | RTLD_NOLOAD)) {
      // This is `at::get_num_threads`. PyTorch 2.6 has no C function for it, and an exported library has no Python.
      ask_torch = symbol<int()>(torch, "_ZN2at15get_num_threadsEv");
    }
  }
  return ask_torch != nullptr ? ask_torch() : openmp().max_threads();
}

/// Affinity can change at any time, but reading it is a system call, so it is read once for each tick of the clock.
int usable_processors() {
  thread_local timespec read_at{};
  thread_local int processors = 1;
  timespec now{};
  clock_gettime(CLOCK_MONOTONIC_COARSE, &now);
  if (now.tv_nsec != read_at.tv_nsec || now.tv_sec != read_at.tv_sec) {
    read_at = now;
    processors = openmp().processors();
  }
  return std::min(processors, openmp().quota);
}

}  // namespace

int thread_count() {
  const OpenMp& library = openmp();
  if (library.parallel == nullptr) return 1;
  const int requested = requested_threads();
  // Defaults ignore quotas. A count that cannot be a default was chosen by someone, and is obeyed.
  if (library.is_count_in_environment || requested > library.installed_processors) return requested;
  return std::min(requested, usable_processors());
}

void run_on_threads(int threads, void (*body)(void* data, int index), void* data) {
  if (is_forked_child()) {
    if (!pool_since_fork || pool_since_fork->requested() != threads)
      pool_since_fork = std::make_unique<ThreadPool>(threads);
    pool_since_fork->run(body, data);
    return;
  }
  struct Call {
    void (*body)(void*, int);
    void* data;
  } call{body, data};
  openmp().parallel(
      [](void* erased) {
        const auto& shared = *static_cast<Call*>(erased);
        shared.body(shared.data, openmp().thread_index());
      },
      &call, threads, 0);
}

void prefer_openmp_in(const std::filesystem::path& folder) { preferred_folder = folder; }

std::string openmp_library() {
  Dl_info found{};
  if (openmp().parallel == nullptr || dladdr(reinterpret_cast<void*>(openmp().parallel), &found) == 0) return "";
  return std::filesystem::path(found.dli_fname).lexically_normal();
}

bool is_forked_child() { return forked.load(std::memory_order_relaxed); }

}  // namespace tw::runtime
