"""Which calls share a recording, and which share compiled code."""

import _thread
import collections
import dataclasses
import enum
import math
import signal
import sys
import threading
import types

import numpy as np
import pytest
import torch
from launch_kernels import DYN, FP32, Matrix, Vector, add, double, fresh, jit, recordings, run_python, variant_counts

import pypto
import tilewright
from helpers import raises_at
from tilewright import _core

GAIN = 2
ONE = torch.ones(1)


class Colour(enum.Enum):
    RED = 1
    BLUE = 2


@dataclasses.dataclass(slots=True)
class Config:
    sizes: list


def test_constants_count_by_type_and_value(interpreted):
    kernel = jit(lambda x, value: repr(value))

    def distinct():
        scalars = [1, True, "1", b"1", None, 2**70, Colour.RED, Colour.BLUE, FP32, range(2), slice(1), 0j, -0j]
        containers = [[1], [1.0], (1,), [0.0], [-0.0], [[1], 2], [math.nan], {1}, {1.0}, {"a": 1}, {"a": True}]
        return [*scalars, *containers, Config([1]), Config([1.0]), types.SimpleNamespace(a=1), [np.float32(-0.0)]]

    for value in distinct() + distinct():
        assert kernel(ONE, value) == repr(value)
    assert recordings(kernel) == len(distinct())


def test_a_constant_that_changes_in_place(interpreted):
    class Holder:
        def __init__(self):
            self.sizes = [1]
            self.itself = self

    kernel = jit(lambda x, holder: x * holder.sizes[0])
    for holder in (Config([1]), Holder(), Config(collections.deque([1])), Config(np.ones(1, int))):
        assert kernel(ONE, holder).item() == 1
        holder.sizes[0] = 5
        assert kernel(ONE, holder).item() == 5


def test_state_that_the_body_does_not_read_costs_no_recording(interpreted):
    layer, kernel = torch.nn.Linear(3, 2).requires_grad_(False), jit(lambda x, layer: x * layer.in_features)
    for layer.calls in range(3):
        layer.weight.add_(1)
        assert kernel(ONE, layer).item() == 3
    assert recordings(kernel) == 1


def test_floats_are_run_time_values_unless_the_body_needs_them(mode):
    @jit
    def scale(x: Vector, gain: float):
        return x * gain

    assert [scale(ONE, gain).item() for gain in (0.5, np.float32(3), np.float64(4), -2.0)] == [0.5, 3, 4, -2]
    assert recordings(scale) == 1


def test_a_float_that_the_body_needs_joins_the_key(interpreted):
    kernel = jit(lambda x, value: x * math.copysign(1, value))
    assert [kernel(ONE, value).item() for value in (0.0, -0.0, 0.0, math.nan, math.nan)] == [1, -1, 1, 1, 1]
    assert recordings(kernel) == 3


def test_run_time_integers(mode):
    @jit
    def head(x: Vector, n: pypto.SymbolicScalar):
        return x[:n]

    x = torch.arange(9.0)
    for n in (0, 4, np.int8(2), torch.tensor(7), True):
        assert head(x, n).tolist() == list(range(n))
    assert recordings(head) == 1
    with raises_at(TypeError, "2.5", match="'n' of 'head' is annotated SymbolicScalar.*2.5"):
        head(x, 2.5)
    with raises_at(ValueError, "2**63", match="64-bit"):
        head(x, 2**63)


def test_captured_values_and_functions(interpreted, monkeypatch):
    table, settings = [1, {"shift": 0}], types.SimpleNamespace(power=1)

    def finish(x):
        return x

    @jit
    def kernel(x: Vector):
        return finish(x * GAIN**settings.power + table[1]["shift"])

    assert [kernel(ONE).item() for _ in range(2)] == [2, 2]
    assert recordings(kernel) == 1
    monkeypatch.setitem(globals(), "GAIN", 3)
    assert kernel(ONE).item() == 3
    settings.power = 2
    assert kernel(ONE).item() == 9
    table[1]["shift"] = 1
    assert kernel(ONE).item() == 10
    finish = pypto.neg  # noqa: F811
    assert kernel(ONE).item() == -10


def test_a_static_dim_that_changes_never_reuses_the_first_binary(mode):
    @jit
    def total(x: pypto.Tensor([pypto.STATIC], FP32)):
        return pypto.sum(x, 0, keepdim=True)

    assert [total(torch.ones(n)).item() for n in (256, 1024, 256)] == [256, 1024, 256]
    assert recordings(total) == 2


def test_many_recordings_warn_and_stay_bounded(interpreted):
    kernel = jit(lambda x, n: x * n)
    with pytest.warns(tilewright.KernelWarning, match="recorded 64 times") as caught:
        assert [kernel(ONE, n).item() for n in [*range(300), 0]] == [*range(300), 0]
    assert (len(caught), recordings(kernel)) == (1, 256)


def test_dynamic_dims_of_size_one_broadcast(mode):
    @jit
    def outer(x: Matrix, y: Matrix):
        return x + y

    for left, right in [((3, 4), (3, 4)), ((1, 1), (1, 1)), ((3, 1), (1, 4)), ((5, 1), (1, 2)), ((2, 2), (2, 2))]:
        x, y = torch.randn(left), torch.randn(right)
        assert torch.equal(outer(x, y), x + y)
    assert recordings(outer) == 2
    with raises_at(ValueError, "x + y", match=r"3, 4.*3, 2"):
        outer(torch.ones(3, 4), torch.ones(3, 2))


def test_a_computed_dim_of_size_one_broadcasts(interpreted):
    @jit
    def tail_plus(x: Vector, y: Vector):
        return x[1:] + y

    assert tail_plus(torch.arange(4.0), torch.ones(3)).tolist() == [2, 3, 4]
    assert tail_plus(torch.arange(2.0), torch.ones(3)).tolist() == [2, 2, 2]


def test_lengths_share_one_variant_and_strides_add_few(compiled):
    kernel = fresh(double)

    def check(x):
        out = torch.full(x.shape, math.nan)
        kernel(x, out)
        assert torch.equal(out, x * 2)

    for length in range(301):
        check(torch.randn(length, 3))
    for x in (torch.randn(5, 1).T, torch.randn(1, 9)[:, :4], torch.randn(3, 0).T):
        check(x)
    assert variant_counts(kernel) == [1]
    for width in (1, 2, 30):
        check(torch.randn(4, 40)[:, :width])
    assert variant_counts(kernel) == [2]


def test_overlapping_arguments(mode):
    for select in (lambda d: (d[:-1], d[1:]), lambda d: (d, d), lambda d: (d.T, d), lambda d: (d[:, :9], d[:, 9:18])):
        x, out = select(torch.randn(37, 37))
        expected = x * 2
        double(x, out)
        assert torch.equal(out, expected)


def test_a_warm_launch_runs_no_python(compiled):
    @jit
    def scale(x: Vector, out: Vector, gain: float, n: pypto.SymbolicScalar, sizes=(1, [2.0]), colour=Colour.RED):
        out[:] = x * gain * GAIN + n
        return x + 1.0, x - 1.0

    for x in (torch.ones(3), np.ones(3, np.float32)):
        scale(x, x, 1.0, 1)
        called = []
        sys.setprofile(lambda frame, event, _: event == "call" and called.append(frame.f_code.co_name))
        scale(x, x, gain=2.0, n=5)
        sys.setprofile(None)
        assert (called, x.tolist()) == ([], [17] * 3)


def test_compile_does_not_run_and_leaves_nothing_to_compile(compiled):
    @jit
    def triple(x: pypto.Tensor([DYN, 7], FP32), out):
        out[:] = x * 3.0

    x, out = torch.ones(2, 7), torch.zeros(2, 7)
    result = triple.compile(x, out=out, target="cpu")
    assert "tilewright_main" in result.source
    assert list(result.graphs) == ["recorded", "tensor", "tile", "block", "execute"]
    assert (out.any(), out._version) == (False, 0)
    before = _core.build_counts()
    triple(x, out)
    assert (_core.build_counts(), out.sum()) == (before, 42)
    with raises_at(NotImplementedError, "tpu", match="no target 'tpu'.*'cpu'"):
        triple.compile(x, out, target="tpu")


def test_threads_share_a_cold_kernel(compiled):
    kernel, start, sums = fresh(add), threading.Barrier(4), {}

    def work(number):
        x, out = torch.full([number + 2], float(number)), torch.zeros(number + 2)
        start.wait()
        for _ in range(200):
            kernel(x, x, out)
        sums[number] = out.tolist()

    threads = [threading.Thread(target=work, args=[number]) for number in range(4)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert sums == {number: [2 * number] * (number + 2) for number in range(4)}


def test_other_threads_run_during_a_launch(interpreted):
    @jit
    def spin(flags: pypto.Tensor([2], pypto.DT_INT32)):
        flags[0] = 1
        for _ in pypto.loop(10**12):
            pypto.check(flags[1] == 0, "released")

    flags = np.zeros(2, np.int32)

    def release():
        while not flags[0]:
            threading.Event().wait(0.001)
        flags[1] = 1

    threading.Thread(target=release, daemon=True).start()
    with pytest.raises(tilewright.CheckError, match="released"):
        spin(flags)


def test_the_interpreter_can_be_interrupted(interpreted, request):
    # A test run that was started in the background ignores Ctrl-C.
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    request.addfinalizer(lambda: signal.signal(signal.SIGINT, before))

    @jit
    def count(x: Vector):
        for _ in pypto.loop(10**12):
            x[:] = x + 1.0

    x = np.zeros(1, np.float32)

    def interrupt():
        while not x[0]:
            threading.Event().wait(0.001)
        _thread.interrupt_main()

    threading.Thread(target=interrupt, daemon=True).start()
    with pytest.raises(KeyboardInterrupt):
        count(x)


def test_a_second_process_and_its_forked_child(compiled):
    x = np.ones(3, np.float32)
    fresh(add)(x, x, x.copy())
    script = """
        import os, sys
        import numpy as np
        from launch_kernels import add
        from tilewright import _core

        x, out = np.ones(1 << 21, np.float32), np.zeros(1 << 21, np.float32)
        add(x, x, out)
        assert _core.build_counts()[0] == 0, "it ran the compiler"
        if os.fork() == 0:
            add(x, out, out)  # A new variant.
            os._exit(0 if (out == 3).all() else 1)
        assert os.wait()[1] == 0
        assert "torch" not in sys.modules
    """
    assert run_python(script, PYTHONWARNINGS="ignore:This process").stderr == ""  # Python's warning about forks.


def test_with_no_compiler_it_says_so_once_and_interprets(tmp_path):
    script = """
        import warnings
        import numpy as np
        from launch_kernels import add, copy_of

        warnings.simplefilter("always")
        x = np.ones(3, np.float32)
        add(x, x, x)
        print(copy_of(x))
    """
    finished = run_python(script, TILEWRIGHT_CXX=str(tmp_path / "absent"), TILEWRIGHT_CACHE_DIR=str(tmp_path))
    assert finished.stdout == "[2. 2. 2.]\n"
    assert finished.stderr.count("KernelWarning") == 1
    assert "compiler" in finished.stderr
