"""Memory for weights. Most are smaller than a huge page, so they are cut from larger mappings, which can have those.

In a virtual machine on Zen 5, a token's matmuls read such memory up to a tenth faster.
"""

import contextlib
import ctypes
import math
import mmap
import threading
import weakref
from typing import Any

import numpy

_SMALLEST = 1 << 17
_MAPPING_BYTES = 64 << 20


class _Arena(threading.local):
    mapping: mmap.mmap | None = None
    used = 0
    filler: threading.Thread | None = None


_arena = _Arena()


def _map(size: int) -> mmap.mmap:
    mapping = mmap.mmap(-1, size, mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS)
    with contextlib.suppress(OSError):  # Linux may be built without them.
        mapping.madvise(mmap.MADV_HUGEPAGE)
    return mapping


def reserve(size: int) -> None:
    """Has another thread touch the memory for weights to come. In a virtual machine that can take 5 s a gigabyte."""
    mapping = _arena.mapping = _map(size)
    _arena.used = 0
    # ctypes lets go of the GIL for the whole call.
    _arena.filler = threading.Thread(target=ctypes.memset, args=((ctypes.c_char * size).from_buffer(mapping), 0, size))
    _arena.filler.start()


def empty_words(shape: tuple[int, ...]) -> Any:
    """An INT32 array, whose pages go back to the system with it."""
    count = math.prod(shape)
    if 4 * count < _SMALLEST:
        return numpy.empty(shape, numpy.int32)
    if _arena.filler:
        _arena.filler.join()
    size = -(-4 * count // mmap.PAGESIZE) * mmap.PAGESIZE
    if _arena.mapping is None or _arena.used + size > len(_arena.mapping):
        _arena.mapping, _arena.used = _map(max(size, _MAPPING_BYTES)), 0
    words = numpy.frombuffer(_arena.mapping, numpy.int32, count, _arena.used)
    # Not at exit, when another thread or a handler may still be reading it.
    weakref.finalize(words, _arena.mapping.madvise, mmap.MADV_DONTNEED, _arena.used, size).atexit = False
    _arena.used += size
    return words.reshape(shape)
