"""A mock of CANN and of torch_npu, on the emulated `npu` device. Its kernels are built by a mock `bisheng`, and run on
the simulator when something waits for their stream. Installing it changes the process for good."""

import atexit
import ctypes
import functools
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import torch

from tilewright import _core, _npu
from tilewright._interop import npu as launching

HERE = Path(__file__).parent
PLAIN_FORMATS = (0, 2, 30)

# The devices of runtime.cpp.
A910B3, A950, VIRTUAL, A310P = (f"npu:{number}" for number in range(4))

Capture = ctypes.CFUNCTYPE(None, ctypes.c_int64)


class Settings(ctypes.Structure):
    """As in runtime.cpp."""

    FUNCTIONS = ("get_device", "set_device", "get_stream", "hold_memory", "release_memory", "is_capturing")
    COUNTS = ("is_any_captured", "launches", "finished_launches", "other_tasks", "synchronisations", "blocks")
    _fields_ = (
        *((name, ctypes.c_void_p) for name in FUNCTIONS),
        ("capture", Capture),
        *((name, ctypes.c_int) for name in COUNTS),
        ("stream", ctypes.c_int64),
    )


def make_cann(home):
    """A folder for ASCEND_HOME_PATH."""
    shutil.copytree(HERE / "include", home / "include")
    for folder in ("bin", "lib64"):
        (home / folder).mkdir()
    (home / "bin/bisheng").write_text(f"#!{sys.executable} -IS\n{(HERE / 'bisheng.py').read_text()}")
    (home / "bin/bisheng").chmod(0o755)
    control_block = 'extern "C" int rtGetC2cCtrlAddr(void*, void*) { return 0; }'
    includes = [f"-I{HERE / 'include'}", f"-I{HERE.parents[1] / 'tilelib'}"]
    for name, source in (("libascendcl.so", (HERE / "runtime.cpp").read_text()), ("libruntime.so", control_block)):
        command = ["c++", "-std=c++20", "-shared", "-fPIC", *includes, f"-Wl,-soname,{name}", "-xc++", "-"]
        subprocess.run([*command, "-o", home / "lib64" / name], input=source, text=True, check=True)


class Mock:
    def __init__(self):
        # A process that a test starts shares its parent's.
        if not os.environ.get("MOCK_CANN"):
            os.environ["MOCK_CANN"] = os.path.realpath(tempfile.mkdtemp(prefix="cann"))
            atexit.register(shutil.rmtree, os.environ["MOCK_CANN"], ignore_errors=True)
            (Path(os.environ["MOCK_CANN"]) / "commands").touch()
            make_cann(Path(os.environ["MOCK_CANN"]))
        self.home = Path(os.environ["MOCK_CANN"])
        os.environ["ASCEND_HOME_PATH"] = str(self.home)
        ctypes.CDLL(self.home / "lib64/libruntime.so")
        self._runtime = runtime = ctypes.CDLL(self.home / "lib64/libascendcl.so")
        runtime.mock_settings.restype, runtime.mock_soc_name.restype = ctypes.POINTER(Settings), ctypes.c_char_p
        self.settings = runtime.mock_settings(ctypes.c_void_p(_core.simulator_services())).contents

        sys.path.insert(0, _npu.PACKAGES)
        import torch_npu
        from torch_npu._backend import backend

        _core.emulate_npu(False)
        for name in Settings.FUNCTIONS:
            setattr(self.settings, name, ctypes.cast(getattr(backend, name), ctypes.c_void_p))
        backend.call_before_operations(ctypes.cast(runtime.mock_finish_current_stream, ctypes.c_void_p))
        torch.npu.get_device_name = lambda device: runtime.mock_soc_name(device).decode()
        self._defer_streams(torch.npu)
        self._capture_tasks(torch.npu, backend)
        self._reorder_private_formats(torch_npu)
        self._poison_fresh_memory()

    def commands(self):
        """Those that bisheng has been given."""
        return [line.split("\t") for line in (self.home / "commands").read_text().splitlines()]

    def queued_zero_(self, tensor):
        """An operator that, like the real torch_npu's, waits in a queue on the host."""
        self._runtime.mock_queue_fill_on_host(ctypes.c_void_p(tensor.data_ptr()), 0, ctypes.c_size_t(tensor.nbytes))

    def _defer_streams(self, npu):
        def handle(stream):
            self._runtime.mock_drain_host_queue()
            return ((stream.device_index + 1) << 32) + stream.stream_id

        def waiting(function):
            def wait(*args, **kwargs):
                function(*args, **kwargs)
                self._runtime.mock_finish_all_streams()

            return wait

        npu.Stream.npu_stream = property(handle)
        npu.synchronize = waiting(npu.synchronize)
        for owner, name in ((npu.Stream, "synchronize"), (npu.Stream, "wait_stream"), (npu.Event, "record")):
            setattr(owner, name, waiting(getattr(owner, name)))

    def _capture_tasks(self, npu, backend):
        """The emulated device's graph keeps PyTorch's operations, and gets the runtime's tasks among them."""
        begin, end, replay = npu.NPUGraph.capture_begin, npu.NPUGraph.capture_end, npu.NPUGraph.replay

        def capture(task):
            graph = _npu.capturing_graph()
            graph._launches.append((backend.graph_size(graph._handle), self._runtime.mock_replay, ctypes.c_int64(task)))

        def capture_begin(*args, **kwargs):
            self._runtime.mock_finish_all_streams()
            begin(*args, **kwargs)
            self.settings.is_any_captured = 1

        def capture_end(graph):
            self.settings.is_any_captured = 0
            end(graph)

        def replay_in_order(graph):
            self._runtime.mock_finish_current_stream()
            replay(graph)

        self.settings.capture = self._capture = Capture(capture)
        npu.NPUGraph.capture_begin, npu.NPUGraph.capture_end = capture_begin, capture_end
        npu.NPUGraph.replay = replay_in_order

    def _reorder_private_formats(self, torch_npu):
        """Any order will do that is not the one which the strides give."""
        mark = torch_npu.npu_format_cast_

        def cast(tensor, acl_format):
            is_reordered = (torch_npu.get_npu_format(tensor) in PLAIN_FORMATS) != (acl_format in PLAIN_FORMATS)
            whole = tensor.new_empty(0).set_(tensor.untyped_storage())
            copy = mark(whole.flip(0) if is_reordered else whole.clone(), acl_format)
            return copy.as_strided(tensor.shape, tensor.stride(), tensor.storage_offset())

        torch_npu.npu_format_cast = cast
        # The real one is an operator, which PyTorch's modes see.
        self._operators = torch.library.Library("npu_mock", "DEF")
        self._operators.define("get_npu_format(Tensor self) -> int")
        self._operators.impl("get_npu_format", torch_npu.get_npu_format, "PrivateUse1")
        torch_npu.get_npu_format = torch.ops.npu_mock.get_npu_format

    @staticmethod
    def _poison_fresh_memory():
        empty = launching.empty

        def poisoned(*arguments):
            tensor = empty(*arguments)
            # Most of a large workspace is never used.
            ctypes.memset(tensor.data_ptr(), 0xFF, min(tensor.untyped_storage().nbytes(), 1 << 24))
            return tensor

        launching.empty = poisoned


@functools.cache
def the_mock():
    return Mock()
