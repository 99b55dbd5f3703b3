// A softmax as a C++ expression, in a whole program that goes through the ACL calls.
#include <cstdio>
#include <cstdlib>
#include <vector>

#include "acl/acl.h"
#include "atvoss.h"
#include "kernel_operator.h"

namespace {

struct Softmax {
  template <template <class> class Tensor>
  [[nodiscard]] __host_aicore__ constexpr auto Compute() const {
    using enum Atvoss::Pattern;
    auto x = Atvoss::PlaceHolder<1, Tensor<float>>();
    auto y = Atvoss::PlaceHolder<2, Tensor<float>, Atvoss::ParamUsage::OUT>();
    auto weights = Atvoss::PlaceHolderTmpLike<1>(x);
    return (weights = Exp(x - Broadcast<AB>(ReduceMax<AR>(x))), y = weights / Broadcast<AB>(ReduceSum<AR>(weights)));
  }
};

constexpr Atvoss::Ele::DefaultBlockPolicy<Atvoss::Shape<1, Atvoss::LAST_DIM>> kRows{};
using Block = Atvoss::Ele::BlockBuilder<Softmax, Atvoss::Arch::DAV_3510, kRows>;
using DeviceOp = Atvoss::DeviceAdapter<Atvoss::Ele::KernelBuilder<Block>>;

void require(std::int64_t status) {
  if (status != ACL_ERROR_NONE) std::exit(1);
}

}  // namespace

int main() {
  aclrtContext context = nullptr;
  aclrtStream stream = nullptr;
  require(aclInit(nullptr));
  require(aclrtSetDevice(0));
  require(aclrtCreateContext(&context, 0));
  require(aclrtCreateStream(&stream));

  std::vector<float> values = {1, 2, 3, 0, 0, 0};
  const std::size_t bytes = values.size() * sizeof(float);
  void* memory = nullptr;
  require(aclrtMalloc(&memory, bytes, ACL_MEM_MALLOC_HUGE_FIRST));
  require(aclrtMemcpy(memory, bytes, values.data(), bytes, ACL_MEMCPY_HOST_TO_DEVICE));

  const std::uint64_t shape[] = {2, 3};
  const Atvoss::Tensor<float> tensor(static_cast<float*>(memory), shape);
  require(DeviceOp().Run(Atvoss::ArgumentsBuilder{}.inputOutput(tensor, tensor).build(), stream));
  require(aclrtSynchronizeStream(stream));
  require(aclrtMemcpy(values.data(), bytes, memory, bytes, ACL_MEMCPY_DEVICE_TO_HOST));
  for (const float value : values) std::printf("%.4f\n", value);

  require(aclrtFree(memory));
  require(aclrtDestroyStream(stream));
  require(aclrtDestroyContext(context));
  require(aclrtResetDevice(0));
  return aclFinalize();
}
