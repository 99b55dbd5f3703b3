"""Runs one program on several cases, in several ways, and compares everything that they leave in memory."""

import itertools
import linecache
import random
import re
import warnings
from collections import Counter
from dataclasses import dataclass

import numpy as np

import pypto
import tilewright
from device_copies import run_on
from pypto._ops.packed import Field
from pypto._ops.packed import Layout as Packing
from tilewright import _core

from . import model
from .arguments import Arguments, Case
from .model.numbers import decode
from .program import SIZES

WORK_BUDGET = 1_000_000  # Elements, over all operations of a case. A loop goes parallel at about 30,000.
ROUGH_TOLERANCE = 3e-5  # Relative. It allows for a long fp32 sum of terms that are each within 4 ulp.
EVERY_PASS_BUDGET = 40_000  # A larger case checks the earlier passes only if the last one fails.
ERRORS = {  # What the model raises, and what a kernel then does.
    IndexError: tilewright.KernelIndexError,
    ZeroDivisionError: tilewright.KernelZeroDivisionError,
    model.CheckFailed: tilewright.CheckError,
}
CHIPS = ["ascend910b", "ascend950"]
RAGGED = [2, 3, 5, 7, 8, 9, 13, 15, 16, 17, 23, 31, 32, 33, 47, 63, 64, 65]


@dataclass
class Outcome:
    buffers: dict
    result: np.ndarray | None = None
    error: Exception | None = None


@dataclass
class Failure(Exception):
    engine: str  # What departs: "interpreter" from the model, or any other engine from the interpreter.
    kind: str
    detail: str
    case: Case


def packed(words, bits, spare_rows, spare_columns):
    return pypto.Packed(words, Packing(bits, 1, (), (Field(pypto.DT_INT8, 32),), (), spare_rows, spare_columns))


@pypto.custom_backward
def cloned(x):
    """Its gradient rule must leave no trace in the forward code."""
    return pypto.clone(x)


@cloned.backward
def _(grad, output, x):
    return grad * 1


def function_from(source, language, serial=itertools.count(), **names):
    path = f"<random kernel {next(serial)}>"
    linecache.cache[path] = (len(source), None, source.splitlines(keepends=True), path)
    namespace = {
        "pypto": language,
        "packed": model.packed if language is model.pypto else packed,
        "cloned": model.pypto.clone if language is model.pypto else cloned,
        "__name__": "random_kernel",
        **names,
    }
    exec(compile(source, path, "exec"), namespace)
    return namespace["kernel"]


def cases_for(seed):
    """Small, ragged, degenerate and large. Those that are too much work get smaller until they are not."""
    draw = random.Random(f"cases {seed}")
    flavours = ["whole", "quarters", "special", draw.choice(["whole", "hostile"]), "whole", "quarters"]
    sizes = [
        [draw.randint(2, 9) for _ in SIZES],
        draw.choices(RAGGED, k=len(SIZES)),
        draw.choices(RAGGED, k=len(SIZES)),
        [draw.choice([0, 1, 1, 2, 6]) for _ in SIZES],
        [int(2 ** draw.uniform(5, 10)) for _ in SIZES],
        draw.sample([int(2 ** draw.uniform(11, 16.5)), draw.randint(1, 40), draw.randint(1, 5)], len(SIZES)),
    ]
    return [Case(dict(zip(SIZES, row)), draw.getrandbits(32), flavour) for row, flavour in zip(sizes, flavours)]


class Trial:
    def __init__(self, program):
        self.program = program
        self.counts, self.lowered, self.op_names = Counter(), {}, set()
        self.simulated = {}
        self.kernel = pypto.frontend.jit(function_from(program.source(), pypto))
        self._modelled = function_from(program.source(annotated=False), model.pypto)

    def run_model(self, arguments):
        buffers, arrays, scalars = arguments.fresh()
        tensors = [model.Argument(array, parameter.dtype) for array, parameter in zip(arrays, self.program.parameters)]
        model.Run.start(WORK_BUDGET)
        try:
            result = self._modelled(*tensors, **scalars)
        except tuple(ERRORS) as error:
            if error.args and isinstance(error, IndexError):
                raise  # NumPy's, so the model's own mistake.
            return Outcome(buffers, error=error)
        return Outcome(buffers, result and model.returned(result))

    def run(self, arguments, action):
        """`action` is given the launch, and runs it."""
        buffers, arrays, scalars = arguments.fresh()
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", tilewright.KernelWarning)
            try:
                return Outcome(buffers, self.kernel._launch_with(action, True, *arrays, **scalars))
            except tilewright.Error as error:
                return Outcome(buffers, error=error)

    def graphs(self, call):
        """The recorded program, and what each pass makes of it."""
        if call.variant not in self.lowered:
            self.lowered[call.variant] = call.lower()
            for graph in self.lowered[call.variant]:
                self.op_names.update(re.findall(r"^ +(?:.*? = )?(\w+)", graph.text, re.MULTILINE))
        return self.lowered[call.variant]

    def simulate(self, chip, call):
        """Code that was made for one call's sizes runs the later ones too, except that a large call gets its own."""
        key = call.variant, _core.ascend_examples(call, False), model.Run.work > EVERY_PASS_BUDGET
        if key not in self.simulated:
            self.simulated[key] = call.compile(_core.AscendTarget.named(chip))
        self.simulated[key].simulate(call, True)

    def check_chip(self, chip, case, arguments, reference):
        outcome = self.run(arguments, lambda call: run_on(chip, call) if chip == "npu" else self.simulate(chip, call))
        if isinstance(outcome.error, tilewright.UnsupportedError) and "has no FP64" in str(outcome.error):
            self.counts["refused for FP64"] += 1
        else:
            self.compare(chip, case, arguments, outcome, reference)

    def check_passes(self, case, arguments, reference):
        used = []

        def compare_graph(number, through_text=False):
            def interpret(call):
                used[:] = self.graphs(call)
                if through_text:
                    used[number] = _core.Graph(
                        f"{used[number].after} and parsing", _core.parse_program(used[number].text)
                    )
                call.interpret(used[number])

            outcome = self.run(arguments, interpret)
            self.compare("passes", case, arguments, outcome, reference, f"after {used[number].after}, " if used else "")

        try:
            compare_graph(-1)
        except Failure:
            for number in range(1, len(used)):
                compare_graph(number)
            raise
        for number in range(1, len(used) - 1) if model.Run.work < EVERY_PASS_BUDGET else []:
            compare_graph(number)
        if model.Run.work < EVERY_PASS_BUDGET:
            compare_graph(case.data_seed % len(used), through_text=True)

    def fitted(self, case):
        """The case, made small enough, with its arguments and the model's outcome. None if there is no such case."""
        while True:
            try:
                arguments = Arguments(self.program, case)
                return case, arguments, self.run_model(arguments)
            except model.NoOpinion as reason:
                self.counts[f"skipped: {reason}"] += 1
                return None
            except model.TooMuchWork:
                largest = max(case.sizes.values())
                if largest <= 2:
                    self.counts["skipped: too much work"] += 1
                    return None
                sizes = {
                    name: size // 2 + 1 if size > max(largest // 4, 2) else size for name, size in case.sizes.items()
                }
                case = Case(sizes, case.data_seed, case.flavour)

    def check(self, case, engine):
        """Raises a Failure unless the interpreter agrees with the model, and `engine` with the interpreter."""
        with np.errstate(all="ignore"):
            fitted = self.fitted(case)
            if fitted is None:
                return
            case, arguments, expected = fitted
            reference = self.run(arguments, lambda call: call.interpret(None))
            if not (model.Run.offset_past_edge and "read from a tensor" in str(reference.error)):
                self.compare("interpreter", case, arguments, reference, expected)
            if engine == "passes":
                self.check_passes(case, arguments, reference)
            if engine == "compiled":
                self.compare(engine, case, arguments, self.run(arguments, lambda call: call.run()), reference)
            if engine == "cuda":
                self.compare(engine, case, arguments, self.run(arguments, lambda call: run_on(engine, call)), reference)
            if engine in CHIPS or engine == "npu":
                self.check_chip(engine, case, arguments, reference)
        self.counts["raised" if reference.error else "finished"] += 1

    def compare(self, engine, case, arguments, actual, expected, context=""):
        for kind, detail in self.differences(arguments, actual, expected):
            raise Failure(engine, kind, context + detail, case)

    def differences(self, arguments, actual, expected):
        if not same_error(actual.error, expected.error):
            # The kind keeps the start of the message, so that shrinking does not wander off to another error.
            yield re.sub(r"[\d_]", "", repr(actual.error))[:50], f"raised {actual.error!r}, and not {expected.error!r}"
        # After an error the arguments may hold anything, but what lies around them may not change.
        outside = arguments.outside() if actual.error else None
        for parameter in self.program.parameters:
            if parameter.name in actual.buffers:
                part = outside[parameter.name] if outside else ...
                pair = (
                    decode(outcome.buffers[parameter.name][part], parameter.dtype) for outcome in (actual, expected)
                )
                yield from unequal(f"the memory of {parameter.name}", *pair, parameter.role == "rough")
        if expected.result is not None:
            if (actual.result.shape, actual.result.dtype) != (expected.result.shape, expected.result.dtype):
                yield "result", f"the result is {actual.result!r}, not {expected.result!r}"
            yield from unequal(
                "the result",
                *(
                    result.astype(object if result.dtype.kind in "iu" else float)
                    for result in (actual.result, expected.result)
                ),
            )


def same_error(actual, expected):
    if actual is None or expected is None or isinstance(actual, tilewright.InternalError):
        return actual is expected
    if isinstance(expected, tilewright.Error):
        return (type(actual), actual.line) == (type(expected), expected.line)
    return isinstance(actual, ERRORS[type(expected)])


def unequal(what, actual, expected, rough=False):
    actual, expected = actual.ravel(), expected.ravel()
    same = (actual == expected) | ((actual != actual) & (expected != expected))
    if rough:
        same |= np.isclose(actual, expected, rtol=ROUGH_TOLERANCE, atol=1e-37)
    wrong = np.flatnonzero(~same)
    if wrong.size:
        first = wrong[:4]
        examples = f"at {first.tolist()} it holds {actual[first].tolist()}, not {expected[first].tolist()}"
        yield "values", f"{what} differs in {wrong.size} of {same.size} elements: {examples}"
