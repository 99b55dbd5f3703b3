"""Changes what PyTorch tells a launch of a tensor, by replacing one function in its table for DLPack."""

import contextlib
import ctypes

import pytest
import torch

CUDA = 2
EXTENSION = 12


class View(ctypes.Structure):
    """DLPack's DLTensor."""

    _fields_ = (
        ("data", ctypes.c_void_p),
        *((name, ctypes.c_int32) for name in ("device_type", "device_id", "rank", "dtype")),
        *((name, ctypes.POINTER(ctypes.c_int64)) for name in ("shape", "strides")),
        ("byte_offset", ctypes.c_uint64),
    )


class _Table(ctypes.Structure):
    """The start of DLPackExchangeAPI."""

    _fields_ = (("version", ctypes.c_uint32 * 2), ("others", ctypes.c_void_p * 4), ("view", ctypes.c_void_p))


_Describe = ctypes.PYFUNCTYPE(ctypes.c_int, ctypes.py_object, ctypes.POINTER(View))
_pointer_in = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


@contextlib.contextmanager
def editing_views(edit):
    """Inside, `edit(tensor, view)` has the last word on each tensor that a launch reads."""
    capsule = getattr(torch.Tensor, "__dlpack_c_exchange_api__", None)
    if capsule is None:
        pytest.skip("this PyTorch has no DLPack exchange table, which the emulator needs")
    table = _Table.from_address(_pointer_in(capsule, b"dlpack_exchange_api"))
    original = table.view

    @_Describe
    def describe(tensor, view):
        try:
            _Describe(original)(tensor, view)
        except Exception:
            return -1
        edit(tensor, view.contents)
        return 0

    table.view = ctypes.cast(describe, ctypes.c_void_p).value
    try:
        yield
    finally:
        table.view = original
