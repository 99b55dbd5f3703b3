"""A short search for wrong results. `python -m random_programs` runs a long one."""

import collections
import re
from pathlib import Path

import pytest

from . import model
from .arguments import Case
from .program import Layout, Parameter, Program
from .search import Search
from .shrinking import shrink
from .statements import generate
from .trial import CHIPS, Failure, Trial, cases_for

SPELLINGS = re.compile(r"pypto\.\w+|cloned|\w+=|[-+*&|^<>]=?|::|return")


def varied_seeds(first, count):
    """The first `count` seeds, then those of programs that spell something rare. Twice, as one use may be dead."""
    seeds, seen = [], collections.Counter()
    for seed in range(first, first + 1500):
        spellings = set(SPELLINGS.findall(generate(seed).body))
        if len(seeds) < count or any(seen[each] < 2 for each in spellings):
            seeds.append(seed)
            seen.update(spellings)
    return seeds


def search(seeds, engine):
    found = Search(engine, shrink_seconds=20)
    for seed in seeds:
        if report := found.try_seed(seed):
            pytest.fail(report, pytrace=False)
    assert found.counts["finished"] > 0.85 * len(seeds) * len(cases_for(0)), found.counts
    return found


def primitives():
    """The name in each row of the op table."""
    rows = (Path(__file__).parents[2] / "src/ir/op_table.cpp").read_text()
    return set(re.findall(r'^    \S+, "(\w+)"', rows, re.MULTILINE))


def test_compiled_programs_agree_with_the_interpreter(compiled):
    search(range(25), "compiled")


@pytest.mark.parametrize(("chip", "seeds"), list(zip(CHIPS, [range(10), range(10, 16)])))
def test_simulated_programs_agree_with_the_interpreter(compiled, chip, seeds):
    found = search(seeds, chip)
    assert found.counts["refused for FP64"] < 0.2 * found.counts["finished"]


def test_every_pass_keeps_the_meaning_of_every_primitive():
    found = search(varied_seeds(1000, 60), "passes")
    assert found.counts["raised"] > 0
    assert primitives() - found.op_names == {"observe", "barrier"}  # They change no value.


@pytest.mark.slow
@pytest.mark.parametrize("engine", ["passes", "compiled", *CHIPS])
def test_a_longer_search(compiled, engine):
    search(varied_seeds(10_000, 200), engine)


def test_a_wrong_result_is_found_and_shrunk(monkeypatch):
    true_sum = model.pypto.sum

    def sum_that_drops_a_tail(x, *options, **named):
        stated = [*x.valid[:-1], x.valid[-1] - 1]
        return true_sum(model.pypto.view(x, x.shape, [0] * len(stated), valid_shape=stated), *options, **named)

    monkeypatch.setattr(model.pypto, "sum", sum_that_drops_a_tail)
    roles = {"x": "data", "y": "data", "a": "output", "b": "output"}
    parameters = [Parameter(name, ("n",), "FP32", role, Layout((0,), (-2,))) for name, role in roles.items()]
    body = "a[:] = x * y\nif n > 1:\n    t = pypto.abs(y) + 1\n    b[0:] = pypto.sum(t, 0, True)"
    program = Program(tuple(parameters), body)
    with pytest.raises(Failure, match="the memory of b differs in 1 of") as caught:
        Trial(program).check(Case({"n": 37}, data_seed=0), "interpreter")
    small, failure = shrink(program, caught.value)
    assert small.body == "t = y\nb[0:] = pypto.sum(t, 0, True)"
    assert [(each.name, each.layout) for each in small.parameters] == [(name, Layout.row_major(1)) for name in "yb"]
    assert failure.case.sizes == {"n": 2}
