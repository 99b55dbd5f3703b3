// The definition of matmul, which picks a method from the shapes and strides.
#pragma once

#include "matmul.h"
#include "matmul_dot_trial.h"
#include "matmul_panels.h"
#include "matmul_streams.h"

namespace tl {

template <class A, class B, class C>
bool matmul(Context* context, i64 m, i64 n, i64 k, Matrix<const A> a, Matrix<const B> b, Matrix<C> c, bool adds) {
  using namespace gemm;
  if (m <= 0 || n <= 0) return true;
  if constexpr (kSame<A, B>) {
    // A few columns are a few rows of the transpose.
    if (n <= kFewRows && n < m) {
      return matmul<B, A, C>(context, n, m, k, {b.data, b.column_stride, b.row_stride},
                             {a.data, a.column_stride, a.row_stride}, {c.data, c.column_stride, c.row_stride}, adds);
    }
  }
  Problem<A, B, C> problem{
      m, n, max(k, 0), {a.data, a.row_stride, a.column_stride}, {b.data, b.column_stride, b.row_stride}, c, adds};
  const Streams streams(problem);
  if (const i64 streamed = streams.columns(); streamed > 0) {
    if (!streams.run(context)) return false;
    problem.n -= streamed;
    problem.b = problem.b.from(streamed, 0);
    problem.c.data += streamed * c.column_stride;
  }
  using Unit = DotUnit<A, B>;
  if constexpr (!kSame<Unit, void>) {
    if (m > kFewRows && problem.n > 0 && k > 0 && is_trusted<Unit>())
      return DotPanels<Unit, A, B, C>(problem).run(context);
  }
  return problem.n == 0 || Panels(problem).run(context);
}

}  // namespace tl
