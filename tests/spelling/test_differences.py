"""Each row of the manual's table of differences from PyTorch is true."""

import linecache
import re
from pathlib import Path

import pytest
import torch

import pypto
import tilewright

PAGE = (Path(__file__).parents[2] / "docs" / "from-pytorch.md").read_text()
SECTION = PAGE.partition("## Where the same text means two things")[2].partition("\n## ")[0]
ROWS = [
    [next(iter(re.findall("`(.+?)`", cell)), None) for cell in line.split("|")[1:-1]]
    for line in SECTION.splitlines()
    if line.startswith("| `")
]


def function_of(code, language):
    *statements, result = code.split("; ")
    source = "def f(x, i):\n" + "".join(f"    {line}\n" for line in [*statements, f"return {result}"])
    file = f"<{code}>"
    linecache.cache[file] = (len(source), None, source.splitlines(keepends=True), file)
    names = {"torch": torch, "pypto": language}
    exec(compile(source, file, "exec"), names)
    return names["f"]


def plain(result):
    return result.tolist() if isinstance(result, torch.Tensor) else result


def inputs():
    return torch.tensor([3.0, 1.0, 2.0]), torch.tensor([2, 0, 1])


def in_a_kernel(code):
    try:
        result = pypto.jit(function_of(code, pypto))(*(pypto.from_torch(each, dynamic_axis=[0]) for each in inputs()))
    except tilewright.Error as error:
        return type(error)
    return [plain(each) for each in result] if isinstance(result, list | tuple) else plain(result)


def stated(text):
    return eval(text, {"torch": torch, "IndexError": tilewright.KernelIndexError, "ShapeError": tilewright.ShapeError})


def test_the_table_is_found():
    assert len(ROWS) > 15


@pytest.mark.parametrize(("code", "theirs", "ours", "instead"), ROWS, ids=[row[0] for row in ROWS])
def test_a_row(code, theirs, ours, instead, interpreted):
    in_pytorch = plain(function_of(code, torch)(*inputs()))
    assert (list(in_pytorch) if isinstance(in_pytorch, tuple) else in_pytorch) == stated(theirs)
    assert in_a_kernel(code) == stated(ours) != stated(theirs)
    if instead is not None:
        assert in_a_kernel(instead) == stated(theirs)
