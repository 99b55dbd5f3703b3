"""Checks one program's gradients: on the interpreter against differences, and then on an engine."""

import contextlib
import dataclasses
import random
import re
from collections import Counter

import tilewright
from helpers import interpreting

from ..trial import CHIPS, Failure
from .differences import NoSlope, slopes
from .engines import running_on
from .functions import (
    GradientCase,
    KernelFunction,
    Reference,
    differentiated,
    has_finite_values,
    inputs_for,
    normal,
    owner,
    retyped,
    seeded,
    wanted,
)
from .paths import primitives_on_paths

DRAWS = 3  # Of the inputs, in search of a point where the function is smooth.
WITHOUT_FP64 = [*CHIPS, "npu"]
# An element may be off by the first share of its tensor's largest, and by as much as a relative change of the second
# size in the inputs would move that tensor.
TOLERANCES = {"DOUBLE": (1e-9, 1e-13), "FP32": (1e-4, 2e-5)}


def cases_for(seed, sizes, fp32=False):
    """The largest sizes, then smaller ones that may be 0 or 1. Both use the same backward."""
    draw = random.Random(f"gradients {seed}")
    choice_seed = draw.getrandbits(32) if draw.random() < 0.6 else None
    order, tape_bytes = 1 + (draw.random() < 0.15), draw.choice([None, None, None, 1, 1, 1024])
    smaller = {
        name: draw.choice([0, 1, 1, *(draw.randint(2, min(size, 9)) for _ in range(5))]) for name, size in sizes.items()
    }
    settings = choice_seed, order, tape_bytes, fp32, seed % 8 == 0
    return [GradientCase(each, draw.getrandbits(32), *settings) for each in (sizes, smaller)]


@contextlib.contextmanager
def failing_on_errors(engine, case):
    """The forward has run on the interpreter, so nothing else has a reason to raise."""
    try:
        yield
    except (tilewright.Error, RuntimeError) as error:
        # The kind keeps the start of the message, so that shrinking does not wander off to another error.
        kind = type(error).__name__ + re.sub(r"<random kernel.*?>|[\d_]", "", str(error))[:70]
        raise Failure(engine, kind, f"raised {type(error).__name__}: {error}", case) from error


def derivatives(function, names, order):
    """The function, its gradient, and so on."""
    functions = [function]
    for _ in range(order):
        functions.append(differentiated(functions[-1], names))
    return functions


def largest(tensor):
    return float(tensor.abs().max()) if tensor.numel() else 0.0


class GradientTrial:
    def __init__(self, program):
        self.program = program
        self.counts, self.primitives = Counter(), set()
        self._functions, self._references = {}, {}

    def function(self, engine, dtype, case):
        """A kernel keeps its backward, and its way to run, so each setting has a kernel of its own."""
        key = engine, dtype, case.tape_bytes
        if key not in self._functions:
            kept = [] if engine in WITHOUT_FP64 else ["DOUBLE"]
            context = interpreting if engine == "compiled" and not case.compiles_forward else contextlib.nullcontext
            self._functions[key] = KernelFunction(retyped(self.program, dtype, kept), context)
        return self._functions[key]

    def check_interpreter(self, case):
        """Checks the interpreter at inputs where differences give slopes.

        Returns their case, those inputs, and the slopes and the gradients of each order.
        """
        function = self.function("interpreter", "DOUBLE", case)
        reference = self._references[function] = self._references.get(function) or Reference(function)
        for draw in range(DRAWS):
            drawn = dataclasses.replace(case, data_seed=case.data_seed + draw)
            inputs = inputs_for(self.program, drawn)
            names = wanted(self.program, drawn, inputs)
            try:
                reference.near(drawn, inputs)
                expected = [slopes(reference, drawn, inputs, names)]
                exact = self.check_slopes("interpreter", drawn, inputs, expected)
                if case.order == 2:
                    with failing_on_errors("interpreter", drawn):
                        expected.append(slopes(differentiated(reference, names), drawn, inputs, names))
                    exact = self.check_slopes("interpreter", drawn, inputs, expected)
                return drawn, inputs, expected, exact
            except NoSlope as error:
                reason = str(error)
            except tilewright.InternalError as error:
                raise Failure("interpreter", "forward", f"the forward raised {error!r}", drawn) from error
            except tilewright.Error as error:
                reason = f"the forward raises {type(error).__name__}"
        raise NoSlope(reason)

    def gradients(self, engine, dtype, case, inputs, order):
        """Those of each order from 1 on."""
        functions = derivatives(self.function(engine, dtype, case), wanted(self.program, case, inputs), order)
        with failing_on_errors(engine, case):
            return [function(case, inputs) for function in functions[1:]]

    def check_slopes(self, engine, case, inputs, expected):
        found = self.gradients(engine, "DOUBLE", case, inputs, len(expected))
        for order, (gradients, wanted_slopes) in enumerate(zip(found, expected), 1):
            for name, slope in wanted_slopes.items():
                gradient, what = gradients[f"{name}'"], f"the gradient of order {order} for {name}"
                if not gradient.isfinite().all():
                    if engine == "interpreter" and not has_finite_values(retyped(self.program, "DOUBLE"), case, inputs):
                        raise NoSlope("not finite")
                    raise Failure(engine, "not finite", f"{what} is not finite", case)
                actual = float((gradient * slope.direction).sum())
                if abs(actual - slope.value) > slope.tolerance:
                    detail = f"{what} gives a slope of {actual:.9g}, not {slope.value:.9g} ± {slope.tolerance:.1g}"
                    raise Failure(engine, "values", detail, case)
        return found

    def check_elements(self, engine, dtype, case, inputs, found, exact):
        share, change = TOLERANCES[dtype]
        nearby = None
        for order, (gradients, exact_gradients) in enumerate(zip(found, exact)):
            for name, expected in exact_gradients.items():
                error, allowed = largest(gradients[name] - expected), share * (largest(expected) + 0.1)
                if not error <= allowed:
                    nearby = nearby or self.gradients_nearby(case, inputs, change)
                    allowed += largest(nearby[order][name] - expected)
                if not error <= allowed:
                    detail = f"in {dtype}, the gradient of order {order + 1} for {name[:-1]} is off by {error:.3g}"
                    raise Failure(engine, "values", f"{detail}, where its largest is {largest(expected):.3g}", case)

    def gradients_nearby(self, case, inputs, change):
        moved = {
            name: tensor * (1 + change * normal(case.data_seed, f"change of {name}", tensor.shape))
            for name, tensor in inputs.items()
            if tensor.is_floating_point()
        }
        with running_on("interpreter", case.tape_bytes):
            return self.gradients("interpreter", "DOUBLE", case, inputs | moved, case.order)

    def check_engine(self, engine, dtype, case, inputs, expected, exact):
        with running_on(engine, case.tape_bytes):
            if (engine, dtype) == ("interpreter", "DOUBLE"):
                found = exact
            elif dtype == "DOUBLE":
                found = self.check_slopes(engine, case, inputs, expected)
            else:
                found = self.gradients(engine, dtype, case, inputs, case.order)
        self.check_elements(engine, dtype, case, inputs, found, exact)
        for threads in {"compiled": [1, 3], "passes": []}.get(engine, [1]):
            with running_on(engine, case.tape_bytes, threads):
                again = self.gradients(engine, dtype, case, inputs, case.order)
            for first, second in zip(found, again):
                for name in (name for name in first if first[name].numpy().tobytes() != second[name].numpy().tobytes()):
                    raise Failure(engine, "bits", f"{name} has other bits in a run on {threads} threads", case)

    def overflows_in_fp32(self, case, inputs):
        with running_on("interpreter"):
            wide, narrow = (retyped(self.program, dtype, ["DOUBLE"]) for dtype in ("DOUBLE", "FP32"))
            return has_finite_values(wide, case, inputs) and not has_finite_values(narrow, case, inputs)

    def note_primitives(self, function, case, inputs, expected):
        moving = [name for name, slope in expected.items() if not slope.is_zero]
        with running_on("interpreter"):
            outputs = seeded(case, self.function("interpreter", "DOUBLE", case)(case, inputs))
            text = function.kernel._ask(lambda call: str(call.program), **function.arguments(case, inputs))
        sources, sinks = (
            [each.name for each in self.program.parameters if owner(each) in names] for names in (moving, outputs)
        )
        self.primitives |= primitives_on_paths(text, sources, [*sinks, *outputs])

    def check(self, case, engine):
        """Raises a Failure unless the gradients are right. `counts` says whether the case could show that."""
        with running_on("interpreter", case.tape_bytes):
            try:
                case, inputs, expected, exact = self.check_interpreter(case)
            except NoSlope as reason:
                self.counts[str(reason)] += 1
                return
        data = {each.name for each in self.program.parameters if each.role == "data"}
        if all(slope.is_zero for name, slope in expected[0].items() if name in data):
            self.counts["zero gradient"] += 1
            return
        dtype = "FP32" if case.fp32 else "DOUBLE"
        try:
            self.check_engine(engine, dtype, case, inputs, expected, exact)
        except Failure as failure:
            if failure.kind == "values" and case.fp32 and self.overflows_in_fp32(case, inputs):
                self.counts["not finite"] += 1
                return
            if not (isinstance(failure.__cause__, tilewright.UnsupportedError) and "has no FP64" in failure.detail):
                raise
            self.counts["refused for FP64"] += 1
            return
        self.note_primitives(self.function(engine, dtype, case), case, inputs, expected[0])
        self.counts["checked"] += 1
        self.counts["second derivatives"] += any(not slope.is_zero for each in expected[1:] for slope in each.values())
