"""Makes a call's arguments what autograd can follow, or says why they are not."""

from __future__ import annotations

import functools
import sys
from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

from tilewright import KernelValueError, _core
from tilewright._caller import fail
from tilewright._interop import arrays

from ..notes import Notes
from .derivative import Slots


class Form(NamedTuple):
    """What the native launch says of a call. It gives a plain tuple, which is quicker to make."""

    wanted: Slots  # The arguments that require grad.
    same_as: Slots  # For each argument, an earlier one that is the same memory, or -1. Empty if there is none.
    overlapping: Slots  # Like those, these count only where one of them is written.
    foreign: Slots  # Other libraries' arrays, and tensors whose bytes the kernel takes as another dtype.
    is_replaceable: bool  # Whether another kernel may run in this one's place.


def is_tensor(value: object) -> bool:
    return isinstance(value, sys.modules["torch"].Tensor)


def root_of(value: Any) -> Any:
    """What a write to it changes, to autograd."""
    base = value._base if is_tensor(value) else None
    return value if base is None else base


def torch_dtype(parameter: _core.Parameter) -> Any:
    torch = sys.modules["torch"]
    return getattr(torch, arrays.dtype_name(parameter.dtype), torch.uint8)


@functools.lru_cache(maxsize=512)
def placeholder(shape: tuple[int, ...], dtype: Any, device: Any) -> Any:
    """For an argument of which a kernel needs only the shape."""
    torch = sys.modules["torch"]
    with torch.inference_mode(False), torch._C._DisableFuncTorch():
        return torch.empty((), dtype=dtype, device=device).expand(shape)


def as_tensor(value: Any, parameter: _core.Parameter, is_read: bool) -> Any:
    """A foreign argument in the parameter's dtype. Other libraries count no versions, so their arrays are copied."""
    torch, dtype = sys.modules["torch"], torch_dtype(parameter)
    if is_tensor(value):
        return value if value.dtype == dtype else value.detach().view(dtype)
    if not arrays.is_instance(value, "numpy", "ndarray"):
        value = torch.from_dlpack(value)
        return value.clone().view(dtype) if is_read else placeholder(value.shape, dtype, value.device)
    if not is_read or not value.size:
        return placeholder(value.shape, dtype, "cpu")
    return torch.from_numpy(value.copy().view(f"i{value.itemsize}")).view(dtype)


def overlap_problem(notes: Notes, slots: Collection[int]) -> str:
    names = " and ".join(f"'{notes.arguments[slot]}'" for slot in sorted(slots))
    return (
        f"the kernel '{notes.kernel}' writes memory that the arguments {names} may share, so a gradient cannot pass "
        "through this call. Pass the very same tensor for them, or tensors that do not overlap"
    )


def dtype_problem(notes: Notes, values: Sequence[Any], foreign: Slots) -> str | None:
    """Gradients follow numbers, not bytes."""
    parameters = notes.program.parameters
    for slot in foreign:
        value, parameter = values[slot], parameters[slot]
        is_followed = is_tensor(value) and (value.requires_grad or (parameter.is_written and value.is_floating_point()))
        if is_followed and value.dtype != torch_dtype(parameter):
            return (
                f"the kernel '{notes.kernel}' takes the argument '{notes.arguments[slot]}' as another dtype than its "
                f"own, {value.dtype}, so a gradient cannot pass through this call. Convert the tensor instead"
            )
    return None


def merge_aliases(notes: Notes, values: list[Any], same_as: Slots) -> Slots:
    """Puts the tensor that is written in the first slot of each set of aliases.

    Gives the aliases that autograd takes for different tensors, such as `x` and `x.detach()`.
    """
    parameters, ambiguous = notes.program.parameters, list[int]()
    for first in set(same_as) - {-1}:
        members = [slot for slot, earlier in enumerate(same_as) if first in (slot, earlier)]
        tensors = [slot for slot in members if is_tensor(values[slot])]
        written = [slot for slot in tensors if parameters[slot].is_written]
        has_history = any(values[slot].requires_grad for slot in tensors)
        if len({_identity(values[slot]) for slot in (members if has_history else written)}) > 1:
            ambiguous += members
        elif written:
            values[first] = values[written[0]]
    return tuple(ambiguous)


def _identity(value: Any) -> object:
    return id(root_of(value)), is_tensor(value) and value.is_leaf and value.requires_grad


def is_protected_view(tensor: Any) -> bool:
    """Whether autograd cannot give it a new history when it or its base is written."""
    if tensor._base is None:
        return False
    native = sys.modules["torch"]._C._autograd
    return bool(native._get_creation_meta(tensor) != native.CreationMeta.DEFAULT)


def check_writable(notes: Notes, slot: int, tensor: Any) -> None:
    """Autograd's own checks would come only after the kernel has written."""
    base = tensor._base
    if (tensor.is_leaf and tensor.requires_grad) or (base is not None and base.is_leaf and base.requires_grad):
        problem = "a leaf that requires grad, or a view of one. Call it under torch.no_grad(), or pass a clone"
    elif is_protected_view(tensor):
        problem = (
            "a view that autograd forbids writing: one from split, chunk, unbind or an autograd function, or one that "
            "was made with gradients off. Index the tensor instead, or call the kernel under torch.no_grad()"
        )
    else:
        return
    fail(
        KernelValueError,
        f"the kernel '{notes.kernel}' writes the argument '{notes.arguments[slot]}', which is {problem}",
    )
