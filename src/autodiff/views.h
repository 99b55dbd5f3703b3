#pragma once

#include "ir/program.h"

namespace tw::autodiff {

/// Makes a slice or a gather of a view read the view's source. Otherwise `x[a:b][i]` in a loop would make a gradient of
/// all of `x[a:b]` at each step. Also drops the Inserts that replace everything, and fills what is Empty with zeros.
void compose_views(Program& program);

}  // namespace tw::autodiff
