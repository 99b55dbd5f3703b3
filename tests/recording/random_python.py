"""Writes random Python functions full of loops, branches, jumps and aliases, to run as kernels and on NumPy arrays."""

import linecache
import random
import types

import numpy as np

import pypto

INTEGERS, TENSORS = ("m", "n", "cells[0]", "box.count"), ("a", "b", "c", "cells[1]", "box.total")


class Writer:
    def __init__(self, seed):
        self.random = random.Random(seed)
        self.indices = []

    def pick(self, *options):
        option = self.random.choice(options)
        return option() if callable(option) else option

    def integer(self, depth=2):
        if depth == 0:
            return self.pick(*INTEGERS, *self.indices, *self.indices, "p", "q", "1", "-2", "3")
        a, b = self.integer(depth - 1), self.integer(0)
        simple = (a, f"({a} + {b})", f"({a} - {b})", f"({a} * {b} % 5)", f"({a} // 2)", f"min({a}, {b})")
        return self.pick(*simple, lambda: f"({a} if {self.condition(0)} else {b})")

    def condition(self, depth=1):
        a, b = self.integer(depth), self.integer(0)
        simple = (f"{a} < {b}", f"{a} == {b}", f"{a} % 2", f"0 <= {a} < {b}", "flag", "maybe is None", "True")
        if depth == 0:
            return self.pick(*simple)
        other = self.condition(0)
        return self.pick(*simple, f"not {a} > {b}", f"({a} > {b} and {other})", f"({a} == {b} or {other})")

    def tensor(self):
        a, b = (self.pick(*TENSORS, "x", "y") for _ in range(2))
        fresh = (f"{a} * 0.5 + {b}", f"{a} - {self.integer(0)}", f"{a} * scale")
        return self.pick(a, a, *fresh, lambda: f"({a} if {self.condition(0)} else {b})")

    def simple(self):
        name, other = self.random.sample(TENSORS, 2)
        return self.pick(
            lambda: f"{self.pick(*INTEGERS)} {self.pick('=', '+=')} {self.integer()}",
            lambda: f"{self.pick(*INTEGERS)} += {self.pick('1', 'p')}",
            lambda: f"{name} = {self.tensor()}",
            lambda: f"{name} = {self.tensor()}",
            lambda: f"{name}, {other} = {other}, {self.pick(name, self.tensor)}",
            lambda: f"{self.pick(name, 'x', 'y')}{self.pick(' +=', '[:] =')} {self.tensor()}",
            lambda: f"{name}[{self.integer(0)} % 3] = {self.integer(1)}",
            lambda: f"flag = {self.pick('True', 'False', 'not flag', 'm > n')}",
            lambda: f"scale = {self.pick('scale * 0.5', '1', '0.25', 'scale + 1')}",
            lambda: f"maybe = {self.pick('None', self.tensor, f'{name} * 1 if maybe is None else maybe + {other}')}",
        )

    def block(self, depth, in_loop):
        return [f"    {line}" for _ in range(self.random.randint(1, 3)) for line in self.statement(depth, in_loop)]

    def statement(self, depth, in_loop):
        kind = self.pick("simple", "simple", "if", lambda: self.pick("for", "for", "while")) if depth else "simple"
        if kind == "if":
            lines = [f"if {self.condition()}:", *self.block(depth - 1, in_loop)]
            if self.random.random() < 0.3:
                lines.append("    " + self.pick(self.result, *(["break", "continue"] * 2 if in_loop else [])))
            return lines + self.pick([], lambda: ["else:", *self.block(depth - 1, in_loop)])
        if kind == "for":
            index = f"i{len(self.indices)}"
            bounds = self.pick("p", "q", "3", "1", "p, 0, -1", "1, q, 2", lambda: f"{self.integer(0)} % 3")
            self.indices.append(index)
            body = self.block(depth - 1, True)
            self.indices.pop()
            return [f"for {index} in {self.pick('range', 'pypto.loop', 'pypto.loop')}({bounds}):", *body]
        return self.while_loop(depth, in_loop) if kind == "while" else [self.simple()]

    def while_loop(self, depth, in_loop):
        """It always ends, since nothing else assigns its counter."""
        counter = f"w{len(self.indices)}"
        start = self.pick("0", "0", "p % 2")
        self.indices.append(counter)
        bound = f"{counter} < {self.pick('2', 'p', 'q', lambda: self.integer(0) + ' % 4')}"
        test = self.pick(
            bound, lambda: f"{bound} and ({self.condition()})", lambda: f"not ({self.condition(0)} or not {bound})"
        )
        head = self.pick(
            [f"while {test}:"], [f"while {test}:"], ["while True:", f"    if not ({test}):", "        break"]
        )
        body = self.block(depth - 1, True)
        self.indices.pop()
        orelse = self.pick([], [], lambda: ["else:", *self.block(depth - 1, in_loop)])
        return [f"{counter} = {start}", *head, f"    {counter} += 1", *body, *orelse]

    def result(self):
        return f"return {self.integer(0)}, {self.pick(*TENSORS)} + 0, scale * 1.0, m + n + cells[0] + box.count"

    def function(self):
        body = [line for _ in range(2) for line in self.block(3, False)]
        return "\n".join(
            [
                "def kernel(x, y, p: Int, q: Int):",
                "    m, n, flag, scale, maybe, a, b, c = 0, p, False, 1, None, x + 1, y, x * 2",
                "    cells, box = [1, a], Box(count=2, total=y - 1)",
                *body,
                "    x += a + 2 * b + 3 * c + 5 * cells[1] + 7 * box.total + (0 if maybe is None else maybe)",
                f"    {self.result()}\n",
            ]
        )


def define(source, name, module):
    linecache.cache[name] = (len(source), None, source.splitlines(keepends=True), name)
    namespace = {"pypto": module, "Int": pypto.SymbolicScalar, "Box": types.SimpleNamespace}
    exec(compile(source, name, "exec"), namespace)
    return namespace["kernel"]


def check_seed(seed):
    source, name = Writer(seed).function(), f"<random kernel {seed}>"
    kernel = pypto.frontend.jit(define(source, name, pypto))
    reference = define(source, name, types.SimpleNamespace(loop=range))
    try:
        for p, q in [(0, 0), (1, 2), (2, 1), (3, 4), (4, 3), (-1, 5)]:
            ours, theirs = ([np.array([1.0, -2, 4]), np.array([0.5, 3, -1])] for _ in range(2))
            results = zip([*kernel(*ours, p, q), *ours], [*reference(*theirs, p, q), *theirs], strict=True)
            for actual, expected in results:
                np.testing.assert_allclose(actual, expected, rtol=1e-9, atol=1e-9)
    except Exception as error:
        raise AssertionError(f"seed {seed}, p={p}, q={q}:\n{source}") from error
