// What a launch tells PyTorch's autograd. The node itself is in Python: see `pypto._kernel.gradients`.
#pragma once

#include <span>

#include "bindings/launch/invocation.h"
#include "bindings/launch/torch.h"

namespace tw::bindings {

/// The Python object for each of the program's arguments: a number, a NumPy array, or the array that its library knows.
nb::tuple values_of(const Arguments& arguments);

/// Shows the call to the launcher's `_differentiate` if autograd, a transform or a tracer has to know of it. Gives
///  - None, if the launch is a plain one;
///  - a tuple of the results, if the launcher has made the call in another way; or
///  - a function that takes a tuple of the results, once the kernel has run, and gives those to return.
nb::object differentiate(const Torch& torch, nb::handle launcher, const Specialisation& specialisation,
                         const Arguments& arguments, std::span<tl::Argument> slots, const LaunchMode& mode);

/// Gives the tensors that the kernel writes a new version.
void note_writes(const Torch& torch, std::span<const Actual> actuals, const Kernel& kernel);

}  // namespace tw::bindings
