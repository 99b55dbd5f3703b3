// The RMSNorm of front_ends.py, as a C++ expression.
#include "atvoss.h"

namespace {

struct RmsNorm {
  template <template <class> class Tensor>
  [[nodiscard]] constexpr auto Compute() const {
    using enum Atvoss::Pattern;
    auto x = Atvoss::PlaceHolder<1, Tensor<bfloat16_t>>();
    auto weight = Atvoss::PlaceHolder<2, Tensor<bfloat16_t>>();
    auto epsilon = Atvoss::PlaceHolder<3, float>();
    auto y = Atvoss::PlaceHolder<4, Tensor<bfloat16_t>, Atvoss::ParamUsage::OUT>();
    return y = x * Broadcast<AB>(Rsqrt(ReduceMean<AR>(x * x) + epsilon)) * Broadcast<BA>(weight);
  }
};

constexpr Atvoss::Ele::DefaultBlockPolicy<Atvoss::Shape<1, Atvoss::LAST_DIM>> kRows{};
using Block = Atvoss::Ele::BlockBuilder<RmsNorm, Atvoss::Arch::DAV_3510, kRows>;

}  // namespace

extern "C" std::int64_t rms_norm(bfloat16_t* x, bfloat16_t* weight, float epsilon, bfloat16_t* y, std::int64_t rows,
                                 std::int64_t width) {
  using Tensor = Atvoss::Tensor<bfloat16_t>;
  const std::int64_t shape[] = {rows, width};
  const auto arguments =
      Atvoss::ArgumentsBuilder{}.inputOutput(Tensor(x, shape), Tensor(weight, &width, 1), epsilon, Tensor(y, shape));
  return Atvoss::DeviceAdapter<Atvoss::Ele::KernelBuilder<Block>>().Run(arguments.build());
}
