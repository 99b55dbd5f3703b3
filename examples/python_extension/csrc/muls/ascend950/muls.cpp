#include "../../common.h"

namespace {

using Atvoss::ParamUsage;
using Atvoss::PlaceHolder;

template <class T>
struct Scaled {
  template <template <class> class Tensor>
  [[nodiscard]] constexpr auto Compute() const {
    auto x = PlaceHolder<1, Tensor<T>>();
    auto factor = PlaceHolder<2, float>();
    auto y = PlaceHolder<3, Tensor<T>, ParamUsage::OUT>();
    return y = x * factor;
  }
};

torch::Tensor muls_meta(const torch::Tensor& x, double /*factor*/) { return result_like(x); }

torch::Tensor muls_npu(const torch::Tensor& x, double factor) {
  torch::Tensor y = muls_meta(x, factor);
  with_float_type(
      x, [&]<class T>(T) { launch<Scaled<T>, Atvoss::Shape<32>>(wrap<T>(x.contiguous()), factor, wrap<T>(y)); });
  return y;
}

}  // namespace

TORCH_LIBRARY_FRAGMENT(EXTENSION_MODULE_NAME, m) { m.def("muls(Tensor x, float factor) -> Tensor"); }
TORCH_LIBRARY_IMPL(EXTENSION_MODULE_NAME, Meta, m) { m.impl("muls", muls_meta); }
TORCH_LIBRARY_IMPL(EXTENSION_MODULE_NAME, PrivateUse1, m) { m.impl("muls", muls_npu); }
