// The definition of packed_matmul, which picks the instructions.
#pragma once

#include "packed_driver.h"
#include "packed_tiles.h"

namespace tl {

template <class P, class A>
bool packed_matmul(Context* context, i64 m, i64 panels, i64 blocks, Matrix<const A> a, Matrix<const f32> scales,
                   Matrix<const i32> words, Matrix<f32> c) {
  using namespace packed;
  if (m <= 0 || panels <= 0) return true;
  const Problem<A> problem{m, panels, blocks, a, scales, words, c};
  using Unit = gemm::DotUnit<A, i8>;
  using Amx = typename TilesOf<Unit>::Type;
  if constexpr (!kSame<Amx, void>) {
    using Kernel = TileKernel<P, Amx>;
    if (m >= Kernel::kFewestRows && gemm::is_trusted<Unit>()) return Driver<P, Kernel>(problem).run(context);
  }
  return Driver<P, Choose<kSame<A, i8>, IntegerKernel<P, NativeDot>, FloatKernel<P>>>(problem).run(context);
}

}  // namespace tl
