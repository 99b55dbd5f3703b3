"""Ctrl-C, other signals and the exit, while a compiled kernel runs. test_disk_cache.py has Ctrl-C during a compile."""

import select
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

@pypto.jit
def endless(x: Rows, steps: pypto.SymbolicScalar):
    while steps != 100:
        steps = steps % 1000 * 6 + 1
    x[:] = steps - 98

def replayed(x, steps):
    with pypto.capture() as graph:
        on_workers(x, graph.input("steps", 1))
    graph.replay(steps=steps)

def repeated(*shape):
    return np.broadcast_to(np.float32(1), shape)

Any = pypto.Tensor([pypto.DYNAMIC, pypto.DYNAMIC], pypto.DT_FP32)

@pypto.jit
def row_sums(x: Any):
    return pypto.sum(x, 1)

@pypto.jit
def row_maxima(x: Any):
    return pypto.amax(x, 1)

@pypto.jit
def column_sums(x: Any):
    return pypto.sum(x, 0)

@pypto.jit
def gram(x: Any):
    return pypto.matmul(x, x, pypto.DT_FP32, b_trans=True)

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


@pytest.mark.parametrize("kernel", ["in_order", "on_workers", "endless", "replayed"])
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


def test_ctrl_c_stops_one_long_reduction(python):
    process = start(
        python,
        """
        from kernels import *
        cases = [(row_sums, 0), (row_maxima, 0), (column_sums, 1), (gram, 0)]
        for kernel, long in cases:
            kernel(repeated(32, 32))
        for kernel, long in cases:
            try:
                print("starting", flush=True)
                kernel(repeated(2**50, 32) if long else repeated(32, 2**50))
            except KeyboardInterrupt:
                pass
        print("recovered")
        """,
    )
    for expected in ["starting\n"] * 3 + ["recovered\n"]:
        time.sleep(0.3)
        process.send_signal(signal.SIGINT)
        assert select.select([process.stdout], [], [], 60)[0] and process.stdout.readline() == expected
    python.finish(process)


def test_ctrl_c_stops_a_kernel_under_asyncio(python):
    process = start(
        python,
        """
        import asyncio
        from kernels import check, on_workers
        async def main():
            print("starting", flush=True)
            on_workers(x, 2**50)
        x = check(on_workers)
        try:
            asyncio.run(main())
        except KeyboardInterrupt:
            print("recovered")
        """,
    )
    time.sleep(0.3)
    process.send_signal(signal.SIGINT)
    assert python.finish(process, timeout=60)[0] == "recovered\n"


@pytest.mark.parametrize("name", ["SIGINT", "SIGTERM", "SIGALRM"])
def test_a_handler_runs_during_a_kernel_and_stops_it_by_raising(python, name):
    process = start(
        python,
        f"""
        import signal
        from kernels import check, in_order, on_workers
        def handler(*_):
            check(on_workers)
            sys.exit(7)
        signal.signal(signal.{name}, handler)
        x = check(on_workers)
        print("starting", flush=True)
        on_workers(x, 2**50)
        """,
    )
    time.sleep(0.3)
    process.send_signal(getattr(signal, name))
    python.finish(process, status=7, timeout=60)


@pytest.mark.parametrize(
    "work",
    ["on_workers(x, 1)", "on_workers(x, 2**50)", "replayed(x, 2**50)", "run(count)"],
    ids=["short kernels", "a long kernel", "a replay", "compiles"],
)
def test_a_daemon_thread_does_not_spoil_the_exit(python, work):
    (python.folder / "kernels.py").write_text(KERNELS)
    code = f"""
        import itertools, threading, time
        from kernels import *
        x = check(on_workers)
        def serve():
            for count in itertools.count(2):
                {work}
        threading.Thread(target=serve, daemon=True).start()
        time.sleep(0.3)
    """
    assert python.finish(python.start_script(code, OMP_NUM_THREADS=2), timeout=60) == ("", "")


def test_a_kernel_finishes_under_a_handler_that_does_not_raise(python):
    process = start(
        python,
        """
        import signal
        from kernels import check, on_workers
        x = check(on_workers)  # Under Python's own handler.
        signals = []
        signal.signal(signal.SIGINT, lambda *_: signals.append(check(on_workers)))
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
