"""Operations that rearrange elements or add some."""

from __future__ import annotations

from collections.abc import Sequence

from tilewright._core import ErrorKind, Padding

from .core import (
    Dims,
    Ints,
    Operand,
    Tensor,
    as_tensor,
    axis_of,
    builder,
    check_rank,
    check_shape,
    constant,
    fail,
    integers,
    is_constant,
    operand,
    optional_syms,
    require,
    syms,
    value_of,
    wrap,
)
from .keywords import also_named


def reshape(input: Tensor, shape: Ints, valid_shape: Ints | None = None, inplace: bool = False) -> Tensor:
    """The same elements, in row-major order, with another shape. One size may be -1.

    With `valid_shape`, the input's valid elements are packed into that corner, in row-major order. Without, each keeps
    its place in the whole shape, and any gaps between them read as zeros. With `inplace`, the result and the input stay
    one tensor: a write to either shows in both.
    """
    make = builder().alias if inplace else builder().reshape
    return wrap(make(value_of(input), syms(shape), optional_syms(valid_shape)))


def reshape_corner(input: Tensor, shape: Ints) -> Tensor:
    """A reshape that stops the kernel unless the result's valid part is just the input's."""
    return wrap(builder().reshape_corner(value_of(input), syms(shape)))


def unsqueeze(input: Tensor, dim: int) -> Tensor:
    """The input with a new dim of size 1 at that position."""
    shape = as_tensor(input).shape
    shape.insert(axis_of(input, dim, extra=1), 1)
    return reshape_corner(input, shape)


def squeeze(input: Tensor, dim: Dims = None) -> Tensor:
    """The input without those of the given dims, by default all, whose static size is 1."""
    shape = as_tensor(input).shape
    if dim is None or not shape:
        chosen = list(range(len(shape)))
    else:
        chosen = [axis_of(input, each) for each in (dim if isinstance(dim, Sequence) else [dim])]
        for axis in chosen:
            text = f"dim {axis} is dynamic, so squeeze cannot remove it when its size is 1; index it with 0 instead"
            require(isinstance(shape[axis], int) or shape[axis] != 1, ErrorKind.Shape, text)
    return reshape_corner(
        input, [size for axis, size in enumerate(shape) if not (axis in chosen and is_constant(size, 1))]
    )


@also_named(input_tensor="input", dims="perm")
def permute(input: Tensor, perm: Sequence[int]) -> Tensor:
    """The dims in another order: dim `i` of the result is dim `perm[i]` of the input."""
    return wrap(builder().permute(value_of(input), [constant(each, "dim") for each in integers(perm)]))


def transpose(input: Tensor, dim0: int, dim1: int) -> Tensor:
    """The input with two dims swapped."""
    first, second = axis_of(input, dim0), axis_of(input, dim1)
    order = list(range(input.dim))
    order[first], order[second] = second, first
    return permute(input, order)


def expand_clone(input: Tensor, shape: Ints, *, valid_shape: Ints | None = None) -> Tensor:
    """A new tensor: the input broadcast to `shape`, where -1 keeps a size."""
    return wrap(builder().expand(value_of(input), syms(shape), optional_syms(valid_shape)))


def merge_dims(input: Tensor, shape: Ints) -> Tensor:
    """A reshape through memory, for an input that is computed along the dims that merge."""
    return wrap(builder().merge_dims(input._value, syms(shape)))


def repeat_each(input: Tensor, count: int) -> Tensor:
    """Each element of the last dim `count` times."""
    *outer, last = input.shape
    return reshape_corner(expand_clone(unsqueeze(input, -1), [*outer, last, count]), [*outer, last * count])


def flip(input: Tensor, dims: int | Sequence[int]) -> Tensor:
    """The valid part in reverse order along those dims."""
    axes = {axis_of(input, each) for each in (dims if isinstance(dims, Sequence) else [dims])}
    return wrap(builder().flip(value_of(input), sorted(axes)))


def _tensor_list(tensors: Sequence[Tensor]) -> list[Tensor]:
    if not isinstance(tensors, (list, tuple)):
        fail(ErrorKind.Type, f"expected a list of tensors, but got {type(tensors).__name__}")
    return [as_tensor(each) for each in tensors]


def concat(tensors: Sequence[Tensor], dim: int = 0) -> Tensor:
    """The tensors end to end along `dim`. Their valid parts follow one another with no gap."""
    return wrap(builder().concat([each._value for each in _tensor_list(tensors)], constant(dim, "dim")))


def stack(tensors: Sequence[Tensor], dim: int = 0) -> Tensor:
    """Tensors of one shape, side by side along a new dim."""
    return concat([unsqueeze(each, dim) for each in _tensor_list(tensors)], dim)


def _fill_value(value: Operand | str) -> Operand:
    if isinstance(value, str):
        try:
            return float(value)
        except ValueError:
            fail(ErrorKind.Value, f"the value to fill with must be a number, such as '-inf', not {value!r}")
    return value


@also_named(x="input", padding="pad")
def pad(input: Tensor, pad: Ints, mode: str = "constant", value: Operand | str = 0) -> Tensor:
    """Adds elements around the valid part. `pad` runs from the last dim back: before, after, before, after...

    `mode` is "constant", "replicate", "reflect" or "circular".
    """
    if not isinstance(mode, str) or mode not in Padding.__members__:
        fail(ErrorKind.Value, f"the mode of pad must be one of {', '.join(Padding.__members__)}, not {mode!r}")
    return wrap(builder().pad(value_of(input), syms(pad), Padding[mode], operand(_fill_value(value))))


@also_named(x="input")
def fillpad(input: Tensor, mode: str = "constant", value: Operand | str = 0) -> Tensor:
    """A wholly valid tensor of the same shape, with `value` outside the input's valid corner."""
    if not isinstance(mode, str) or mode != "constant":
        fail(ErrorKind.Value, f"the mode of fillpad must be 'constant', not {mode!r}")
    return wrap(builder().fillpad(value_of(input), operand(_fill_value(value))))


def interleave(input: Tensor, other: Tensor) -> tuple[Tensor, Tensor]:
    """Alternates the two along the last dim, `input` first, and returns the two halves of that."""
    check_rank(input, range(1, 8), "the input of interleave")
    check_shape(other, input.shape, "the second tensor of interleave")
    *outer, count = input.shape
    both = reshape_corner(stack([input, other], -1), [*outer, 2 * count])
    return both[..., :count], both[..., count:]


def deinterleave(input: Tensor, other: Tensor | None = None) -> tuple[Tensor, Tensor]:
    """The even and the odd positions of the last dim of `input`, or of `input` followed by `other`."""
    both = as_tensor(input) if other is None else concat([input, other], -1)
    return both[..., 0::2], both[..., 1::2]


def gathermask(self: Tensor, pattern_mode: int) -> Tensor:
    """Part of the last dim: modes 1 and 2 are `[0::2]` and `[1::2]`, 3 to 6 are `[0::4]` to `[3::4]`, and 7 is all."""
    patterns = {1: (0, 2), 2: (1, 2), 3: (0, 4), 4: (1, 4), 5: (2, 4), 6: (3, 4), 7: (0, 1)}
    mode = constant(pattern_mode, "pattern_mode")
    if mode not in patterns:
        fail(ErrorKind.Value, f"pattern_mode must be from 1 to 7, not {mode}")
    start, step = patterns[mode]
    return as_tensor(as_tensor(self)[..., start::step])
