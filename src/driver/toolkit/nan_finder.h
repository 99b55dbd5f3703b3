#pragma once

#include <span>
#include <string>
#include <vector>

#include "abi.h"
#include "interpreter/interpreter.h"
#include "ir/program.h"

namespace tw {

/// Stops a recorded program, with a Check error, at the first line that computes a NaN or stores one in an argument.
///
/// Two kinds of NaN are normal in a correct kernel, and pass: one that is only moved about, like the unused slots of a
/// cache, and one that its own line discards, as in `where(x > 0, log(x), 0)`.
class NanFinder : public Observer {
 public:
  NanFinder(const Program& program, std::span<const tl::Argument> arguments);

  [[nodiscard]] bool wants_result(const Op& op) const override;
  void computed(const Op& op, const Observed& result, std::span<const LoopPosition> loops) override;

 private:
  [[nodiscard]] bool is_parameter(TensorId tensor) const;
  /// Names the arguments that the op depends on and that hold a NaN.
  [[nodiscard]] std::string suspect_arguments(const Op& op) const;

  const Program& program_;
  std::span<const tl::Argument> arguments_;
  std::vector<const Op*> makers_;  ///< For each tensor.
  std::vector<bool> leaves_line_;  ///< For each tensor, whether another line reads it.
  const Op* origin_ = nullptr;     ///< The first op of the current line that computed a NaN.
};

}  // namespace tw
