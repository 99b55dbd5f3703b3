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
_libc = ctypes.CDLL(None)


def is_misaligned(tensor: torch.Tensor) -> bool:
    return bool(tensor.numel() and address_of(tensor) % tensor.element_size())


def move_to_own_memory(weight: torch.Tensor) -> None:
    with torch.inference_mode(weight.is_inference()):
        old = weight.detach()
        weight.data = old.clone()
    if old.is_cpu:
        # A file stays mapped while any of its weights is used, so the system is told that it may take these pages back.
        start = address_of(old) // mmap.PAGESIZE * mmap.PAGESIZE
        _libc.madvise(ctypes.c_void_p(start), ctypes.c_size_t(old.nbytes), _MADV_PAGEOUT)


def discard_pages(mapped: torch.Tensor) -> None:
    """For contiguous elements that are mapped from a file, and will not be read again."""
    start, end = address_of(mapped) + mmap.PAGESIZE - 1, address_of(mapped) + mapped.nbytes
    start, end = start - start % mmap.PAGESIZE, end - end % mmap.PAGESIZE
    _libc.madvise(ctypes.c_void_p(start), ctypes.c_size_t(max(end - start, 0)), mmap.MADV_DONTNEED)


def release_freed_memory() -> None:
    """glibc keeps the gaps that temporaries leave between weights, which can add a quarter to a model's memory."""
    if hasattr(_libc, "malloc_trim"):
        _libc.malloc_trim(ctypes.c_size_t(0))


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
