// Outputs that serve as residuals. The caller has them anyway, so they cost nothing to save.
#pragma once

#include "autodiff/residuals.h"

namespace tw::autodiff {

/// The outputs that hold exponentials over their sum. The gradient of the exponents follows from those alone, at half
/// the cost of computing them again.
std::vector<Residual> find_saved_outputs(const Program& program);

/// Makes the store to `output` fill `memory` too, for a caller who cannot keep the output as it is.
void save_output(Program& program, TensorId output, TensorId memory);

/// Makes the gradient of what is stored to `output` come from the copy in `memory`.
void load_output(Program& program, TensorId output, TensorId memory);

}  // namespace tw::autodiff
