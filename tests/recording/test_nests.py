"""The time and the code that a nest of loops takes are polynomial in its depth."""

import types

import numpy as np
import pytest
from random_python import define

import pypto
from pypto import _recording

DEPTH = 10
ARGUMENTS = {"x": _recording.TensorArgument(pypto.DT_DOUBLE, (3,)), "n": _recording.IntegerArgument()}
FOR, WHILE = "for i{k} in pypto.loop(n):", "i{k} = 0\nwhile i{k} < n:\n i{k} += 1"
ENDLESS = "i{k} = 0\nwhile True:\n i{k} += 1\n if i{k} > n: break"


def nest(start, innermost, loop=FOR, before="", after="", depth=DEPTH):
    """`before` and `after` go around each loop, where `k` is its level and `outer` that of the loop around it."""
    lines = ["print('innermost')", *innermost.format(k=depth).splitlines()]
    for k in range(depth, 0, -1):
        head, tail = (text.format(k=k, outer=k - 1).splitlines() for text in (f"{before}\n{loop}", after))
        lines = [*head, *(f" {line}" for line in lines), *tail]
    return "\n ".join(["def kernel(x, n: Int):", start, *lines, "return a0 * 1\n"])


FIRST = " + ".join(f"i{k}" for k in range(1, DEPTH + 1)) + " == 0"
# Each has the most recordings of its innermost body. Doubling at each level would make 1,024.
NESTS = {
    "tensor": (1, nest("a0 = x * 1", "a0 = a0 * 0.5 + x")),
    "integer": (1, nest("a0 = 1", "a0 = (a0 * 3 + 1) % 101")),
    "branch": (1, nest("a0, m = x * 1, 0", "if m % 3: a0 = a0 + x\nm = (m * 5 + 1) % 7")),
    "break": (1, nest("a0 = x * 1", "a0 = a0 + x\nif i1 + i2 > 1: break")),
    "while": (1, nest("a0 = x * 1", "a0 = a0 + x", WHILE)),
    "counter": (30, nest("a0 = 0", "a0 += 1")),
    "list": (20, nest("a0, s = 0, [x * 1, 1]", "s[0], s[1] = s[0] + s[1], s[1] * 3 % 7\na0 = a0 + s[1] % 2")),
    "swap": (20, nest("a0, b = x, x * 2", "a0, b = b, x")),
    "endless": (40, nest("a0 = x * 1", "a0 = a0 + x", ENDLESS)),
    "peeled number": (250, nest("a0 = 0", "a0 = a0 + x")),
    "peeled None": (100, nest("a0 = None", "a0 = x * 1 if a0 is None else a0 + x")),
    "peeled after an error": (100, nest("a0 = None", f"a0 = x * 1 if {FIRST} else a0 + x")),
    "a sum at each level": (100, nest("a0 = 0", "a{k} += x", before="a{k} = 0", after="a{outer} = a{outer} + a{k}")),
    "a float at each level": (100, nest("a0 = 0", "a{k} += 0.5", before="a{k} = 0", after="a{outer} += a{k}")),
    "None at each level": (
        100,
        nest(
            "a0 = None",
            "a{k} = x * 1 if a{k} is None else a{k} + x",
            before="a{k} = None",
            after="a{outer} = a{k} * 1 if a{outer} is None else a{outer} + a{k}",
        ),
    ),
    "strides that vary": (
        100,
        nest("a0 = i0 = 0", "a0 = a0 * 3 % 11 + c{k}", FOR + "\n c{k} += 2 * i{outer} + 1", "c{k} = 0"),
    ),
}


@pytest.mark.parametrize("name", NESTS)
def test_a_nest_is_recorded_few_times_and_means_what_python_means(name, interpreted, capsys):
    most, source = NESTS[name]
    actual = pypto.frontend.jit(define(source, f"<nest {name}>", pypto))(np.array([1.0, -2, 4]), 2)
    assert capsys.readouterr().out.count("innermost") <= most
    plain = define(source, f"<nest {name}>", types.SimpleNamespace(loop=range))
    np.testing.assert_allclose(actual, plain(np.array([1.0, -2, 4]), 2), rtol=1e-12)


@pytest.mark.parametrize("name", ["branch", "a sum at each level"])
def test_a_nest_compiles(name, compiled):
    source, x = NESTS[name][1], np.array([1.0, -2, 4])
    ours, plain = (define(source, f"<nest {name}>", module) for module in (pypto, types.SimpleNamespace(loop=range)))
    np.testing.assert_allclose(pypto.frontend.jit(ours)(x, 2), plain(x, 2), rtol=1e-12)


def test_a_nest_of_helpers(capsys):
    def helper(x, n, depth):
        total, count = 0, 0
        for _ in pypto.loop(n):
            print("innermost" * (depth == 1))
            total += (helper(x, n, depth - 1) if depth > 1 else x) + count
            count += 1
        return total

    _recording.record(lambda x, n: helper(x, n, DEPTH), ARGUMENTS).program.verify()
    assert capsys.readouterr().out.count("innermost") <= 100


def test_attempts_that_are_dropped_do_not_count_towards_the_size_limit():
    def kernel(x, n):
        state = [x * 1]  # That the loop changes it shows only in a first attempt.
        for _ in pypto.loop(n):
            for _ in range(60_000):
                state[0] = -state[0]

    assert str(_recording.record(kernel, ARGUMENTS).program).count(" neg ") == 60_000


def test_an_error_deep_inside_is_found_quickly(capsys):
    with pytest.raises(KeyError, match="missing"):
        _recording.record(define(nest("a0 = 0", "dict()['missing']"), "<failing nest>", pypto), ARGUMENTS)
    assert capsys.readouterr().out.count("innermost") <= 30


@pytest.mark.filterwarnings("error")
def test_a_sum_that_is_not_peeled_takes_the_extents_of_its_first_term(interpreted):
    """So it does in a shallow nest, where it is peeled."""
    term = "a{k} += pypto.view(x, [5], [0]) + 1"
    for depth in (1, 4):
        source = nest("a0 = 0", term, before="a{k} = 0", after="a{outer} += a{k}", depth=depth)
        source = source.replace("return a0 * 1", "return a0 + 1").replace("loop(n)", "loop(2)")
        result = pypto.frontend.jit(define(source, f"<ragged nest {depth}>", pypto))(np.ones(3), 0)
        assert result.tolist() == [2**depth * 2 + 1] * 3 + [0, 0]
