"""Runs each workload at a usual size and at ten times that, and shows how its time and memory grow.

python tools/measure_scaling.py [NAME ...]

It exits with 1 if either grows more than twice as fast as the work. The slack is for caches, which small sizes fit.
"""

import argparse
import concurrent.futures
import math
import multiprocessing
import random
import re
import sys
import timeit
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

import pypto
from tilewright._benchmarks.kernels import attention, vector

SLACK = 2
LEAST_MEBIBYTES = 4.0  # Less than this is the allocator's noise.
Rows: Any = pypto.Tensor([pypto.DYNAMIC, ...])
Run = Callable[[], object]


class Workload(NamedTuple):
    prepare: Callable[[int], Run]
    usual: int
    work: Callable[[int], float] = float


def normal(*shape: int) -> Any:
    return np.random.default_rng(0).standard_normal(shape, np.float32)


def calling(kernel: Any, *arguments: Any) -> Run:
    return lambda: kernel(*arguments)


@pypto.jit
def matmul(a: Rows, b: Rows, c: Rows) -> None:
    c[:] = a @ b


@pypto.jit
def order(x: Rows, y: Rows) -> None:
    y[:] = pypto.sort(x)[0]


@pypto.jit
def recurrence(x: Rows, y: Rows) -> None:
    state = x[0]
    for step in pypto.loop(x.shape[0]):
        state = pypto.tanh(state + x[step])
        y[step] = state


def paged_decode(length: int) -> Run:
    cache, pages = normal(length // 16, 16, 8, 128), np.arange(length // 16, dtype=np.int32)[None]
    lengths = np.array([length], np.int32)
    return calling(attention.paged_decode, normal(1, 32, 128), cache, cache.copy(), pages, lengths, normal(1, 32, 128))


def new_kernel(steps: int) -> Any:
    """No cache has it."""
    factor = random.random()

    def chain(x: Rows) -> pypto.Tensor:
        for _ in range(steps):
            x = x * factor + pypto.amax(x, -1, keepdim=True)
        return x

    return pypto.jit(chain)


def capture(launches: int) -> Run:
    buffers = [normal(2, 64) for _ in range(launches + 1)]

    def run() -> None:
        with pypto.capture() as graph:
            graph.input("x", buffers[0])
            for at in range(launches):
                vector.softmax(buffers[at], buffers[at + 1])
        graph.replay(x=normal(2, 64))

    return run


def simulate(rows: int) -> Run:
    x, y = normal(rows, 256), normal(rows, 256)
    return calling(vector.softmax.compile(x, y, target="ascend910b").simulate, x, y)


def estimate(rows: int) -> Run:
    a, b = np.empty((rows, 2048), np.float16), np.empty((2048, 2048), np.float16)
    return matmul.compile(a, b, a.copy(), target="ascend910b").estimate


WORKLOADS = {
    "softmax rows": Workload(lambda n: calling(vector.softmax, normal(n, 4096), normal(n, 4096)), 4096),
    "softmax width": Workload(lambda n: calling(vector.softmax, normal(512, n), normal(512, n)), 32_000),
    "matmul rows": Workload(lambda n: calling(matmul, normal(n, 1024), normal(1024, 1024), normal(n, 1024)), 1024),
    "matmul K": Workload(lambda n: calling(matmul, normal(512, n), normal(n, 512), normal(512, 512)), 4096),
    "sort width": Workload(lambda n: calling(order, normal(8, n), normal(8, n)), 32_000, lambda n: n * math.log(n)),
    "recurrence steps": Workload(lambda n: calling(recurrence, normal(n, 2048), normal(n, 2048)), 16_384),
    "attention length": Workload(lambda n: calling(attention.causal_attention, *normal(4, 4, n, 64)), 2048, np.square),
    "paged decode length": Workload(paged_decode, 8192),
    "lowering steps": Workload(lambda n: lambda: new_kernel(n).explain(normal(8, 64)), 100),
    "compiling steps": Workload(lambda n: lambda: new_kernel(n).compile(normal(8, 64)), 10),
    "captured launches": Workload(capture, 500),
    "simulated rows": Workload(simulate, 1024),
    "estimated rows": Workload(estimate, 2048),
}


def mebibytes(field: str) -> float:
    return int(re.findall(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[0]) / 1024


def measure(name: str, size: int) -> tuple[float, float]:
    """The seconds of a warm run, and the most memory that the runs held beyond their arguments."""
    run = WORKLOADS[name].prepare(size)
    Path("/proc/self/clear_refs").write_text("5")  # Resets the peak.
    before = mebibytes("VmRSS")
    seconds = min(timeit.repeat(run, number=1, repeat=5))
    return seconds, mebibytes("VmHWM") - before


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"any of: {', '.join(WORKLOADS)}")
    names = parser.parse_args().names or list(WORKLOADS)
    if unknown := set(names) - set(WORKLOADS):
        parser.error(f"there is no workload {unknown.pop()!r}")
    print("| Workload | Usual size | Work | Time | MiB beyond the arguments |\n|---|---|---|---|---|")
    holds = True
    for name in names:
        _, usual, work = WORKLOADS[name]
        results = []
        for size in (usual, 10 * usual):
            with concurrent.futures.ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as fresh:
                results.append(fresh.submit(measure, name, size).result())
        (seconds, memory), (more_seconds, more_memory) = results
        growth = work(10 * usual) / work(usual)
        within = max(more_seconds / seconds, more_memory / max(memory, LEAST_MEBIBYTES)) <= SLACK * growth
        holds &= within
        cells = [
            name,
            f"{usual:,}",
            f"{growth:.0f}x",
            f"{more_seconds / seconds:.1f}x",
            f"{memory:.0f} to {more_memory:.0f}",
        ]
        print(f"| {' | '.join(cells)} |{'' if within else ' It outgrows its work.'}", flush=True)
    return 0 if holds else 1


if __name__ == "__main__":
    sys.exit(main())
