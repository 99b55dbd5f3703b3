// Runs the kernel that it is linked with, on one thread.
//
// The input is a count of arguments, the arguments with offsets in place of pointers, and then their memory. The output
// is the same, as the kernel left it.
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "abi.h"

extern "C" bool tilewright_main(const tl::Argument* arguments, tl::Context* context);

namespace {

alignas(64) char memory[4 << 20];

bool grow(tl::Context* context, tl::i64 bytes) {
  const tl::i64 size = bytes < (1 << 20) ? 1 << 20 : bytes;
  context->top = static_cast<char*>(aligned_alloc(tl::kScratchAlignment, size));
  if (context->top == nullptr) return false;
  context->end = context->top + size;
  memset(context->top, 0xff, size);  // NaN, so that a read before any write shows.
  return true;
}

/// In two ranges, as two workers might.
bool parallel_for(tl::Context* context, tl::Work work, tl::Task task, const void* closure) {
  const tl::i64 middle = work.trips / 2;
  return task(closure, context, middle, work.trips) && (middle == 0 || task(closure, context, 0, middle));
}

}  // namespace

int main() {
  const size_t size = fread(memory, 1, sizeof(memory), stdin);
  if (size == sizeof(memory)) return 2;
  const tl::i64 count = *reinterpret_cast<tl::i64*>(memory);
  auto* const arguments = reinterpret_cast<tl::Argument*>(memory + sizeof(count));
  for (tl::i64 i = 0; i < count; ++i) arguments[i].data = memory + reinterpret_cast<size_t>(arguments[i].data);
  tl::Context context{};
  context.grow = grow;
  context.parallel_for = parallel_for;
  if (!tilewright_main(arguments, &context)) return 1;
  return fwrite(memory, 1, size, stdout) == size ? 0 : 3;
}
