"""The scripts check their own results."""

import runpy

import pytest
from cells import ROOT

EXAMPLES = ROOT / "examples"
# tests/toolkit and tests/models run these, and look at what they leave.
TESTED_ELSEWHERE = {"softmax.py", "bottleneck.py", "own_kernel_in_a_model.py"}


@pytest.mark.parametrize("name", sorted({path.name for path in EXAMPLES.glob("*.py")} - TESTED_ELSEWHERE))
def test_an_example_runs(name, as_a_reader, capsys):
    runpy.run_path(str(EXAMPLES / name), run_name="__main__")
    assert capsys.readouterr().out


def test_the_index_lists_every_example():
    index = (EXAMPLES / "README.md").read_text()
    examples = [path.name for path in EXAMPLES.iterdir() if path.name not in ("README.md", "__pycache__")]
    assert [name for name in examples if f"({name})" not in index] == []
