"""Ctrl-C while a compiled kernel runs. test_disk_cache.py has Ctrl-C during a compile."""

import signal
import time

import pytest

KERNELS = """
import numpy as np
import pypto

Rows = pypto.Tensor([pypto.DYNAMIC, 64], pypto.DT_FP32)

@pypto.jit
def in_order(x: Rows, steps: pypto.SymbolicScalar):
    for _ in pypto.loop(steps):
        x[:] = x * 0.5 + 1.0

@pypto.jit
def on_workers(x: Rows, steps: pypto.SymbolicScalar):
    for row in pypto.loop(x.shape[0]):
        for _ in pypto.loop(steps):
            x[row : row + 1, :] = x[row : row + 1, :] * 0.5 + 1.0

def replayed(x, steps):
    with pypto.capture() as graph:
        on_workers(x, graph.input("steps", 1))
    graph.replay(steps=steps)

def check(kernel):
    x = np.zeros((4096, 64), np.float32)
    kernel(x, 100)
    assert (x == 2).all()
    return x
"""


def start(python, code):
    (python.folder / "kernels.py").write_text(KERNELS)
    process = python.start_script(code, OMP_NUM_THREADS=4)
    assert process.stdout.readline() == "starting\n", process.communicate()
    return process


@pytest.mark.parametrize("kernel", ["in_order", "on_workers", "replayed"])
def test_ctrl_c_stops_a_kernel_that_would_run_for_years(python, kernel):
    process = start(
        python,
        f"""
        from kernels import check, {kernel} as kernel
        x = check(kernel)
        try:
            print("starting", flush=True)
            kernel(x, 2**50)
        except KeyboardInterrupt:
            check(kernel)
            print("recovered")
        """,
    )
    time.sleep(0.5)
    process.send_signal(signal.SIGINT)
    assert python.finish(process, timeout=60)[0] == "recovered\n"


def test_a_kernel_finishes_under_a_handler_that_does_not_raise(python):
    process = start(
        python,
        """
        import signal
        from kernels import check, on_workers
        x = check(on_workers)  # Under Python's own handler.
        signals = []
        signal.signal(signal.SIGINT, lambda *_: signals.append(1))
        print("starting", flush=True)
        while len(signals) < 5:
            x[:] = 0
            on_workers(x, 1000)
            assert (x == 2).all()
        signal.signal(signal.SIGINT, signal.SIG_IGN)
        """,
    )
    while process.poll() is None:
        process.send_signal(signal.SIGINT)
        time.sleep(0.05)
    python.finish(process)
