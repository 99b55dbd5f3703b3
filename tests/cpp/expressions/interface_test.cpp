// The spellings that users' sources have.
#include "kernel_operator.h"
#include "support.h"
#include "utils/layout/shape.h"

namespace {

template <typename In, typename Out>
struct ScaleConfig {
  using TileShape = Atvoss::Shape<32>;
  struct Scale {
    template <template <typename> class Tensor>
    [[nodiscard]] __host_aicore__ constexpr auto Compute() const {
      auto x = Atvoss::PlaceHolder<1, Tensor<In>, Atvoss::ParamUsage::IN>();
      auto factor = Atvoss::PlaceHolder<2, Out, Atvoss::ParamUsage::IN>();
      auto y = Atvoss::PlaceHolder<3, Tensor<Out>, Atvoss::ParamUsage::OUT>();
      auto wide = Atvoss::PlaceHolderTmpLike<1, Tensor<Out>>(x);
      return (wide = Atvoss::Cast<Atvoss::CastMode::CAST_NONE, Out>(x), y = wide * factor);
    }
  };
  static constexpr Atvoss::Ele::DefaultBlockPolicy<TileShape> kBlocks{TileShape{}, Atvoss::MemMngPolicy::MANUAL};
  static constexpr Atvoss::Ele::DefaultKernelPolicy kCores{Atvoss::Ele::DefaultSegmentPolicy::UniformSegment};
  using BlockOp = Atvoss::Ele::BlockBuilder<Scale, Atvoss::Arch::DAV_3510, kBlocks, Atvoss::Ele::DefaultBlockConfig,
                                            Atvoss::Ele::DefaultBlockSchedule>;
  using KernelOp =
      Atvoss::Ele::KernelBuilder<BlockOp, kCores, Atvoss::Ele::DefaultKernelConfig, Atvoss::Ele::DefaultKernelSchedule>;
  using DeviceOp = Atvoss::DeviceAdapter<KernelOp>;
};

TEST(Interface, ArgumentsComeInStepsAndByReference) {
  Array<std::int32_t> x({3, 4}, -9, 9);
  Array<float> y({3, 4});
  float factor = 1;
  const auto arguments =
      Atvoss::ArgumentsBuilder{}.attr("dim", 5).inputOutput(*x).inputOutput(factor, *y).attr(1, 2.5).build();
  factor = 0.5;
  ASSERT_EQ((ScaleConfig<std::int32_t, float>::DeviceOp().Run(arguments)), 0);
  y.expect([&](auto i) { return x[i] / 2; });
  EXPECT_STREQ(std::get<0>(std::get<1>(arguments)).key, "dim");
  EXPECT_EQ(std::get<1>(std::get<1>(arguments)).value, 2.5);
}

TEST(Interface, EveryWayToGiveAShape) {
  float* data = nullptr;
  std::uint64_t wide[] = {3, 4};      // NOLINT(misc-const-correctness)
  std::int64_t with_sign[] = {3, 4};  // NOLINT(misc-const-correctness)
  std::uint32_t narrow[] = {3, 4};    // NOLINT(misc-const-correctness)
  std::uint32_t padded[8] = {3, 4};   // NOLINT(misc-const-correctness)
  for (const Atvoss::Tensor<float>& tensor :
       {Atvoss::Tensor<float>(data, wide), Atvoss::Tensor<float>(data, &wide[0], 2),
        Atvoss::Tensor<float>(data, with_sign, 2), Atvoss::Tensor<float>(data, narrow),
        Atvoss::Tensor<float>(data, padded, 2), Atvoss::Tensor<float>(data, {{3, 4, 0, 0, 0, 0, 0, 0}}, 2)}) {
    EXPECT_EQ(tensor.shape_vector(), (std::vector<std::uint64_t>{3, 4}));
    EXPECT_EQ(tensor.dims(), 2);
    EXPECT_EQ(tensor.shape()[1], 4);
  }
}

}  // namespace
