"""Makes memory that nothing has written recognisable."""

import contextlib
import ctypes

import pytest
import torch

_BYTE = 0xA5
POISON = bytes([_BYTE]) * 8
_M_PERTURB = -6


def storage_of(tensor):
    """All the bytes that can be reached from it."""
    storage = tensor.untyped_storage()
    return ctypes.string_at(storage.data_ptr(), storage.nbytes()) if storage.nbytes() else b""


@contextlib.contextmanager
def poisoned_memory(byte=_BYTE):
    """glibc fills what it allocates, so this covers PyTorch's tensors, NumPy's, and the results of native code."""
    mallopt = getattr(ctypes.CDLL(None), "mallopt", None)
    if mallopt is None or not mallopt(_M_PERTURB, byte ^ 0xFF):
        pytest.skip("the allocator cannot fill new memory")
    try:
        if storage_of(torch.empty(4096)) != bytes([byte]) * 16384:
            pytest.skip("PyTorch has an allocator of its own")
        yield
    finally:
        mallopt(_M_PERTURB, 0)
