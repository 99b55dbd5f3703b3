"""Statements whose backward needs earlier values. `generate` makes a whole kernel of them and of the usual ones."""

import contextlib

from .. import statements
from ..expressions import plus, times
from ..program import as_list, follows_from_sizes
from ..statements import body, changed, expose, nested_body, prepare_carried, write_kernel
from ..writer import DoesNotFit, Loop, Value, Vocabulary, require
from . import expressions
from .expressions import real
from .online_softmax import online_softmax
from .writer import RealWriter

UPDATES = [
    "{0} + {1}",
    "{1} - {0}",
    "{0} * 0.5 + {1}",
    "pypto.maximum({0}, {1})",
    "{1} * 2",
    "pypto.tanh({0} * {1}) + 0.25",
    "pypto.sin({0}) * 0.75 + {1}",
    "{0} * pypto.sigmoid({1}) + {1}",
    "pypto.tanh(pypto.flip({0}, [0])) * {1}",
]


def chain(w):
    """Values that feed each other, so that a gradient passes through them all."""
    for _ in range(w.random.randint(2, 4)):
        w.follow_on()
        statements.definition(w)


def masked_write(w):
    target = statements.writable(w, lambda value: value.whole and value.dtype == "FP32")
    mask = f"{w.made_whole(w.exactly(target.shape, 'FP32'))} > 0.25"
    w.line(f"{target}[{mask}] = " + w.pick(["0.5", f"pypto.sin({target})[{mask}]"]))


def scaling(w):
    target = statements.writable(w, lambda value: value.dtype == "FP32")
    w.line(f"{target} *= pypto.tanh({w.exactly(target.shape, 'FP32')})")


def steps_for(w, shape):
    """The trips of a recurrence, which may be more than any dim."""
    steps = w.dim() if w.chance(0.6) else w.pick([4, 10, 26, 50, 101, 300])
    w.check_size([steps, *shape])
    return steps


def next_state(w, state, step):
    """A contraction, so that a long recurrence is not chaotic."""
    forms = ["pypto.tanh({0} * 0.8 + {1})", "{0} * pypto.sigmoid({1}) + pypto.sin({1})", "{0} * 0.9 + {1}"]
    if state.rank == 2 and w.nominal(state.shape[1:]) <= 16 and w.chance(0.5):
        matrix = w.made_whole(w.exactly(state.shape[1:] * 2, "FP32"))
        forms = [f"pypto.tanh(pypto.matmul({{0}}, pypto.sin({matrix}), pypto.DT_FP32) / 4 + {{1}})"]
    return w.pick(forms).format(state, step)


def recurrence(w):
    start, index = real(w, 1), w.name("i")
    steps = steps_for(w, start.shape)
    inputs, state = w.parameter([steps, *start.shape], "FP32"), w.define(start.like(f"{start} * 1"), w.name("c"))

    def opening():
        w.line(f"{state}{w.pick(['', '', '[:]'])} = {next_state(w, state, f'{inputs}[{index}]')}")
        if w.chance(0.6):
            expose(w, state)

    header = f"for {index} in pypto.loop({w.pick([steps, steps, steps, f'{steps} - 1, -1, -1'])}):"
    if w.chance(0.4):
        nested_body(w, header, Loop(index, steps), opening)
        return
    with w.block(header, Loop(index, steps)):
        opening()


def recurrence_through_memory(w):
    """Each row is made from earlier rows of the same tensor, which may be a ring of a few."""
    start, index, ring = w.made_whole(real(w, 1)), w.name("i"), w.pick([None, None, 2, 3])
    steps = steps_for(w, start.shape)
    shape = (ring or plus(steps, 1), *start.shape)
    inputs = w.parameter([steps, *start.shape], "FP32")
    if w.chance(0.5):
        rows = w.parameter(shape, "FP32", "totals")
    else:
        rows = w.define(Value(f"pypto.tensor({as_list(shape)}, pypto.DT_FP32)", shape, "FP32", True))
    w.line(f"{rows}[0] = {start}")
    wrap = f" % {ring}" if ring else ""
    with w.block(f"for {index} in pypto.loop({steps}):", Loop(index, steps)):
        earlier = w.pick([index, index, f"{index} // 2", f"max({index} - 1, 0)"])
        value = next_state(w, start.like(f"{rows}[{earlier}{wrap}]"), f"{inputs}[{index}]")
        w.line(f"{rows}[({index} + 1){wrap}] {w.pick(['=', '=', '+='])} {value}")


def grouped_loop(w):
    """Several iterations read each row of a tensor, as query heads share a key head."""
    x, index, group = w.made_whole(real(w, 1)), w.name("i"), w.pick([2, 3, 4])
    require(follows_from_sizes(x.shape[0]))
    trips = w.pick([times(x.shape[0], group), times(x.shape[0], group), plus(times(x.shape[0], group), -1)])
    own = w.parameter([times(x.shape[0], group), *x.shape[1:]], "FP32")
    row = w.pick([f"{index} // {group}"] * 4 + [f"{index} % {x.shape[0]}", f"({trips} - 1 - {index}) // {group}"])
    prepare_carried(w)

    def opening():
        w.define(x.like(f"pypto.sin({x}[{row}]) * {own}[{index}]", x.shape[1:]))

    nested_body(w, f"for {index} in pypto.loop({trips}):", Loop(index, times(x.shape[0], group)), opening)


def condition_on_data(w):
    return f"pypto.sum(pypto.sin({real(w, 1)})) {w.pick('<>')} {w.pick([0.1, -0.3])}"


def branch_on_data(w):
    prepare_carried(w)
    if w.loops and not w.loops[-1].index.startswith("u") and w.chance(0.4):
        with w.block(f"if {condition_on_data(w)}:"):
            w.line(w.pick(["break", "continue"]))
        return
    nested_body(w, f"if {condition_on_data(w)}:")
    if w.chance(0.6):
        nested_body(w, "else:")


def iteration_to_a_limit(w):
    """A `while` whose trips depend on the floats that it carries."""
    start, counter, index, most = real(w, 1), w.name("count"), w.name("w"), w.pick([3, 7, 12])
    w.check_size([most, *start.shape])
    state, outer = w.define(start.like(f"{start} * 1"), w.name("c")), list(w.tensors)
    w.line(f"{counter} = 0")
    with w.block(f"while {counter} < {most} and pypto.amax(pypto.abs({state})) > 0.2:", Loop(index, most)):
        w.line(f"{index}, {counter} = {counter}, {counter} + 1")
        w.line(f"{state} = pypto.tanh({changed(w, state)}) * {state} * 0.75")
        body(w, w.random.randint(0, 1), outer)


def carried_number(w):
    """It starts as a Python float, and becomes a tensor of rank 0."""
    x = w.tensor(lambda value: value.dtype == "FP32" and value.rank > 0 and value.whole)
    require(follows_from_sizes(x.shape[0]))
    number, index = w.name("f"), w.name("i")
    w.line(f"{number} = 0.5")
    with w.block(f"for {index} in pypto.loop({x.shape[0]}):", Loop(index, x.shape[0])):
        w.line(f"{number} = {number} * pypto.sum(pypto.sin({x}[{index}])) / {w.nominal(x.shape[1:])} + 0.5")
    with contextlib.suppress(DoesNotFit):
        w.define(x.like(f"{x} * {number}"))


SIMPLE = statements.SIMPLE | {
    statements.chain: 0,
    statements.inexact_output: 0,
    statements.element_write: 0.5,
    statements.definition: 25,
    statements.scattering: 5,
    statements.early_exit: 3,
    chain: 22,
    masked_write: 1,
    scaling: 2,
}
NESTING = statements.NESTING | {
    recurrence: 6,
    recurrence_through_memory: 5,
    online_softmax: 10,
    grouped_loop: 3,
    branch_on_data: 3,
    iteration_to_a_limit: 2,
    carried_number: 0.7,
}
REAL = Vocabulary(expressions.TABLE, SIMPLE, NESTING, UPDATES, most_lines=14)


def generate(seed):
    """A program, and the largest sizes to run it with."""
    w = RealWriter(seed, REAL)
    return write_kernel(w), w.sizes
