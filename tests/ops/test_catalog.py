"""What holds for every entry of the catalogue."""

import collections
import importlib
import runpy
import sys
from pathlib import Path

import pytest
import torch

import pypto_gym
from pypto_gym._checking import as_tuple, assert_matches, check, copied, same_bits
from pypto_gym.ops._plain import formulas

ENTRIES = pypto_gym.catalog()


def cases(entries):
    return [pytest.param(entry, id=entry.path, marks=pytest.mark.model(entry.group)) for entry in entries]


each_entry = pytest.mark.parametrize("entry", cases(ENTRIES))
each_op = pytest.mark.parametrize("entry", cases({entry.op: entry for entry in ENTRIES}.values()))


@pytest.fixture
def comparable_float8(monkeypatch):
    """opcheck looks for changed arguments with `allclose`, which PyTorch lacks for 8-bit floats."""
    allclose = torch.allclose

    def widening(one, other, **options):
        return allclose(*(x.float() if x.element_size() == 1 else x for x in (one, other)), **options)

    monkeypatch.setattr(torch, "allclose", widening)


def test_there_are_79_with_names_of_their_own():
    assert len(ENTRIES) == 79
    assert collections.Counter(entry.path for entry in ENTRIES).most_common(1)[0][1] == 1


@each_entry
@pytest.mark.filterwarnings("error::tilewright.KernelWarning")
def test_it_matches_its_reference(entry):
    check(entry, entry.example())


@each_entry
def test_it_can_be_imported_by_model(entry):
    module = importlib.import_module("pypto_gym.ops." + entry.group.replace("/", "."))
    assert getattr(module, entry.name) is entry.op


@each_op
def test_its_check_notices_a_dropped_tail(entry):
    def dropping(*arguments):
        results = entry.op(*arguments)
        first = as_tuple(results)[0].view(-1)
        values = first.float().nan_to_num(0, 0, 0).abs()
        last = (values >= values[values > 0].median()).nonzero()[-1]
        first.view(torch.uint8).view(len(first), -1)[last] = 0
        return results

    with pytest.raises(AssertionError):
        check(entry, entry.example(), dropping)


def test_checks_notice_a_wrong_rotary_layout(monkeypatch):
    rotate, turned = formulas.rotate, set()

    def wrongly(x, cos, sin, layout):
        turned.add(entry.path)
        return rotate(x, cos, sin, {"half": "pair", "pair": "split", "split": "pair"}[layout])

    monkeypatch.setattr(formulas, "rotate", wrongly)
    for entry in ENTRIES:
        entry.reference(*copied(entry.example()))
        if entry.path in turned:
            with pytest.raises(AssertionError):
                check(entry, entry.example())
    assert len(turned) >= 14


@each_op
def test_its_schema_and_fake_are_right(entry, comparable_float8):
    torch.library.opcheck(entry.op.overload, copied(entry.example()), test_utils=("test_schema", "test_faketensor"))


@each_op
def test_it_is_traced_into_one_graph(entry):
    torch.compiler.reset()
    check(entry, entry.example(), torch.compile(entry.op, fullgraph=True, backend="aot_eager"))


@pytest.mark.slow
@each_op
def test_it_passes_all_of_opcheck_and_inductor(entry, comparable_float8):
    torch.library.opcheck(entry.op.overload, copied(entry.example()))
    torch.compiler.reset()
    check(entry, entry.example(), torch.compile(entry.op, fullgraph=True))


@pytest.mark.slow
@each_op
def test_the_interpreter_agrees(entry, interpreted):
    check(entry, entry.example())


def test_an_example_is_always_the_same_and_leaves_the_random_numbers_alone():
    state = torch.get_rng_state()
    assert same_bits(ENTRIES[0].example()[0], ENTRIES[0].example()[0])
    assert torch.equal(torch.get_rng_state(), state)


@pytest.mark.parametrize("wrong", [1.02, float("nan"), float("inf")])
def test_a_comparison_fails_two_units_in_the_last_place(wrong):
    with pytest.raises(AssertionError, match=r"wrong at 1 of 2 elements: \[1\]"):
        assert_matches(torch.tensor([1, wrong]).bfloat16(), torch.ones(2).bfloat16())


def test_the_manual_is_up_to_date(monkeypatch):
    monkeypatch.setattr(sys, "argv", ["describe_operators.py", "--check"])
    runpy.run_path(str(Path(__file__).parents[2] / "tools/describe_operators.py"), run_name="__main__")
