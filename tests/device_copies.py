"""Runs calls that have host arrays on a GPU or an NPU, so that any test of compiled kernels can test those."""

import contextlib
import ctypes
import os
import types

import pytest
import torch

import pypto
from emulator.dlpack import CUDA, EXTENSION, editing_views
from pypto._kernel import cuda, modes
from pypto._kernel.generated import ProgramKernel
from tilewright import _core
from tilewright._interop import npu

KINDS = {"cuda": (cuda, CUDA), "npu": (npu, EXTENSION)}


def _launch_at(call, addresses, kind):
    """Launches the call's program on device 0, with its tensors and results at these addresses. A number has None."""
    module, device_type = KINDS[kind]
    arguments, views = [], {}
    for parameter, (_, shape, strides, place, *_), address in zip(call.program.parameters, call.places(), addresses):
        if address is None:
            number = ctypes.c_int64 if parameter.kind == _core.ParameterKind.Integer else ctypes.c_double
            arguments.append(number.from_address(place).value)
            continue
        # It only carries the dtype, since no tensor of PyTorch's could have NumPy's negative strides.
        arguments.append(module.empty(0, parameter.dtype, [0]))
        views[id(arguments[-1])] = address, len(shape), *((ctypes.c_int64 * 8)(*each) for each in (shape, strides))

    def relocate(tensor, view):
        view.data, view.rank, view.shape, view.strides = views[id(tensor)]
        view.device_type, view.device_id, view.byte_offset = device_type, 0, 0

    given = len(call.notes.arguments)
    results = arguments[given:]
    if not hasattr(call.notes.seen, "on_device"):
        call.notes.seen.on_device = ProgramKernel(call.program)
    kernel = call.notes.seen.on_device
    # A launch allocates its results, and then its workspace.
    kernel._cuda = kernel._npu = types.SimpleNamespace(
        current_stream=module.current_stream, empty=lambda *asked: results.pop(0) if results else module.empty(*asked)
    )
    with editing_views(relocate):
        kernel(*arguments[:given])


def run_on(kind, call):
    """Runs a launch of host arrays on copies that lie as they do, on a real device or on what stands in for one."""
    empty, places = KINDS[kind][0].empty, call.places()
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
    copies = [empty(0, _core.DType.U8, [start + len(host) + 64]).fill_(0x5A) for start, host in zip(starts, hosts)]
    for copy, start, host in zip(copies, starts, hosts):
        copy[start:-64] = host

    def moved(address):
        within = (at for at, (begin, end) in enumerate(spans) if begin <= address < end)
        return next((copies[at].data_ptr() + starts[at] + address - spans[at][0] for at in within), 0)

    try:
        _launch_at(call, [None if slot in numbers else moved(place[3]) for slot, place in enumerate(places)], kind)
        pypto.runtime.synchronize()
    finally:
        for copy, start, host in zip(copies, starts, hosts):
            assert (copy[:start] == 0x5A).all() and (copy[-64:] == 0x5A).all(), "wrote outside an argument"
            host[:] = copy[start:-64]


@contextlib.contextmanager
def copying_to(kind):
    """Kernels first called inside run on the device, on copies of their host arrays, unless they are interpreted."""
    action_for = modes.action_for

    def run(call):
        return call.run() if call.is_on_device or os.environ.get("TILEWRIGHT_INTERPRET") == "1" else run_on(kind, call)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(modes, "action_for", lambda *given: action_for(*given) or run)
        yield
