#include "../../common.h"

namespace {

using Atvoss::ParamUsage;
using Atvoss::PlaceHolder;

template <class T>
struct Magnitude {
  template <template <class> class Tensor>
  [[nodiscard]] constexpr auto Compute() const {
    auto x = PlaceHolder<1, Tensor<T>>();
    auto y = PlaceHolder<2, Tensor<T>, ParamUsage::OUT>();
    return y = Abs(x);
  }
};

torch::Tensor abs_meta(const torch::Tensor& x) { return result_like(x); }

torch::Tensor abs_npu(const torch::Tensor& x) {
  torch::Tensor y = abs_meta(x);
  with_float_type(x, [&]<class T>(T) { launch<Magnitude<T>, Atvoss::Shape<32>>(wrap<T>(x.contiguous()), wrap<T>(y)); });
  return y;
}

}  // namespace

TORCH_LIBRARY_FRAGMENT(EXTENSION_MODULE_NAME, m) { m.def("abs(Tensor x) -> Tensor"); }
TORCH_LIBRARY_IMPL(EXTENSION_MODULE_NAME, Meta, m) { m.impl("abs", abs_meta); }
TORCH_LIBRARY_IMPL(EXTENSION_MODULE_NAME, PrivateUse1, m) { m.impl("abs", abs_npu); }
