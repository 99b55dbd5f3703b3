"""Matmuls, and the solution of triangular systems."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, TypeAlias

from pypto import _symbolic
from pypto._types import (
    DT_DOUBLE,
    DT_FP8E8M0,
    DT_FP32,
    DT_INT8,
    DT_INT32,
    DT_UINT8,
    FLOATS,
    CastMode,
    ConvReLuType,
    DataType,
    ReLuType,
    SaturationMode,
    TransMode,
    bytes_of,
)
from tilewright._core import ErrorKind

from .activations import relu
from .binary import check, where
from .casting import bitcast, cast, reinterpret
from .core import (
    Operand,
    Tensor,
    as_tensor,
    builder,
    check_rank,
    check_shape,
    checked_dtype,
    choice,
    element_type,
    fail,
    from_syms,
    is_float,
    is_tensor,
    operand,
    promoted,
    real,
    relabel,
    repeated,
    syms,
    value_of,
    widened,
    wrap,
)
from .gradients import with_gradient_of
from .layout import expand_clone, repeat_each, reshape_corner, transpose
from .packed import Packed
from .packed_matmul import packed_matmul, suits_engine
from .quantized import Quantized
from .unary import isfinite, isnan

Matrix: TypeAlias = "Tensor | Quantized | Packed"

MX_BLOCK = 32
_TF32_MASK = ~0x1FFF
_SCALE_KEYS = ("scale", "scale_tensor")
_EPILOGUE_KEYS = ("bias_tensor", *_SCALE_KEYS, "relu_type")


def checked_params(extend_params: Mapping[str, Any] | None, *more_keys: str) -> dict[str, Any]:
    if extend_params is None:
        return {}
    known = _EPILOGUE_KEYS + more_keys
    if not isinstance(extend_params, Mapping):
        fail(ErrorKind.Type, f"extend_params must be a dict, not {type(extend_params).__name__}")
    for key in extend_params:
        if key not in known:
            fail(ErrorKind.Value, f"extend_params has no key {key!r}; its keys are {', '.join(known)}")
    return {key: value for key, value in extend_params.items() if value is not None}


def _as_factor(scale: Operand) -> Tensor:
    """An FP32 with 10 mantissa bits, from a number or from integers whose low 32 bits are an FP32."""
    if not is_tensor(scale):
        scale = wrap(builder().full([], operand(scale), element_type(DT_FP32), None))
    given = as_tensor(scale)
    bits = bitcast(cast(given, DT_FP32), DT_INT32) if is_float(given) else cast(given, DT_INT32)
    return with_gradient_of(bitcast(bits & _TF32_MASK, DT_FP32), given)


def finish(total: Tensor, out_dtype: DataType | None, params: Mapping[str, Any]) -> Tensor:
    """Adds the bias, scales, applies ReLU and rounds, in that order."""
    result = widened(total) if is_float(total) and params else total
    if "bias_tensor" in params:
        result = result + expand_clone(params["bias_tensor"], total.shape)
    if "scale" in params:
        result = result * _as_factor(params["scale"])
    if "scale_tensor" in params:
        result = result * expand_clone(_as_factor(as_tensor(params["scale_tensor"])), total.shape)
    relu_type = params.get("relu_type", ReLuType.NO_RELU)
    if (relu_type if isinstance(relu_type, ConvReLuType) else choice(relu_type, ReLuType)).name == "RELU":
        result = relu(result)
    if out_dtype is None:
        return relabel(result, total.dtype) if is_float(total) else result
    if checked_dtype(out_dtype) in FLOATS or out_dtype is result.dtype:
        return result if out_dtype is result.dtype and bytes_of(out_dtype) >= 4 else cast(result, out_dtype)
    # A matmul of integers is finite, so only the small tensors of the epilogue can bring a NaN.
    suspects = [result] if is_float(total) else [_as_factor(params[key]) for key in _SCALE_KEYS if key in params]
    for suspect in [*suspects, *([params["bias_tensor"]] if "bias_tensor" in params else [])]:
        if is_float(suspect):
            check(isfinite(suspect), f"a NaN or an infinity in this matmul cannot be quantised to {out_dtype.name}")
    return cast(result, out_dtype, CastMode.CAST_RINT, SaturationMode.ON)


def _as_tf32(input: Tensor, mode: TransMode) -> Tensor:
    if mode is TransMode.CAST_NONE or as_tensor(input).dtype is not DT_FP32:
        return input
    bits = bitcast(input, DT_INT32)
    half = 0x1000 if mode is TransMode.CAST_ROUND else ((bits >> 13) & 1) + 0xFFF
    return with_gradient_of(where(isnan(input), input, bitcast((bits + half) & _TF32_MASK, DT_FP32)), input)


def matmul(
    input: Matrix,
    mat2: Matrix,
    out_dtype: DataType | None = None,
    *,
    a_trans: bool = False,
    b_trans: bool = False,
    c_matrix_nz: bool = False,
    extend_params: Mapping[str, Any] | None = None,
) -> Tensor:
    """The matrix product, accumulated in FP32 (INT32 for small integers) and rounded once to `out_dtype`.

    Leading dims broadcast. With `a_trans`, `input` is stored `[K, M]`; with `b_trans`, `mat2` is stored `[N, K]`.
    `extend_params` may hold `bias_tensor`, `scale` or `scale_tensor`, and `relu_type`, which apply in that order, and
    `trans_mode`. `c_matrix_nz` is a hint. An operand may be `Quantized` or `Packed`, and then counts as FP32.
    """
    params = checked_params(extend_params, "trans_mode")
    if (
        isinstance(mat2, Packed)
        and b_trans
        and not a_trans
        and "trans_mode" not in params
        and suits_engine(input, mat2)
    ):
        return finish(packed_matmul(input, mat2), out_dtype, params)
    input, mat2 = (each.dequantize() if isinstance(each, Quantized | Packed) else each for each in (input, mat2))
    mode = choice(params.get("trans_mode", TransMode.CAST_NONE), TransMode)
    left, right = _as_tf32(input, mode), _as_tf32(mat2, mode)
    total = wrap(builder().matmul(value_of(left), value_of(right), bool(a_trans), bool(b_trans)))
    return finish(total, out_dtype, params)


def _dequantized(matrix: Tensor, k_first: bool, scale: Tensor, groups_first: bool, name: str) -> Tensor:
    """The operand times its scales, as FP32 `[..., rows, K]`."""
    check_rank(matrix, range(2, 8), "an operand of scaled_mm")
    check_rank(scale, range(3, 8), name)
    if scale.dtype in (DT_UINT8, DT_INT8):
        scale = reinterpret(scale, DT_FP8E8M0)
    values = transpose(matrix, -1, -2) if k_first else matrix
    rows, k = values.shape[-2:]
    groups = (k + 2 * MX_BLOCK - 1) // (2 * MX_BLOCK)
    batch = scale.shape[:-3]
    check_shape(scale, [*batch, groups, rows, 2] if groups_first else [*batch, rows, groups, 2], name)
    factors = reshape_corner(transpose(scale, -2, -3) if groups_first else scale, [*batch, rows, 2 * groups])
    each: Tensor = repeat_each(cast(factors, DT_FP32), MX_BLOCK)[..., :k]
    return cast(cast(values, values.dtype), DT_FP32) * each


def scaled_mm(
    mat_a: Tensor,
    mat_b: Tensor,
    out_dtype: DataType,
    scale_a: Tensor,
    scale_b: Tensor,
    *,
    a_trans: bool = False,
    b_trans: bool = False,
    scale_a_trans: bool = False,
    scale_b_trans: bool = False,
    c_matrix_nz: bool = False,
    extend_params: Mapping[str, Any] | None = None,
) -> Tensor:
    """The product of two MX matrices, each with an FP8E8M0 scale for every 32 elements along K.

    With `G = ceil(K / 64)`, `scale_a` is `[M, G, 2]` and `scale_b` is `[G, N, 2]`; transposed, `[G, M, 2]` and
    `[N, G, 2]`. Batch dims go in front. The other parameters are those of `matmul`.
    """
    left = _dequantized(mat_a, a_trans, scale_a, scale_a_trans, "scale_a")
    right = _dequantized(mat_b, not b_trans, scale_b, not scale_b_trans, "scale_b")
    return finish(matmul(left, right, b_trans=True), out_dtype, checked_params(extend_params))


def solve_triangular(A: Tensor, B: Tensor, *, upper: bool, left: bool = True, unitriangular: bool = False) -> Tensor:
    """The `X` with `A @ X == B`, or `X @ A == B` if not `left`, by substitution. Leading dims broadcast.

    Only the upper or the lower triangle of `A` is read, and with `unitriangular` its diagonal is taken to be ones.
    """
    check_rank(A, range(2, 9), "A")
    check_rank(B, range(2, 9), "B")
    if not left:
        solved = solve_triangular(A.mT, B.mT, upper=not upper, unitriangular=unitriangular)
        return solved.mT
    size = A.shape[-1]
    check_shape(A, [*A.shape[:-2], size, size], "A")
    check_shape(B, [*B.shape[:-2], size, B.shape[-1]], "B")
    dtype = promoted(real(A), real(B))
    working = DT_DOUBLE if dtype is DT_DOUBLE else DT_FP32
    matrix = cast(A, working)
    batch = from_syms(builder().broadcast_shapes(syms(A.shape[:-2]), syms(B.shape[:-2])))
    covered = expand_clone(matrix, [*batch, size, size]).valid_shape
    count = _symbolic.min(_symbolic.min(covered[-1], covered[-2]), B.valid_shape[-2])
    result = expand_clone(cast(B, working), [*batch, *B.shape[-2:]], valid_shape=[*covered[:-2], count, B.shape[-1]])
    with repeated(count) as step:
        row = count - 1 - step if upper else step
        this, known = slice(row, row + 1), slice(row + 1, count) if upper else slice(0, row)
        rest = result[..., this, :] - matmul(matrix[..., this, known], result[..., known, :])
        result[..., this, :] = rest if unitriangular else rest / matrix[..., this, this]
    return relabel(result, dtype)
