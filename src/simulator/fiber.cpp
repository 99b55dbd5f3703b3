#include "simulator/fiber.h"

#include <sys/mman.h>

#include <new>

#ifdef __SANITIZE_ADDRESS__
#include <sanitizer/asan_interface.h>
#endif

namespace tl::sim {
namespace {

// Unless AddressSanitizer knows which stack is in use, it takes abandoned frames for overflows.
#ifdef __SANITIZE_ADDRESS__
constexpr auto start_switch = __sanitizer_start_switch_fiber;
constexpr auto finish_switch = __sanitizer_finish_switch_fiber;
constexpr auto forget_frames = __asan_unpoison_memory_region;
#else
void start_switch(void** /*saved*/, const void* /*stack*/, std::size_t /*bytes*/) {}
void finish_switch(void* /*saved*/, const void** /*old_stack*/, std::size_t* /*old_bytes*/) {}
void forget_frames(const void* /*stack*/, std::size_t /*bytes*/) {}
#endif

thread_local Fiber* resumed = nullptr;

}  // namespace

Fiber::Fiber(void (*entry)())
    : entry_(entry),
      stack_(mmap(nullptr, kStackBytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE | MAP_STACK,
                  -1, 0)) {
  constexpr std::size_t kGuardBytes = 64 << 10;
  if (stack_ == MAP_FAILED) throw std::bad_alloc();
  mprotect(stack_, kGuardBytes, PROT_NONE);
  getcontext(&own_);
  own_.uc_stack = {.ss_sp = stack_, .ss_size = kStackBytes};
  own_.uc_link = &caller_;
  makecontext(&own_, run, 0);
}

Fiber::~Fiber() {
  forget_frames(stack_, kStackBytes);
  munmap(stack_, kStackBytes);
}

void Fiber::run() {
  Fiber& fiber = *resumed;
  finish_switch(nullptr, &fiber.caller_stack_, &fiber.caller_bytes_);
  fiber.entry_();
  start_switch(nullptr, fiber.caller_stack_, fiber.caller_bytes_);
}

void Fiber::resume() {
  void* saved = nullptr;
  resumed = this;
  start_switch(&saved, stack_, kStackBytes);
  swapcontext(&caller_, &own_);
  finish_switch(saved, nullptr, nullptr);
}

void Fiber::pause() {
  void* saved = nullptr;
  start_switch(&saved, caller_stack_, caller_bytes_);
  swapcontext(&own_, &caller_);
  finish_switch(saved, &caller_stack_, &caller_bytes_);
}

}  // namespace tl::sim
