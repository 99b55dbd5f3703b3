#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "abi.h"
#include "driver/arguments/layouts.h"
#include "interpreter/interpreter.h"

namespace tw {

/// Private copies of a launch's arguments, with the same strides and overlapping in the same ways.
class ArgumentCopies {
 public:
  /// `Written` leaves in place the arguments that a launch cannot change.
  enum class Which : std::uint8_t { All, Written };

  ArgumentCopies(std::span<const ArgumentInfo> infos, std::span<const tl::Argument> originals,
                 Which which = Which::All);
  ArgumentCopies(const ArgumentCopies&) = delete;
  ArgumentCopies(ArgumentCopies&&) = default;
  ArgumentCopies& operator=(const ArgumentCopies&) = delete;
  ArgumentCopies& operator=(ArgumentCopies&&) = default;
  ~ArgumentCopies() = default;

  [[nodiscard]] std::span<tl::Argument> arguments() { return arguments_; }

 private:
  std::vector<tl::Argument> arguments_;
  std::vector<std::vector<std::byte>> blocks_;
};

Observed copy_values(const tl::Argument& argument, const ArgumentInfo& info);

}  // namespace tw
