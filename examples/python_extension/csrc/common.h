// Between PyTorch's tensors and an expression's.
#pragma once

#include <torch/library.h>
#include <torch/types.h>

#include "atvoss.h"
#include "torch_npu/csrc/core/npu/NPUStream.h"

template <class T>
Atvoss::Tensor<T> wrap(const torch::Tensor& contiguous) {
  const torch::Tensor shaped = contiguous.dim() == 0 ? contiguous.view({1}) : contiguous;
  return {static_cast<T*>(shaped.data_ptr()), shaped.sizes().data(), shaped.sizes().size()};
}

/// Calls `body` with a value of the tensor's element type, unless it has no elements.
template <class Body>
void with_float_type(const torch::Tensor& tensor, const Body& body) {
  if (tensor.numel() == 0) return;
  switch (tensor.scalar_type()) {
    case torch::kHalf: return body(half());
    case torch::kBFloat16: return body(bfloat16_t());
    default: return body(0.0F);
  }
}

inline torch::Tensor result_like(const torch::Tensor& x) {
  const torch::ScalarType type = x.scalar_type();
  TORCH_CHECK_TYPE(type == torch::kFloat || type == torch::kHalf || type == torch::kBFloat16,
                   "expected float32, float16 or bfloat16, but got ", type);
  return torch::empty_like(x, torch::MemoryFormat::Contiguous);
}

template <class Compute, class TileShape, class... Arguments>
void launch(const Arguments&... arguments) {
  static constexpr Atvoss::Ele::DefaultBlockPolicy<TileShape> kTiles{};
  using Block = Atvoss::Ele::BlockBuilder<Compute, Atvoss::Arch::DAV_3510, kTiles>;
  Atvoss::DeviceAdapter<Atvoss::Ele::KernelBuilder<Block>> op;
  const auto built = Atvoss::ArgumentsBuilder{}.inputOutput(arguments...).build();
  TORCH_CHECK(op.Run(built, c10_npu::getCurrentNPUStream().stream(false)) == 0, Atvoss::LastError());
}
