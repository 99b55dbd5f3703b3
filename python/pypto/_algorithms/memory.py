"""Control over what reaches memory."""

from pypto._tensor import Tensor, tensor


def materialise(value: Tensor) -> Tensor:
    """A contiguous copy, for a value that would otherwise be computed, or gathered, each time that it is read."""
    copy = tensor(value.shape, value.dtype)
    copy[:] = value
    return copy
