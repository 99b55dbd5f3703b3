"""A GPU emulator: it takes the place of NVIDIA's driver and of NVRTC, and runs the emitted source on the CPU."""

import atexit
import contextlib
import ctypes
import functools
import os
import secrets
import shutil
import subprocess
import tempfile
import threading
import types
from pathlib import Path

import pytest
import torch

from pypto._kernel import cuda, modes
from pypto._kernel.generated import ProgramKernel
from tilewright import _core
from tilewright._interop.arrays import dtype_name

from .dlpack import CUDA, editing_views

HERE = Path(__file__).parent
FLAGS = ["-std=c++20", "-shared", "-fPIC", "-ffp-contract=off", "-fno-strict-aliasing", "-pipe", "-w"]
KERNEL_FLAGS = [*FLAGS, "-O1", "-fvisibility=hidden", "-fno-exceptions"]
STREAM = 0x5713

Texts = ctypes.POINTER(ctypes.c_char_p)
Compile = ctypes.CFUNCTYPE(
    ctypes.c_void_p, ctypes.c_char_p, ctypes.c_int, Texts, Texts, ctypes.POINTER(ctypes.c_size_t)
)


class Settings(ctypes.Structure):
    """As in driver.cpp."""

    COUNTS = (
        "multiprocessors is_reversed next_status is_capturing launches cooperative_launches synchronisations device"
    )
    _fields_ = (("compile", Compile), *((name, ctypes.c_int) for name in COUNTS.split()), ("stream", ctypes.c_void_p))


class Emulator:
    def __init__(self):
        self.folder = Path(tempfile.mkdtemp(prefix="emulator"))
        atexit.register(shutil.rmtree, self.folder, ignore_errors=True)
        self.edit = lambda source: source
        self.sources = []
        self._kept = threading.local()
        self._headers = threading.Lock()
        self.library = library = self.folder / "emulator.so"
        sources = [HERE / "driver.cpp", HERE / "grid.cpp", f"-I{HERE.parents[1] / 'tilelib'}"]
        subprocess.run(["c++", *FLAGS, "-O3", "-march=native", *sources, "-o", library], check=True)
        self.settings = Settings.in_dll(ctypes.CDLL(library), "settings")
        self.settings.compile = self._callback = Compile(self._compile)
        # The disk cache knows a compiler by its release, and must have nothing from an earlier emulator.
        ctypes.c_int.in_dll(ctypes.CDLL(library), "nvrtc_release").value = secrets.randbits(31)

    def _write_headers(self, headers):
        """Those that NVRTC is given, but for the standard one and the GPU's own instructions."""
        headers |= {"cuda/instructions.h": (HERE / "instructions.h").read_bytes()}
        headers |= {"services.h": (HERE / "services.h").read_bytes()}
        (self.folder / "cuda").mkdir()
        for name in headers.keys() - {"cstdint"}:
            (self.folder / name).write_bytes(headers[name])
        (self.folder / "all.h").write_text('#include "cuda/matmul.h"\n#include "cuda/sort.h"\n')
        subprocess.run(["c++", *KERNEL_FLAGS, "-I.", "-c", "-x", "c++-header", "all.h"], cwd=self.folder, check=False)

    def _compile(self, source, count, texts, names, size):
        self.sources.append(source.decode())
        with self._headers:
            if not (self.folder / "cuda").exists():
                self._write_headers({names[at].decode(): texts[at] for at in range(count)})
        with tempfile.NamedTemporaryFile(dir=self.folder, suffix=".so") as library:
            command = ["c++", *KERNEL_FLAGS, "-I.", "-include", "all.h", "-x", "c++", "-", "-o", library.name]
            done = subprocess.run(command, cwd=self.folder, input=self.edit(source), capture_output=True)
            output = done.stderr if done.returncode else Path(library.name).read_bytes()
            Path(library.name).touch()
        self._kept.output = ctypes.create_string_buffer(output)
        size[0] = len(output)
        return ctypes.addressof(self._kept.output)


@functools.cache
def the_emulator():
    return Emulator()


def host_tensors_on(device):
    """Inside, PyTorch's CPU tensors pass for that GPU's, unless kernels are being interpreted."""

    def move(_, view):
        if not _core.interpreter_requested():
            view.device_type, view.device_id = CUDA, device

    return editing_views(move)


@contextlib.contextmanager
def emulating_gpu(device=0, raises_at_once=False):
    """Inside, PyTorch's CPU tensors pass for a GPU's. Fresh memory holds NaN, so that a read before any write shows."""
    emulator, empty = the_emulator(), cuda.empty

    def poisoned(*arguments):
        tensor = empty(*arguments)
        ctypes.memset(tensor.data_ptr(), 0xFF, tensor.untyped_storage().nbytes())
        return tensor

    with pytest.MonkeyPatch.context() as patch, host_tensors_on(device):
        patch.setenv("TILEWRIGHT_CUDA_DRIVER", str(emulator.library))
        patch.setenv("TILEWRIGHT_NVRTC", str(emulator.library))
        patch.setenv("TILEWRIGHT_INTERPRET", "0")
        patch.setattr(cuda, "current_stream", lambda device: STREAM + device)
        patch.setattr(cuda, "_torch_device", lambda device: "cpu")
        patch.setattr(cuda, "empty", poisoned)
        if raises_at_once:
            patch.setenv("CUDA_LAUNCH_BLOCKING", "1")
        try:
            yield emulator
        finally:
            _core.synchronise_gpus()


def _launch_at(call, addresses):
    """Launches the call's program on GPU 0, with its tensors and results at these addresses. A number has None."""
    arguments, views = [], {}
    for parameter, (_, shape, strides, place, *_), address in zip(call.program.parameters, call.places(), addresses):
        if address is None:
            kind = ctypes.c_int64 if parameter.kind == _core.ParameterKind.Integer else ctypes.c_double
            arguments.append(kind.from_address(place).value)
            continue
        # It only carries the dtype, since no tensor of PyTorch's could have NumPy's negative strides.
        arguments.append(torch.empty(0, dtype=getattr(torch, dtype_name(parameter.dtype)), device="cpu"))
        views[id(arguments[-1])] = address, len(shape), *((ctypes.c_int64 * 8)(*each) for each in (shape, strides))

    def relocate(tensor, view):
        view.data, view.rank, view.shape, view.strides = views[id(tensor)]
        view.device_type, view.device_id, view.byte_offset = CUDA, 0, 0

    given = len(call.notes.arguments)
    results = arguments[given:]
    if not hasattr(call.notes.seen, "on_gpu"):
        call.notes.seen.on_gpu = ProgramKernel(call.program)
    kernel = call.notes.seen.on_gpu
    # A launch allocates its results, and then its workspace.
    kernel._cuda = types.SimpleNamespace(
        current_stream=cuda.current_stream, empty=lambda *asked: results.pop(0) if results else cuda.empty(*asked)
    )
    with editing_views(relocate):
        kernel(*arguments[:given])


def run_on_gpu(call):
    """Runs a launch of host arrays on copies that lie as they do: on the GPU or, inside `emulating_gpu`, on that."""
    places = call.places()
    numbers = set(range(len(call.notes.arguments))) - set(call.notes.tensors)
    spans = []
    for begin, end in sorted(place[4:] for slot, place in enumerate(places) if slot not in numbers):
        if spans and begin < spans[-1][1]:
            spans[-1][1] = max(spans[-1][1], end)
        elif begin < end:
            spans.append([begin, end])
    hosts = [
        torch.frombuffer((ctypes.c_char * (end - begin)).from_address(begin), dtype=torch.uint8) for begin, end in spans
    ]
    # Each copy keeps its alignment, and has a guard band on both sides.
    starts = [64 + begin % 64 for begin, _ in spans]
    copies = [cuda.empty(0, _core.DType.U8, [start + len(host) + 64]).fill_(0x5A) for start, host in zip(starts, hosts)]
    for copy, start, host in zip(copies, starts, hosts):
        copy[start:-64] = host

    def moved(address):
        within = (at for at, (begin, end) in enumerate(spans) if begin <= address < end)
        return next((copies[at].data_ptr() + starts[at] + address - spans[at][0] for at in within), 0)

    try:
        _launch_at(call, [None if slot in numbers else moved(place[3]) for slot, place in enumerate(places)])
        _core.synchronise_gpus()
    finally:
        for copy, start, host in zip(copies, starts, hosts):
            assert (copy[:start] == 0x5A).all() and (copy[-64:] == 0x5A).all(), "wrote outside an argument"
            host[:] = copy[start:-64]


@contextlib.contextmanager
def copying_to_gpu():
    """Kernels first called inside run on the GPU, on copies of their host arrays, unless they are to be interpreted."""
    action_for = modes.action_for

    def run(call):
        return call.run() if call.is_on_device or os.environ.get("TILEWRIGHT_INTERPRET") == "1" else run_on_gpu(call)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(modes, "action_for", lambda *given: action_for(*given) or run)
        yield
