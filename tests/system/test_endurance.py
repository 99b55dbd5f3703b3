"""A long-lived process holds no more as it goes on."""

import json

import pytest

MEASURING = """
import gc, json, warnings
import pypto

gc.set_threshold(700)  # As users have it. The tests' start-up raises it, and garbage would pass for growth.

def held():
    gc.collect()
    with open("/proc/self/statm") as sizes, open("/proc/self/maps") as maps:
        kibibytes = int(sizes.read().split()[1]) * os.sysconf("SC_PAGESIZE") // 1024
        return np.array([kibibytes, len(maps.readlines()), len(os.listdir("/proc/self/fd")), threads_alive()])

def print_growth(step, warm_up, count):
    for number in range(warm_up):
        step(number)
    before = held()
    for number in range(warm_up, warm_up + count):
        step(number)
    print(json.dumps(dict(zip(["KiB", "mappings", "files", "threads"], (held() - before).tolist()))))
"""

LAUNCHES = """
import torch

@pypto.jit
def scale(x: pypto.Tensor([pypto.DYNAMIC]), factor: float, at: pypto.SymbolicScalar):
    return x * factor + x[at]

arrays, tensors, large = [np.ones(n, np.float32) for n in range(2, 99)], torch.ones(5, 7), torch.ones(50_000)
with pypto.capture() as graph:
    graph.output(scale(graph.input("x", arrays[3]), 1.0, 0))

def step(number):
    x = arrays[number % len(arrays)]
    assert scale(x, float(number), 0)[0] == number + 1
    assert graph.replay(x=x).shape == x.shape
    scale(tensors[number % 5], 2.0, 1)
    scale(x, factor=0.5, at=1)
    if number % 25 == 0:
        scale(large, 2.0, 1)  # On the workers.
        try:
            scale(x, 1.0, 100)
        except IndexError:
            return
        raise AssertionError("the index was not checked")

print_growth(step, 5_000, 250_000)
"""

# A kernel keeps its 256 latest recordings, so the first few hundred do add up.
COMPILES = """
warnings.simplefilter("ignore")

@pypto.jit
def shift(x: pypto.Tensor([pypto.DYNAMIC]), amount: int):
    return x + amount

def step(number):
    assert shift(np.zeros(3, np.float32), number)[0] == number

print_growth(step, 300, 1000)
assert core().build_counts()[0] == 1300
"""

# As when a notebook's cell is run again and again. All but the first come from the disk cache.
DEFINITIONS = """
def step(number):
    @pypto.jit
    def double(x: pypto.Tensor([pypto.DYNAMIC])):
        for at in pypto.loop(x.shape[0]):
            if at > 0:
                x[at] = x[at] * 2
        return x + 0

    assert double(np.ones(3, np.float32)).tolist() == [1, 2, 2]

print_growth(step, 300, 1000)
"""


@pytest.mark.parametrize(
    "work",
    [
        pytest.param(LAUNCHES, id="a million launches"),
        pytest.param(DEFINITIONS, id="a thousand kernels that are dropped"),
        pytest.param(COMPILES, id="a thousand compiles", marks=pytest.mark.slow),
    ],
)
def test_memory_stays_flat(python, work):
    process = python.start_script(MEASURING + work)
    growth = json.loads(python.finish(process, timeout=1800)[0])
    print(growth)
    # That is a byte for each launch, or a kibibyte for each kernel.
    assert growth["KiB"] < 1024
    assert growth["mappings"] < 20
    assert growth["files"] == growth["threads"] == 0
