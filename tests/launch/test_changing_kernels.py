"""Whatever holds a recording follows a change of the kernel's function, or of what that reads, or refuses it."""

import dataclasses
import gc
import sys
import threading
import weakref

import numpy as np
import pytest
import torch
from launch_kernels import jit, recordings, run_python

import pyasc
import pypto
import tilewright
from helpers import raises_at

pytestmark = pytest.mark.usefixtures("interpreted")

ONE = torch.ones(1)


@dataclasses.dataclass
class Settings:
    gain: int = 2


class Gain:
    def __init__(self, settings):
        self.settings = settings

    def __float__(self):
        return float(self.settings.gain)


def test_a_kernel_that_is_given_other_code_and_defaults():
    def edited(x, gain, shift=1):
        return x * gain + shift

    kernel = jit(lambda x, gain=2: x * gain)
    assert kernel(ONE).item() == 2
    kernel.__wrapped__.__defaults__ = (3,)
    assert kernel(ONE).item() == 3
    kernel.__code__, kernel.__defaults__ = edited.__code__, edited.__defaults__
    assert [kernel(ONE, 5).item(), kernel(ONE, 5, shift=2).item()] == [6, 7]


@pytest.mark.parametrize("option", ["", "--full"])
def test_autoreload(option, tmp_path):
    pytest.importorskip("IPython", minversion="9" if option else None)
    script = f"""
        import os, pathlib, sys
        from IPython.core.interactiveshell import InteractiveShell

        sys.path.insert(0, {str(tmp_path)!r})
        path = pathlib.Path(sys.path[0], "edited.py")
        text = "import pypto\\ndef helper(x): return x * 2\\n@pypto.jit\\ndef kernel(x): return helper(x) + 1\\n"
        text += "@pypto.autotune({{'n': [1]}})\\n@pypto.jit\\ndef tuned(x, n): return helper(x) + 1\\n"
        path.write_text(text)
        shell = InteractiveShell.instance()
        shell.run_line_magic("load_ext", "autoreload")
        shell.run_line_magic("autoreload", "2 {option}")
        shell.run_cell("import numpy, edited; from edited import kernel, tuned")
        for step, edit in enumerate([("", ""), ("* 2", "* 30"), ("+ 1", "+ 400")]):
            path.write_text(text := text.replace(*edit))
            os.utime(path, (2e9 + step * 10,) * 2)
            shell.run_cell("print(*(int(each(numpy.ones(1))[0]) for each in (kernel, edited.kernel, tuned)))")
    """
    assert run_python(script, IPYTHONDIR=str(tmp_path)).stdout == "3 3 3\n31 31 31\n430 430 430\n"


def test_a_kernel_inside_another():
    settings = Settings()
    inner = jit(lambda x, table=[1]: x * settings.gain * table[0])
    outer = jit(lambda x: inner(x) + 1)
    assert outer(ONE).item() == 3
    settings.gain = 5
    assert outer(ONE).item() == 6
    inner.__wrapped__.__defaults__[0][0] = 2
    assert outer(ONE).item() == 11


def test_a_method_that_is_added_to_tensors(monkeypatch):
    kernel = jit(lambda x: x.scaled())
    for gain in (2, 5):
        monkeypatch.setattr(pypto.Tensor, "scaled", lambda self, gain=gain: self * gain, raising=False)
        assert kernel(ONE).item() == gain


def test_a_tuned_kernel():
    settings = Settings()
    kernel = pypto.autotune({"tile": [1, 2]})(jit(lambda x, tile: x * settings.gain))
    assert kernel(ONE).item() == 2
    settings.gain = 5
    assert kernel(ONE).item() == 5


def test_an_operator_of_pytorch():
    gain = torch.tensor(2.0)
    kernel = jit(lambda x: x * gain.item())

    @pypto.custom_op("changing::scale")
    def scale(x: torch.Tensor) -> torch.Tensor:
        return kernel(x)

    assert scale.overload(ONE).item() == 2
    gain.data.fill_(5)
    assert [scale.overload(ONE).item(), scale(ONE).item()] == [5, 5]


@pytest.mark.parametrize("is_argument", [False, True])
def test_a_replay_is_refused_while_what_was_read_differs(is_argument):
    settings, out = Settings(), torch.zeros(1)

    @jit
    def scale(x, out, given=None):
        out[:] = x * (given or settings).gain

    with pypto.capture() as graph:
        scale(ONE, out, settings if is_argument else None)
    settings.gain = 5
    with raises_at(ValueError, "graph.replay()", match="what the kernel 'scale' read at .* has changed"):
        graph.replay()
    settings.gain = 2
    out.zero_()
    graph.replay()
    assert out.item() == 2


def test_a_captured_block_may_change_what_its_kernels_read():
    settings = Settings()
    scale = jit(lambda x: x * settings.gain)
    with pypto.capture() as graph:
        y = graph.input("x", ONE)
        for settings.gain in (2, 3):
            y = scale(y)
        graph.output(y)
    assert graph.replay(x=ONE * 5).item() == 30


def test_an_operator_class(compiled):
    settings = Settings()

    @pyasc.Operator.register("Changing")
    class Scale:
        def __init__(self):
            self.shifts = [1]

        def forward(self, x: pyasc.Tensor) -> pyasc.Tensor:
            return x * settings.gain + self.shifts[0]

    given = Scale()
    operator = pyasc.compile_op(given, pyasc.CompileConfig(dtypes=[pyasc.DataType.FLOAT32]))
    assert operator(ONE).item() == 3
    assert recordings(operator.kernel(ONE)) == 0
    settings.gain = 5
    assert operator(ONE).item() == 6
    given.shifts[0] = 2
    assert operator(ONE).item() == 7


def test_each_thread_has_its_own_local_values():
    local, results = threading.local(), []
    kernel = jit(lambda x: x * local.gain)

    def work(gain):
        local.gain = gain
        results.append(kernel(ONE).item())

    for gain in (2, 5):
        thread = threading.Thread(target=work, args=[gain])
        thread.start()
        thread.join()
    assert results == [2, 5]


def test_containers_of_derived_classes_as_arguments():
    class Table(dict):
        pass

    first, second = Table(a=1), Table(a=1)
    first.gain, second.gain = 2, 5
    kernel = jit(lambda x, table: x * table.gain)
    assert [kernel(ONE, table).item() for table in (first, second)] == [2, 5]


def test_a_config_of_transformers():
    config = pytest.importorskip("transformers").GPT2Config(n_embd=8, n_head=2)
    kernel = jit(lambda x, config: x * config.hidden_size / config.to_dict()["n_head"] + getattr(config, "shift", 0))
    assert [kernel(ONE, config).item() for _ in range(3)] == [4] * 3
    assert recordings(kernel) <= 2
    for name, value, expected in [("n_embd", 16, 8), ("n_head", 4, 4), ("shift", 1, 5)]:
        setattr(config, name, value)
        assert kernel(ONE, config).item() == expected


def test_a_package_that_draws_random_numbers_on_its_way_to_a_steady_result():
    sympy = pytest.importorskip("sympy")
    kernel = jit(lambda x: x * int(sympy.factorial(4)))
    assert [kernel(ONE).item() for _ in range(5)] == [24] * 5
    assert recordings(kernel) < 4


@pytest.mark.parametrize("taken", [["profile"], ["profile", "trace"]])
def test_under_a_profiler_or_a_debugger(taken):
    settings, before = Settings(), (sys.getprofile(), sys.gettrace())
    gain = Gain(settings)
    kernel = jit(lambda x: x * float(gain))

    def hook(*_):
        return None

    try:
        for name in taken:
            getattr(sys, f"set{name}")(hook)
        results = [kernel(ONE).item() for settings.gain in (2, 5)]
        assert sys.getprofile() is hook
    finally:
        sys.setprofile(before[0])
        sys.settrace(before[1])
    assert results == [2, 5]


def test_a_kernel_that_is_recorded_again_and_again_says_which_line_is_to_blame():
    settings = Settings()
    kernel = jit(lambda x: x * settings.gain)
    line = kernel.__wrapped__.__code__.co_firstlineno
    with pytest.warns(tilewright.KernelWarning, match=f"recorded 64 times.*{__file__}:{line} has changed"):
        for settings.gain in range(64):
            kernel(ONE)


def test_guards_keep_no_dead_kernel_alive():
    class Holder:
        table = np.ones(1)

    holder = Holder()
    holder.kernel = jit(lambda x, holder: x * holder.table[0] * len(vars(holder)))
    assert holder.kernel(ONE, holder).item() == 1
    reference = weakref.ref(holder)
    del holder
    gc.collect()
    assert reference() is None
