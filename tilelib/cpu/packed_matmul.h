// A matmul by a packed matrix. packed_matmul_engine.h has the definition, which is compiled once for each packing.
#pragma once

#include "matmul.h"

namespace tl {

template <class T, int kGroup>
struct Factor;
template <class... Factors>
struct Product;
/// As src/ir/packing.h has it.
template <int kBits, int kZeroPoint, class Scale, class Offset, int... kTable>
struct Packing;

/// c = a b, where b is the transpose of the matrix that `words` holds: a row of that is a panel, and a column a block.
///
/// A is f32, or i8 with a scale for each 32 codes. A row of c depends only on that row of a, to the last bit.
template <class P, class A>
bool packed_matmul(Context* context, i64 m, i64 panels, i64 blocks, Matrix<const A> a, Matrix<const f32> scales,
                   Matrix<const i32> words, Matrix<f32> c);

}  // namespace tl
