"""`repack`: a quantized matrix into the layout that matmuls read, a few rows at a time."""

import dataclasses
import functools
import sys
from collections.abc import Callable
from typing import Any

import numpy

from tilewright import KernelTypeError, ShapeError
from tilewright._caller import fail
from tilewright._interop.arrays import is_instance

from .._ops import packed
from .._ops.layout import reshape_corner
from .._ops.packed import PANEL, Layout, Packed
from .._ops.quantized import Quantized, as_tuple
from .._tensor import Tensor
from .._types import DYNAMIC
from . import huge_pages
from .kernel import Kernel, jit

# The codes of so many bytes of input stay in the second-level cache between the two kernels.
_CHUNK_BYTES = 1 << 19

_Rows: Any = Tensor([DYNAMIC, ...])
_Matrix: Any = Tensor([DYNAMIC, DYNAMIC])
_Blocks: Any = Tensor([DYNAMIC, DYNAMIC, ...])


@functools.lru_cache(maxsize=256)
def _decoder(format: Callable[..., Quantized]) -> Kernel:
    def decode(arrays: list[_Rows], constants: tuple[Any, ...], spare_rows: int) -> Any:
        rows = arrays[0].shape[0]
        matrix = format(*constants, *[reshape_corner(array, [rows, *array.shape[1:]]) for array in arrays])
        if not isinstance(matrix, Quantized):
            fail(KernelTypeError, f"a format must return a pypto.Quantized, not {type(matrix).__name__}")
        return packed.separate(matrix, spare_rows)

    return jit(decode)


@jit
def _interleave(quads: _Matrix, factors: list[_Blocks], layout: Layout, words: _Blocks) -> None:
    packed.interleave(quads, factors, layout, words)


def _reassembled(scales: int, settings: tuple[Any, ...], codes: Tensor, *factors: Tensor) -> Quantized:
    return Quantized(codes, factors[:scales], factors[scales:] or None, *settings)


def _int32(like: Any) -> Any:
    return numpy.int32 if isinstance(like, numpy.ndarray) else sys.modules["torch"].int32


def _empty_words(like: Any, shape: tuple[int, ...]) -> Any:
    if isinstance(like, numpy.ndarray):
        return huge_pages.empty_words(shape)
    if like.is_cpu:
        return sys.modules["torch"].from_numpy(huge_pages.empty_words(shape))
    return like.new_empty(shape, dtype=_int32(like))


def _check_arrays(arrays: tuple[Any, ...], rank: int) -> None:
    """The first `rank` dims count the rows."""
    for array in arrays:
        if not isinstance(array, numpy.ndarray) and not is_instance(array, "torch", "Tensor"):
            fail(KernelTypeError, f"repack takes PyTorch tensors or NumPy arrays, not {type(array).__name__}")
    shapes = [list(array.shape) for array in arrays]
    if any(len(shape) < rank or shape[:rank] != shapes[0][:rank] or 0 in shape for shape in shapes):
        fail(ShapeError, f"the arrays of a matrix must have the same rows, and not be empty, but they are {shapes}")


def _repack(decode: Callable[[list[Any], int], Any], arrays: tuple[Any, ...], stack: tuple[int, ...]) -> Packed:
    rows = arrays[0].shape[len(stack)]
    row_bytes = sum(array.nbytes for array in arrays) // (rows * (stack[0] if stack else 1))
    step = PANEL * max(_CHUNK_BYTES // (PANEL * row_bytes), 4)
    words = None
    for matrix in numpy.ndindex(*stack):
        for first in range(0, rows, step):
            chunk = [array[matrix][first : first + step] for array in arrays]
            layout, codes, factors = decode(chunk, -len(chunk[0]) % PANEL)
            if words is None:
                words = _empty_words(codes, (*stack, -(-rows // PANEL), codes.shape[1] // layout.block, layout.words))
            quads, *factors = (each.view(_int32(each)) for each in (codes, *factors))
            _interleave(
                quads,
                factors,
                dataclasses.replace(layout, spare_rows=0),
                words[matrix][first // PANEL :][: step // PANEL],
            )
    return Packed(words, layout)


def repack(source: Quantized | Callable[..., Quantized], *arrays: Any) -> Packed:
    """A quantized matrix in the layout that matmuls read fastest, which takes the place of the original.

    `source` is a `Quantized` of arrays, whose codes are a matrix or a stack of matrices. Or it is a format: a function
    in the tile language that makes a `Quantized` of `arrays`, whose first dim is the matrix's rows. It is given a few
    rows at a time.
    """
    constants: tuple[Any, ...] = ()
    stack: tuple[int, ...] = ()
    if isinstance(source, Quantized) and not arrays:
        arrays = source.codes, *as_tuple(source.scale), *as_tuple(source.offset)
        _check_arrays(arrays, 1)
        if source.codes.ndim not in (2, 3):
            fail(ShapeError, f"repack takes a matrix or a stack of them, but the codes are {list(source.codes.shape)}")
        constants, stack = (len(as_tuple(source.scale)), tuple(source[3:])), tuple(source.codes.shape[:-2])
        source = _reassembled
    elif not callable(source) or not arrays:
        fail(KernelTypeError, "repack takes a pypto.Quantized, or a format and the arrays that it decodes")
    _check_arrays(arrays, len(stack) + 1)
    arrays = tuple(array if isinstance(array, numpy.ndarray) else array.detach() for array in arrays)
    kernel = _decoder(source)
    return _repack(lambda chunk, spare_rows: kernel(chunk, constants, spare_rows), arrays, stack)
