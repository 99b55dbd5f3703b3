"""Memory formats. A format is only a mark on a storage: elements always lie as the strides say."""

from __future__ import annotations

import enum

import torch

from tilewright import KernelValueError
from tilewright._caller import fail


class Format(enum.IntEnum):
    NCHW = 0
    NHWC = 1
    ND = 2
    NC1HWC0 = 3
    FRACTAL_Z = 4
    NDHWC = 27
    FRACTAL_NZ = 29
    NCDHW = 30
    NDC1HWC0 = 32
    FRACTAL_Z_3D = 33


_BY_RANK = {4: Format.NCHW, 5: Format.NCDHW}


def _check(tensor: torch.Tensor, function: str) -> None:
    if not isinstance(tensor, torch.Tensor) or not tensor.is_npu:
        given = f"one on {tensor.device}" if isinstance(tensor, torch.Tensor) else f"a {type(tensor).__name__}"
        fail(KernelValueError, f"{function} takes a tensor on the NPU, but got {given}")


def get_npu_format(tensor: torch.Tensor) -> Format:
    _check(tensor, "get_npu_format")
    return getattr(tensor.untyped_storage(), "_npu_format", _BY_RANK.get(tensor.dim(), Format.ND))


def _format_of(acl_format: int | torch.Tensor) -> Format:
    if isinstance(acl_format, torch.Tensor):
        return get_npu_format(acl_format)
    if acl_format not in list(Format):
        known = ", ".join(f"{each.value} ({each.name})" for each in Format)
        fail(KernelValueError, f"{acl_format!r} is not a format. They are {known}")
    return Format(acl_format)


def npu_format_cast_(tensor: torch.Tensor, acl_format: int | torch.Tensor) -> torch.Tensor:
    _check(tensor, "npu_format_cast_")
    tensor.untyped_storage()._npu_format = _format_of(acl_format)
    return tensor


def npu_format_cast(tensor: torch.Tensor, acl_format: int | torch.Tensor) -> torch.Tensor:
    """A copy in that format, or the tensor itself if it has the format."""
    _check(tensor, "npu_format_cast")
    if get_npu_format(tensor) == _format_of(acl_format):
        return tensor
    return npu_format_cast_(tensor.clone(memory_format=torch.contiguous_format), acl_format)
