"""Tuning picks the cheapest candidate, leaves the arguments alone, and happens once."""

import hashlib
import inspect
import io
import re
import shutil
import sys
from pathlib import Path
from unittest import mock

import pytest
import torch
from launch_kernels import Vector, jit, run_python

import pypto
import tilewright
from helpers import assert_same, interpreting, raises_at
from pypto._kernel.tuning import tuned as tuning
from pypto._kernel.tuning import winners
from pypto._kernel.tuning.measure import Measure
from tilewright import _core

pytestmark = pytest.mark.usefixtures("compiled", "cache_of_the_module")


@pytest.fixture(autouse=True)
def no_winners():
    for entry in stored():
        entry.unlink()


def stored():
    return list(_core.Cache().folder.glob("*.tuning"))


@jit
def accumulate(total: Vector, block, x: Vector):
    assert block > 0, "a block must be positive"
    pypto.check(x.shape[0] % block == 0 or block < 100, "a long block must divide the length")
    for start in pypto.loop(0, x.shape[0], block):
        total[start : start + block] += x[start : start + block]


@jit
def marked(x: Vector, mark):
    return x + mark


def ranked(costs, kernel=marked, **options):
    """Tunes `mark` by the given costs, in place of the clock. `.measured` lists the marks that it has asked about."""
    tuned = pypto.autotune({"mark": list(costs)}, **options)(kernel)
    tuned.measured = []

    def seconds(call):
        tuned.measured.append(next(mark for mark in costs if str(mark) in str(call.program)))
        return costs[tuned.measured[-1]]

    def find_winner(*arguments):
        with mock.patch.object(tuning, "measure_for", lambda _: Measure(seconds, "a test", True)):
            return type(tuned)._find_winner(tuned, *arguments)

    tuned._find_winner = find_winner
    return tuned


COSTS = {111.5: 9, 222.5: 1, 333.5: 5}


def test_the_first_call_of_an_accumulating_kernel_equals_the_second(capsys):
    tuned = pypto.autotune({"block": [4, 16]})(accumulate)
    assert list(inspect.signature(tuned).parameters) == ["total", "x"]
    total, x = torch.zeros(37), torch.arange(37.0)
    for calls in 1, 2:
        tuned(total, x)
        assert_same(total, x * calls)
    assert tuned.best(total, x=x) in [{"block": 4}, {"block": 16}]
    assert_same(total, x * 2)
    (line,) = capsys.readouterr().err.splitlines()
    assert line.startswith("tuned accumulate: block=") and line.endswith("the best of 2")


def test_every_trial_starts_from_the_callers_values_strides_and_overlaps():
    @pypto.autotune({"unused": [1, 2]})
    @jit
    def count(counter: pypto.Tensor([2], pypto.DT_INT32), alias: pypto.Tensor([2], pypto.DT_INT32), unused):
        counter[:] += 1
        pypto.check(alias[0] == 13, "the copies differ from the arguments")

    memory = torch.arange(10, 16, dtype=torch.int32)
    count(memory[:4:2], memory[2::3])
    assert memory.tolist() == [11, 11, 13, 13, 14, 15]


def test_the_cheapest_wins_and_is_remembered():
    x, first, second = torch.zeros(20), ranked(COSTS), ranked(COSTS)
    assert_same(first(x), x + 222.5)
    assert_same(second(x), x + 222.5)
    assert (first.measured, second.measured) == ([*COSTS], [])


def test_a_warm_call_runs_no_python():
    x, tuned, calls = torch.zeros(20), ranked(COSTS), []
    tuned(x)
    sys.setprofile(lambda frame, event, _: calls.append(frame.f_code.co_name) if event == "call" else None)
    try:
        tuned(x)
    finally:
        sys.setprofile(None)
    assert calls == []


def test_each_power_of_four_has_its_own_winner():
    costs = dict(COSTS)
    tuned = ranked(costs)
    for length in range(1, 301):
        costs[333.5] = 5 if length <= 16 else 0.1
        assert tuned(torch.zeros(length))[0] == (222.5 if length <= 16 else 333.5)
    assert tuned(torch.zeros(5))[0] == 222.5
    assert len(tuned.measured) == 6 * len(costs) and len(stored()) == 6


def test_other_code_dtypes_or_candidates_tune_again_and_other_lines_do_not():
    def tunes(source, costs=COSTS, dtype=torch.float32):
        names = {}
        exec(source, names)
        tuned = ranked(costs, jit(names["f"]))
        tuned.best(torch.zeros(3, dtype=dtype))
        return bool(tuned.measured)

    source = "def f(x, mark): return x + mark"
    assert tunes(source)
    assert not tunes("\n\n" + source)
    assert tunes(source.replace("+", "*"))
    assert tunes(source, dtype=torch.float64)
    assert tunes(source, COSTS | {444.5: 7})


def test_the_budget_stops_the_search(capsys):
    tuned = ranked(COSTS, budget=0)
    assert tuned.best(torch.zeros(3)) == {"mark": 111.5}
    assert "left 2 untried" in capsys.readouterr().err


def test_a_terminal_gets_a_bar(monkeypatch):
    class Terminal(io.StringIO):
        def isatty(self):
            return True

    monkeypatch.setattr(sys, "stderr", Terminal())
    ranked(COSTS).best(torch.zeros(3))
    assert re.search(r"\rtuning marked: +33%.* 1/3 ", sys.stderr.getvalue())


def test_candidates_that_fail_are_skipped_and_reported():
    total, x = torch.zeros(37), torch.ones(37)
    with pytest.warns(tilewright.KernelWarning, match=r"(?s)block=0: .*must be positive.*block=128: .*must divide"):
        pypto.autotune([{"block": 0}, {"block": 128}, {"block": 4}], budget=0)(accumulate)(total, x)
    assert_same(total, x)
    with raises_at(ValueError, "(total, x)", match=r"(?s)every candidate.*block=0: .*block=128: CheckError"):
        pypto.autotune({"block": [0, 128]})(accumulate)(total, x)
    with raises_at(TypeError, "x.double()", match="annotated DT_FP32"):
        pypto.autotune({"block": [4, 16]})(accumulate)(total, x.double())
    assert_same(total, x)


def test_a_failing_compiler_is_reported_and_nothing_is_saved(monkeypatch):
    monkeypatch.setenv("TILEWRIGHT_CXXFLAGS", "--no-such-flag")
    with pytest.raises(ValueError, match=r"(?s)every candidate.*mark=1.0: ToolchainError"):
        pypto.autotune({"mark": [1.0, 2.0]})(marked)(torch.zeros(3))
    assert not stored()


def test_the_interpreter_times_nothing():
    x, tuned = torch.zeros(20), ranked(COSTS)
    with interpreting():
        assert_same(tuned(x), x + 111.5)
    assert not tuned.measured and not stored()
    assert_same(tuned(x), x + 222.5)


def test_tuning_inside_a_capture_records_one_launch():
    total, x = torch.zeros(37), torch.ones(37)
    with pypto.capture() as graph:
        pypto.autotune({"block": [4, 16]})(accumulate)(total, graph.input("x", x))
    graph.replay(x=x * 2)
    assert len(graph) == 1
    assert_same(total, x * 3)


def test_a_tuned_kernel_is_a_helper_with_its_first_candidate(interpreted):
    tuned = pypto.autotune({"block": [4, 16]})(accumulate)
    total, x = torch.ones(2, 9)
    jit(lambda a, b: tuned(a, b))(total, x)
    assert_same(total, x * 2)


@pytest.mark.parametrize(
    ("candidates", "options", "kernel", "match"),
    [
        ({"mark": 1}, {}, marked, "a dict of lists"),
        ([1, 2], {}, marked, "a list of dicts"),
        (marked, {}, marked, "a dict of lists"),
        ({"mark": []}, {}, marked, "at least one"),
        ([{"mark": 1}, {"x": 1}], {}, marked, "the same parameters"),
        ({"mark": [torch.ones(1)]}, {}, marked, "is an array"),
        ({"size": [1]}, {}, marked, "no parameter 'size'"),
        ({"mark": [1]}, {"budget": -1}, marked, "number of seconds"),
        ({"mark": [1]}, {}, marked.__wrapped__, "above @pypto.frontend.jit"),
        ({"x": [1]}, {}, pypto.autotune({"mark": [1]})(marked), "already tuned"),
    ],
)
def test_bad_candidates_are_refused(candidates, options, kernel, match):
    with raises_at(tilewright.Error, "pypto.autotune(", match=match):
        pypto.autotune(candidates, **options)(kernel)


def test_a_second_process_neither_tunes_nor_compiles():
    script = """
        import numpy as np, pypto
        from launch_kernels import Vector, jit
        from tilewright import _core
        @pypto.autotune({"shift": [lambda x: x + x, lambda x: x * 2.0]})
        @jit
        def twice(x: Vector, shift):
            return shift(x)
        print(twice(np.ones(9, np.float32)).sum(), _core.build_counts()[0])
    """
    first, second = run_python(script), run_python(script)
    assert "tuned twice" in first.stderr
    assert (second.stdout.split(), second.stderr) == (["18.0", "0"], "")


def sealed(entry, contents):
    """With the checksum that the cache appends."""

    def digest(data):
        return hashlib.blake2b(data, digest_size=16).hexdigest().encode()

    return contents + digest(entry.name.encode() + digest(contents))


@pytest.mark.parametrize(
    ("contents", "seal", "replaced"),
    [
        (b"", False, True),
        (b'{"version": 1, "winner": 0}' + b"0" * 32, False, True),
        (b"\xff[", True, True),
        (b"[1]", True, True),
        (b'{"version": 1, "winner": 3}', True, True),
        (b'{"version": 2, "winner": 0}', True, False),
    ],
)
def test_a_damaged_or_newer_entry_is_tuned_again(contents, seal, replaced):
    x = torch.zeros(3)
    ranked(COSTS).best(x)
    (entry,) = stored()
    contents = sealed(entry, contents) if seal else contents
    entry.write_bytes(contents)
    assert ranked(COSTS).best(x) == {"mark": 222.5}
    assert (entry.read_bytes() != contents) == replaced


def test_an_entry_of_the_first_format_still_opens():
    (sample,) = (Path(__file__).parent / "samples").glob("*.tuning")
    Path(shutil.copy(sample, _core.Cache().folder)).chmod(0o600)
    assert winners.load(sample.name.partition("-")[0]) == 1


def test_the_cache_counts_and_clears_winners(monkeypatch, tmp_path):
    from tilewright._cli.cache import describe

    monkeypatch.setenv("TILEWRIGHT_CACHE_DIR", str(tmp_path / "cache"))
    ranked(COSTS).best(torch.zeros(3))
    assert "0 kernels and 1 tuning," in describe(_core.Cache())
    _core.Cache().trim(0)
    assert not stored()


def test_without_a_cache_a_process_still_tunes_once(monkeypatch, tmp_path):
    (tmp_path / "file").touch()
    monkeypatch.setenv("TILEWRIGHT_CACHE_DIR", str(tmp_path / "file" / "cache"))
    tuned = ranked(COSTS)
    with pytest.warns(tilewright.KernelWarning, match="cannot be saved"):
        assert tuned.best(torch.zeros(3)) == tuned.best(torch.zeros(4)) == {"mark": 222.5}
    assert tuned.measured == [*COSTS]
