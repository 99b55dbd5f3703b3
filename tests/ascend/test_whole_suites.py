"""The operators, and the tests of the language, on the simulator."""

import dataclasses
import subprocess
import sys
from pathlib import Path

import pytest

import pypto_gym
from helpers import interpreting, simulating
from pypto_gym._checking import check
from tilewright import _core

ENTRIES = pypto_gym.catalog()
QUICK = {"ascend910b": range(0, len(ENTRIES), 8), "ascend950": range(4, len(ENTRIES), 16)}


@pytest.fixture
def simulations(monkeypatch):
    """Shows that nothing fell back to the CPU unnoticed."""
    runs, simulate = [], _core.AscendExecutable.simulate

    def counted(*args, **kwargs):
        runs.append(simulate(*args, **kwargs))
        return runs[-1]

    monkeypatch.setattr(_core.AscendExecutable, "simulate", counted)
    return runs


def cases(chips):
    return [pytest.param(chip, ENTRIES[at], id=f"{chip}-{ENTRIES[at].path}") for chip in chips for at in chips[chip]]


@pytest.mark.parametrize(("target", "entry"), cases(QUICK))
def test_some_operators_match_their_references(target, entry, tmp_path, simulations):
    with simulating(target, tmp_path):
        check(entry, entry.example())
    assert simulations


@pytest.mark.slow
@pytest.mark.parametrize(("target", "entry"), cases(dict.fromkeys(QUICK, range(len(ENTRIES)))))
def test_every_operator_agrees_with_the_interpreter(target, entry, tmp_path, simulations):
    def interpreted(*arguments):
        with interpreting():
            return entry.op(*arguments)

    with simulating(target, tmp_path):
        check(dataclasses.replace(entry, reference=interpreted), entry.example())
    assert simulations


@pytest.mark.slow
def test_the_language_keeps_its_promises(chip):
    tests = Path(__file__).parents[1]
    suites = [tests / "language", tests / "acceptance/test_language_promises.py"]
    chosen = "compiled and not (_floats and float64)"  # The chips have no FP64 functions, and say so.
    done = subprocess.run([sys.executable, "-m", "pytest", "-q", "-k", chosen, f"--simulate={chip}", *suites])
    assert done.returncode == 0
