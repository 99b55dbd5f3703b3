#include "autodiff/derivative.h"

namespace tw {

struct Derivative::State {
  std::vector<bool> outputs;
  std::optional<Program> forward;
};

Derivative::Derivative(const Program&, std::vector<bool>, const std::vector<int>&) {
  throw Error(ErrorKind::Unsupported, "kernels are not differentiable yet");
}
const std::vector<bool>& Derivative::outputs() const { return state_->outputs; }
const std::vector<bool>& Derivative::varying_outputs() const { return state_->outputs; }
const std::optional<Program>& Derivative::forward() const { return state_->forward; }
Backward Derivative::backward(const std::vector<bool>&, bool) const { return {}; }

}  // namespace tw
