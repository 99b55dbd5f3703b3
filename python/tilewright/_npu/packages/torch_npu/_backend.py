"""Compiles the device against the installed PyTorch, through the kernel cache, and declares its C functions."""

import ctypes
from ctypes import c_bool, c_char_p, c_int, c_int64, c_size_t, c_void_p
from pathlib import Path

import torch

from tilewright import _core, _npu

_FUNCTIONS = {
    "install": (None, [c_int]),
    "call_before_operations": (None, [c_void_p]),
    "get_device": (c_int, []),
    "set_device": (None, [c_int]),
    "get_stream": (c_int64, [c_int]),
    "set_stream": (None, [c_int, c_int64]),
    "allocated_bytes": (c_int64, [c_int]),
    "peak_bytes": (c_int64, [c_int]),
    "reset_peak": (None, [c_int]),
    "set_default_generator": (None, [c_int, c_void_p]),
    "begin_graph": (c_void_p, []),
    "end_graph": (None, [c_void_p]),
    "delete_graph": (None, [c_void_p]),
    "is_capturing": (c_bool, []),
    "graph_size": (c_size_t, [c_void_p]),
    "use_memory": (None, [c_void_p, c_void_p, c_bool]),
    "replay_graph": (c_char_p, [c_void_p, c_size_t, c_size_t]),
}


def _load() -> ctypes.CDLL:
    sources, root = Path(_npu.__file__).with_name("backend"), Path(torch.__file__).parent
    flags = [
        # Optimising would lengthen the first run's wait, to save microseconds in each operation.
        *("-O0", "-fexceptions", "-frtti", "-fthreadsafe-statics"),
        f"-D_GLIBCXX_USE_CXX11_ABI={torch.compiled_with_cxx11_abi():d}",
        *(f"-isystem{root / folder}" for folder in ("include", "include/torch/csrc/api/include")),
    ]
    handle = _core.load_source(
        "the npu device of `tilewright run`",
        source=(sources / "backend.cpp").read_text(),
        headers={header.name: header.read_text() for header in sources.glob("*.h")},
        flags=flags,
        link_flags=[f"-L{root / 'lib'}", "-ltorch_cpu", "-lc10", "-pthread"],
        outside=f"{torch.__version__} {torch.version.git_version}",
    )
    loaded = ctypes.CDLL(None, handle=handle)
    for name, (result, parameters) in _FUNCTIONS.items():
        function = getattr(loaded, name)
        function.restype, function.argtypes = result, parameters
    return loaded


backend = _load()
