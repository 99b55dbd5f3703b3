"""What a body reads is guarded, immutable or refused. Plain Python is the oracle, with the source and without it."""

import contextlib
import itertools
import linecache
import textwrap

import numpy as np
import outside_state
import pytest

import tilewright

pytestmark = pytest.mark.usefixtures("interpreted")

TEMPLATE = """{prelude}
{setup}

def read():
{body}

import pypto
@pypto.jit
def kernel(x):
    return x * float(read())
"""
_numbers = itertools.count()


class Program:
    def __init__(self, setup, read, has_source, **names):
        *first, last = read.split("\n")
        head, _, tail = last.rpartition("; ")
        body = "\n".join([*first, last if "return" in last else f"{head}{'; ' * bool(head)}return {tail}"])
        text = TEMPLATE.format(prelude=outside_state.PRELUDE, setup=setup, body=textwrap.indent(body, "    "))
        self.file = f"<cell {next(_numbers)}>"
        if has_source:
            linecache.cache[self.file] = (len(text), None, text.splitlines(keepends=True), self.file)
        self.last_line = text.splitlines().index("import pypto") - 1
        self.names = {"__name__": "cell", **names}
        exec(compile(text, self.file, "exec"), self.names)

    def run(self, statements):
        exec(statements, self.names)

    def plain(self):
        return float(self.names["read"]())

    def launch(self):
        return self.names["kernel"](np.ones(1)).item()

    @property
    def recordings(self):
        return self.names["kernel"]._recordings


@pytest.fixture
def load(monkeypatch, tmp_path_factory):
    with contextlib.ExitStack() as stack:

        def load(setup, read, has_source=True):
            folder = tmp_path_factory.mktemp("files") if "folder" in setup + read else None
            return Program(setup, read, has_source, patch=monkeypatch, folder=folder, undo=stack.callback)

        yield load


def cases(table):
    return pytest.mark.parametrize("case", table.values(), ids=table)


either_way = pytest.mark.parametrize("has_source", [True, False], ids=["source", "no source"])

# Without the source, there is no telling what these are called with.
NEED_SOURCE = ("eval(", "globals()", "open(", "loadtxt", "os.path.exists", "import_module")


@either_way
@cases(outside_state.CHANGING)
def test_a_change_is_followed(case, has_source, load):
    setup, read, change = case
    program = load(setup, read, has_source)
    if not has_source and any(name in read for name in NEED_SOURCE):
        with pytest.raises(tilewright.UnsupportedError, match="pass it as an argument"):
            program.launch()
        return
    launched = [program.launch(), program.launch()]
    recordings, before = program.recordings, program.plain()
    assert [*launched, program.launch()] == [before] * 3
    assert program.recordings == recordings
    program.run(change)
    assert program.launch() == program.plain() != before


@either_way
@cases(outside_state.SELF_CHANGING)
def test_a_body_that_changes_what_it_reads_runs_for_each_call(case, has_source, load):
    ours, theirs = load(*case, has_source), load(*case)
    assert [ours.launch() for _ in range(4)] == [theirs.plain() for _ in range(4)]


@either_way
@cases(outside_state.REFUSED)
def test_what_cannot_be_followed_is_an_error_at_its_line(case, has_source, load):
    program = load(*case, has_source)
    with pytest.raises(tilewright.UnsupportedError, match="pass it as an argument") as caught:
        program.launch()
    assert (caught.value.file, caught.value.line) == (program.file, program.last_line)


def check_one_recording(program, change):
    first = program.launch()
    program.run(change)
    assert [first, program.launch(), program.recordings] == [program.plain(), first, 1]


@either_way
@cases(outside_state.STEADY)
def test_what_is_not_read_costs_no_recording(case, has_source, load):
    check_one_recording(load(*case[:2], has_source), case[2])


@cases(outside_state.STEADY_WITH_SOURCE)
def test_the_source_shows_more_that_is_not_read(case, load):
    check_one_recording(load(*case[:2]), case[2])
