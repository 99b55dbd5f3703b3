"""Run a script that was written for an NPU, on a machine that has none."""

import argparse
import importlib.util
import os
import subprocess
import sys
from pathlib import Path
from typing import NoReturn

from .. import _core, _npu
from .._errors import KernelValueError

_FINDS_A_DEVICE = "import sys, torch, torch_npu; sys.exit(not torch.npu.is_available())"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s [-h] [--simulate CHIP] (SCRIPT | -m MODULE | -c CODE) [ARGS ...]"
    parser.add_argument("--simulate", metavar="CHIP", help="run kernels on the simulator of a chip, such as ascend910b")
    kind = parser.add_mutually_exclusive_group()
    kind.add_argument("-m", dest="flag", action="store_const", const="-m", help="run a module, as python -m does")
    kind.add_argument("-c", dest="flag", action="store_const", const="-c", help="run a string, as python -c does")
    # One list, since argparse would drop a `--` that follows a positional.
    parser.add_argument(
        "command", nargs=argparse.REMAINDER, metavar="SCRIPT", help="a Python file, or - for stdin, and its arguments"
    )


def _has_real_npu() -> bool:
    """Another process asks, since torch_npu can crash one that has no device, and cannot be unloaded."""
    if importlib.util.find_spec("torch_npu") is None:
        return False
    asked = subprocess.run([sys.executable, "-c", _FINDS_A_DEVICE], stdin=subprocess.DEVNULL, capture_output=True)
    return asked.returncode == 0


def run(options: argparse.Namespace) -> NoReturn:
    command = options.command[1:] if options.command[:1] == ["--"] else options.command
    if not command:
        raise KernelValueError("there is nothing to run: name a script, or a module after -m")
    chip = None if options.simulate is None else options.simulate.lower().encode(errors="backslashreplace").decode()
    if chip is not None:
        _core.AscendTarget.named(chip)
    environment = dict(os.environ)
    if chip or not _has_real_npu():
        if importlib.util.find_spec("torch") is None:
            raise KernelValueError("`tilewright run` needs PyTorch: pip install torch")
        environment = _npu.environment(chip)
        where = f"the {chip} simulator" if chip else "the CPU"
        print(
            f"tilewright: no NPU is in use. npu tensors are in host memory, and kernels run on {where}.",
            file=sys.stderr,
        )
        sys.stderr.flush()
    # Python itself runs the script, so its arguments, tracebacks, signals and exit code are as they always are.
    os.execve(Path(sys.executable), [sys.executable, options.flag or "--", *command], environment)
