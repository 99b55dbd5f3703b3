"""Makes a failing program and its case as small as they can be while they fail in the same way."""

import ast
import contextlib
import copy
import dataclasses
import signal
import time

from .program import Layout
from .trial import Failure, Trial


def replacements(node):
    """What could stand in a node's place."""
    if isinstance(node, ast.stmt):
        if not isinstance(node, ast.Pass):
            yield [ast.Pass()]
        if isinstance(node, ast.If):
            yield from filter(None, [node.body, node.orelse])
        if isinstance(node, ast.For) and isinstance(node.target, ast.Name):
            yield [*ast.parse(f"{node.target.id} = 0").body, *node.body]
    elif isinstance(node, ast.BinOp):
        yield from [node.left, node.right]
    elif isinstance(node, ast.Call):
        yield from node.args[:1]
        if node.keywords:
            yield ast.Call(node.func, node.args, [])
    elif isinstance(node, ast.BoolOp):
        yield from node.values
    elif isinstance(node, ast.UnaryOp):
        yield node.operand


class Rewriter(ast.NodeTransformer):
    def __init__(self, old, new):
        self.old, self.new = old, new

    def visit(self, node):
        return self.new if node is self.old else self.generic_visit(node)


def without_needless_passes(tree):
    for node in ast.walk(tree):
        for field in ("body", "orelse"):
            statements = getattr(node, field, None)
            if isinstance(statements, list):
                kept = [statement for statement in statements if not isinstance(statement, ast.Pass)]
                setattr(node, field, kept or [ast.Pass()] * (field == "body"))
    return tree


def simpler_programs(program):
    tree = ast.parse(program.body)
    nodes = list(ast.walk(tree))
    statements = sorted((node for node in nodes if isinstance(node, ast.stmt)), key=lambda node: -node.lineno)
    for node in statements + [node for node in nodes if isinstance(node, ast.expr)]:
        for new in replacements(node):
            own_tree, old, new = copy.deepcopy((tree, node, new))
            yield program.with_body(ast.unparse(without_needless_passes(Rewriter(old, new).visit(own_tree))))
    for position, parameter in enumerate(program.parameters):
        plain = Layout.row_major(len(parameter.shape))
        for layout in {plain, dataclasses.replace(parameter.layout, shares=None, shift=0)} - {parameter.layout}:
            parameters = list(program.parameters)
            parameters[position] = dataclasses.replace(parameter, layout=layout)
            yield dataclasses.replace(program, parameters=tuple(parameters))


def simpler_cases(case):
    yield from case.plainer()
    for name, size in case.sizes.items():
        for smaller in sorted({2, size // 8, size // 2, size - 1 if size < 10 else size * 7 // 8}):
            if 1 < smaller < size:
                yield dataclasses.replace(case, sizes=case.sizes | {name: smaller})


@contextlib.contextmanager
def cpu_time_limit(seconds):
    def expire(*_):
        raise TimeoutError

    previous = signal.signal(signal.SIGVTALRM, expire)
    signal.setitimer(signal.ITIMER_VIRTUAL, seconds)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)
        signal.signal(signal.SIGVTALRM, previous)


def failure_of(trial, case, engine):
    # Most edits break the program, which then stops with whatever exception comes first, or loops for ever.
    with contextlib.suppress(Exception), cpu_time_limit(3):
        try:
            trial.check(case, engine)
        except Failure as failure:
            return failure
    return None


def shrink(program, failure, seconds=60, trial_of=Trial):
    deadline = time.monotonic() + seconds

    def is_the_same(other):
        return other is not None and (other.engine, other.kind) == (failure.engine, failure.kind)

    def shrink_case(failure):
        trial = trial_of(program)
        while smaller := next(
            filter(is_the_same, (failure_of(trial, case, failure.engine) for case in simpler_cases(failure.case))), None
        ):
            failure = smaller
        return failure

    if failure.engine == "compiled":  # If the passes are at fault, shrinking needs no C++ compiler.
        failure = failure_of(trial_of(program), failure.case, "passes") or failure
    failure, rejected = shrink_case(failure), 0
    while time.monotonic() < deadline:
        # Going on from the last success, and round again, tries each edit fewer times than starting afresh.
        candidates = [other for other in simpler_programs(program) if other != program]
        for step in range(len(candidates)):
            position = (rejected + step) % len(candidates)
            found = failure_of(trial_of(candidates[position]), failure.case, failure.engine)
            if is_the_same(found) or time.monotonic() > deadline:
                break
        else:
            break
        if is_the_same(found):
            program, failure, rejected = candidates[position], found, position
    return program, shrink_case(failure)
