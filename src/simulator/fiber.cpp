#include "simulator/fiber.h"

#include <sys/mman.h>

#include <new>

namespace tl::sim {

Fiber::Fiber(void (*entry)())
    : stack_(mmap(nullptr, kStackBytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE | MAP_STACK,
                  -1, 0)) {
  constexpr std::size_t kGuardBytes = 64 << 10;
  if (stack_ == MAP_FAILED) throw std::bad_alloc();
  mprotect(stack_, kGuardBytes, PROT_NONE);
  getcontext(&own_);
  own_.uc_stack = {.ss_sp = stack_, .ss_size = kStackBytes};
  own_.uc_link = &caller_;
  makecontext(&own_, entry, 0);
}

Fiber::~Fiber() { munmap(stack_, kStackBytes); }

}  // namespace tl::sim
