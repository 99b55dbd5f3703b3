#pragma once

#include <string>

#include "ir/attributes.h"
#include "ir/dtype.h"

namespace tw {

/// A double in C++, with GCC's spelling of what is not finite.
std::string real_literal(double value);

/// What a reduction gives when there is nothing to reduce.
Literal identity_literal(Combiner combiner, DType dtype);

}  // namespace tw
