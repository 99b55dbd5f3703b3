// Matmul. matmul_engine.h has the definition, which is compiled once for each triple of types.
#pragma once

#include "vector.h"

namespace tl {

template <class T>
struct Matrix {
  T* data;
  i64 row_stride;  ///< In elements.
  i64 column_stride;
};

/// c = a b, where a is m by k and b is k by n. Sizes may be 0, and strides 0 or negative; c overlaps neither operand.
///
/// A and B are float types with one compute type, or 8-bit integers, or the same integer type. C is their compute
/// type, or a narrower float that is rounded once. The order of summation never depends on the threads.
/// With `adds`, c += a b, and C is the compute type.
template <class A, class B, class C>
bool matmul(Context* context, i64 m, i64 n, i64 k, Matrix<const A> a, Matrix<const B> b, Matrix<C> c,
            bool adds = false);

/// Several left operands and results, each a fixed number of elements after the last.
struct Stack {
  i64 count;
  i64 a_stride;
  i64 c_stride;
};

/// A stack of matmuls with one b. If their rows are evenly spaced they are one matmul, which reads b once.
template <class A, class B, class C>
TL_INLINE bool stacked_matmul(Context* context, Stack stack, i64 m, i64 n, i64 k, Matrix<const A> a, Matrix<const B> b,
                              Matrix<C> c, bool adds) {
  if (m == 1) {
    a.row_stride = stack.a_stride;
    c.row_stride = stack.c_stride;
  }
  if (stack.a_stride == m * a.row_stride && stack.c_stride == m * c.row_stride) {
    m *= stack.count;
    stack.count = 1;
  }
  for (i64 done = 0; done < stack.count; ++done, a.data += stack.a_stride, c.data += stack.c_stride) {
    if (!matmul(context, m, n, k, a, b, c, adds)) return false;
  }
  return true;
}

}  // namespace tl
