#include <tilewright_torch.h>

#include "atvoss.h"

namespace {

struct Root {
  template <template <class> class Tensor>
  [[nodiscard]] constexpr auto Compute() const {
    auto x = Atvoss::PlaceHolder<1, Tensor<float>>();
    auto y = Atvoss::PlaceHolder<2, Tensor<float>, Atvoss::ParamUsage::OUT>();
    return y = Sqrt(x);
  }
};

torch::Tensor root_npu(const torch::Tensor& x) {
  static constexpr Atvoss::Ele::DefaultBlockPolicy<Atvoss::Shape<32>> kTiles{};
  using Block = Atvoss::Ele::BlockBuilder<Root, Atvoss::Arch::DAV_3510, kTiles>;
  torch::Tensor y = torch::empty_like(x);
  const Atvoss::Tensor<float> from(x.data_ptr<float>(), x.sizes().data(), x.sizes().size());
  const Atvoss::Tensor<float> to(y.data_ptr<float>(), y.sizes().data(), y.sizes().size());
  Atvoss::DeviceAdapter<Atvoss::Ele::KernelBuilder<Block>> op;
  const auto arguments = Atvoss::ArgumentsBuilder{}.inputOutput(from, to).build();
  TORCH_CHECK(op.Run(arguments, c10_npu::getCurrentNPUStream().stream(false)) == 0, Atvoss::LastError());
  return y;
}

torch::Tensor plain_root(const torch::Tensor& x) { return x.sqrt(); }

}  // namespace

TORCH_LIBRARY_FRAGMENT(extension, m) {
  m.def("root(Tensor x) -> Tensor");
  m.def("root_with_derivative(Tensor x) -> Tensor");
}
TORCH_LIBRARY_IMPL(extension, PrivateUse1, m) {
  m.impl("root", root_npu);
  m.impl("root_with_derivative", root_npu);
}
TORCH_LIBRARY_IMPL(extension, AutogradPrivateUse1, m) { m.impl("root_with_derivative", plain_root); }
