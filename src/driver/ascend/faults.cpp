#include "driver/ascend/faults.h"

#include "support/text.h"

namespace tw::ascend {

Error Faults::explain(const tl::Fault& fault) const {
  if (fault.message == tl::Fault::kOutOfMemory) {
    return {ErrorKind::Memory, cat("the kernel '", kernel, "' has a temporary of ", fault.values[0],
                                   " bytes whose size comes from data, and on Ascend such a one gets ", fault.values[1],
                                   ". Bound its size with min(), or work on tiles in a loop")};
  }
  // Two kernels that fail at once, on two streams, may each write a part of one record.
  if (fault.message >= std::ssize(messages))
    return {ErrorKind::Check, cat("a check failed in the kernel '", kernel, '\'')};
  return failure(messages.at(fault.message), fault.values);
}

Error Faults::refusal(const char* reason) const {
  return {ErrorKind::Value, cat("the kernel '", kernel, "' could not be launched with these arguments: ", reason)};
}

}  // namespace tw::ascend
