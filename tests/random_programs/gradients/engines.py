"""Where the kernels that autograd launches run: the forward, the backward, and the backward of that."""

import contextlib
import warnings

import pytest
import torch

import tilewright
from device_copies import copying_to
from pypto._kernel import modes
from tilewright import _core

from ..trial import CHIPS


def interpret_lowered(call):
    call.interpret(call.lower()[-1])


def simulator(chip):
    return lambda call: call.compile(_core.AscendTarget.named(chip)).simulate(call, True)


ACTIONS = {"passes": interpret_lowered} | {chip: simulator(chip) for chip in CHIPS}


@contextlib.contextmanager
def running_on(engine, tape_bytes=None, threads=1):
    """For kernels that are first called inside."""
    threads_before = torch.get_num_threads()
    with contextlib.ExitStack() as stack:
        patch = stack.enter_context(pytest.MonkeyPatch.context())
        patch.setenv("TILEWRIGHT_INTERPRET", str(int(engine == "interpreter")))
        if tape_bytes:
            patch.setenv("TILEWRIGHT_TAPE_BYTES", str(tape_bytes))
        if engine in ACTIONS:
            patch.setattr(modes, "action_for", lambda *_: ACTIONS[engine])
        if engine in ("cuda", "npu"):
            stack.enter_context(copying_to(engine))
        stack.enter_context(warnings.catch_warnings())
        warnings.simplefilter("ignore", tilewright.KernelWarning)
        stack.callback(torch.set_num_threads, threads_before)
        torch.set_num_threads(threads)
        yield
