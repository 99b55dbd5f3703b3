#include "../../common.h"

namespace {

using Atvoss::ParamUsage;
using Atvoss::PlaceHolder;

template <class T>
struct RmsNorm {
  template <template <class> class Tensor>
  [[nodiscard]] constexpr auto Compute() const {
    using enum Atvoss::Pattern;
    auto x = PlaceHolder<1, Tensor<T>>();
    auto weight = PlaceHolder<2, Tensor<T>>();
    auto epsilon = PlaceHolder<3, float>();
    auto y = PlaceHolder<4, Tensor<T>, ParamUsage::OUT>();
    return y = x * Broadcast<AB>(Rsqrt(ReduceMean<AR>(x * x) + epsilon)) * Broadcast<BA>(weight);
  }
};

torch::Tensor rms_norm_meta(const torch::Tensor& x, const torch::Tensor& weight, double /*epsilon*/) {
  TORCH_CHECK(x.dim() > 0 && weight.dim() == 1 && weight.sym_size(0) == x.sym_size(-1),
              "the weight must be one row of x");
  TORCH_CHECK_TYPE(weight.scalar_type() == x.scalar_type(), "the weight must have the dtype of x");
  return result_like(x);
}

torch::Tensor rms_norm_npu(const torch::Tensor& x, const torch::Tensor& weight, double epsilon) {
  torch::Tensor y = rms_norm_meta(x, weight, epsilon);
  with_float_type(x, [&]<class T>(T) {
    launch<RmsNorm<T>, Atvoss::Shape<1, Atvoss::LAST_DIM>>(wrap<T>(x.contiguous()), wrap<T>(weight.contiguous()),
                                                           epsilon, wrap<T>(y));
  });
  return y;
}

}  // namespace

TORCH_LIBRARY_FRAGMENT(EXTENSION_MODULE_NAME, m) {
  m.def("rms_norm(Tensor x, Tensor weight, float epsilon=1e-06) -> Tensor");
}
TORCH_LIBRARY_IMPL(EXTENSION_MODULE_NAME, Meta, m) { m.impl("rms_norm", rms_norm_meta); }
TORCH_LIBRARY_IMPL(EXTENSION_MODULE_NAME, PrivateUse1, m) { m.impl("rms_norm", rms_norm_npu); }
