#pragma once

#include <string>
#include <vector>

#include "abi.h"
#include "ir/program.h"

namespace tw::ascend {

/// What turns a kernel's refusals and failure records into errors.
struct Faults {
  std::string kernel;
  std::vector<Message> messages;

  [[nodiscard]] Error explain(const tl::Fault& fault) const;
  /// `reason` is the launcher's.
  [[nodiscard]] Error refusal(const char* reason) const;
};

}  // namespace tw::ascend
