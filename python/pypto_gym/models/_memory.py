"""Where weights lie, and who else can write them."""

import contextlib
import ctypes
import mmap
from pathlib import Path

import torch

# Unlike `data_ptr`, this does not count as a write to a tensor that is copied on write.
address_of = torch._C._data_address
is_unwritten = torch._C._is_cow_tensor

_MADV_PAGEOUT = 21


def is_misaligned(tensor: torch.Tensor) -> bool:
    return bool(tensor.numel() and address_of(tensor) % tensor.element_size())


def release_pages(tensor: torch.Tensor) -> None:
    """A file stays mapped while any of its weights is used, so the system is told that it may take these pages back."""
    if tensor.is_cpu:
        start = address_of(tensor) // mmap.PAGESIZE * mmap.PAGESIZE
        ctypes.CDLL(None).madvise(ctypes.c_void_p(start), ctypes.c_size_t(tensor.nbytes), _MADV_PAGEOUT)


def move_to_own_memory(weight: torch.Tensor) -> None:
    with torch.inference_mode(weight.is_inference()):
        old = weight.detach()
        weight.data = old.clone()
    release_pages(old)


def has_other_views(weight: torch.Tensor) -> bool:
    """Another tensor, a NumPy array or a DLPack capsule."""
    storage = weight.untyped_storage()
    return bool(torch._C._storage_Use_Count(storage._cdata) > 2 or weight._use_count() > 1)  # `storage` is one.


def is_mapped_privately(weight: torch.Tensor) -> bool:
    """From a file, as `from_pretrained` leaves it. No other process or array sees a write to such memory."""
    address = address_of(weight)
    with contextlib.suppress(OSError):
        for line in Path("/proc/self/maps").read_bytes().splitlines():
            span, permissions, _, _, inode = line.split()[:5]
            start, end = (int(each, 16) for each in span.split(b"-"))
            if start <= address < end:
                return permissions.endswith(b"p") and inode != b"0"
    return False


def watch_for_writes(weight: torch.Tensor) -> bool:
    """Until anything asks PyTorch for a pointer to write through, `is_unwritten` is true. False if it cannot be done.

    A lazy clone marks the storage as copy-on-write. The clone is dropped, so a write copies nothing, and only clears
    the mark. A version counter would miss writes through `.data`, through NumPy, and by fused optimisers.
    """
    try:
        torch._lazy_clone(weight.detach())
    except RuntimeError:
        return False  # PyTorch did not allocate this memory.
    return True
