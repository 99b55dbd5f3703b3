"""Running Python in a process of its own."""

import os
import signal
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

import tilewright

# Generous, since it is only there to turn a hang into a failure.
TIMEOUT = 300

# `run()` is large enough to go parallel, and checks its own result.
PRELUDE = """
import os, sys
import numpy as np

def run(width=256):
    from tilewright._benchmarks.kernels.vector import softmax
    x = np.random.default_rng(0).standard_normal((1000, width), np.float32)
    y = np.full_like(x, np.nan)
    softmax(x, y)
    weights = np.exp(x.astype(np.float64))
    np.testing.assert_allclose(y, weights / weights.sum(-1, keepdims=True), rtol=1e-5)

def core():
    from tilewright import _core
    return _core

def threads_alive():
    return len(os.listdir("/proc/self/task"))
"""


class Processes:
    def __init__(self, folder):
        self.folder = folder
        self.environment = {name: value for name, value in os.environ.items() if not name.startswith("OMP_NUM")} | {
            "PYTHONPATH": f"{Path(tilewright.__file__).parents[1]}{os.pathsep}{os.environ['PYTHONPATH']}",
            "TILEWRIGHT_INTERPRET": "",
            "OPENBLAS_NUM_THREADS": "1",
        }
        self.started = []

    @property
    def cache(self):
        return Path(self.environment["TILEWRIGHT_CACHE_DIR"])

    def start(self, *arguments, under=(), **variables):
        process = subprocess.Popen(
            [*under, sys.executable, *arguments],
            env=self.environment | {name: str(value) for name, value in variables.items()},
            cwd=self.folder,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
            start_new_session=True,
            # A test run that was started in the background ignores Ctrl-C, and its children would too.
            preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
        )
        self.started.append(process)
        return process

    def start_script(self, code, **variables):
        return self.start("-c", PRELUDE + textwrap.dedent(code), **variables)

    def finish(self, process, status=0, timeout=TIMEOUT):
        """Returns its output and its errors."""
        output, errors = process.communicate(timeout=timeout)
        assert process.returncode == status, output + errors
        return output, errors

    def script(self, code, **variables):
        """Returns the words that it printed."""
        return self.finish(self.start_script(code, **variables))[0].split()

    def command(self, *arguments, status=0, **variables):
        return self.finish(self.start("-m", "tilewright", *arguments, **variables), status)

    def program(self, name, shell_code):
        path = self.folder / name
        path.write_text(f"#!/bin/sh\n{shell_code}\n")
        path.chmod(0o700)
        return path

    def without_torch(self):
        """The variables under which `import torch` fails."""
        (self.folder / "sitecustomize.py").write_text("import sys\nsys.modules['torch'] = None\n")
        return {"PYTHONPATH": f"{self.folder}{os.pathsep}{self.environment['PYTHONPATH']}"}


@pytest.fixture
def python(tmp_path):
    processes = Processes(tmp_path)
    yield processes
    for process in processes.started:
        if process.poll() is None:
            os.killpg(process.pid, signal.SIGKILL)
            process.communicate()


@pytest.fixture
def cold_cache(python):
    """The test's processes get an empty cache, and not that of the run."""
    python.environment["TILEWRIGHT_CACHE_DIR"] = str(python.folder / "cache")
