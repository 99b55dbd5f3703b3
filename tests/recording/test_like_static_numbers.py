"""A run-time number means what the same Python means on static values, and an element what it means in PyTorch."""

import itertools
import math
import random

import pytest
import torch
from plain_python import Int

import pypto
from helpers import assert_same, raises_at

jit = pypto.jit
Vector = pypto.Tensor([pypto.DYNAMIC])


def numbers_of(results):
    return [each.item() if isinstance(each, torch.Tensor) else each for each in results]


def uses_of_quotients(n, d):
    q = n / d
    rounded = math.floor(q), math.ceil(q), int(q), round(q), math.ceil(-n / 4), round(n / 2), int(abs(q))
    chained = int(n / 49 * 49), math.ceil(q / 3), int(n / 4 * 6 + 1 / 2), q // 2, q % 2, q * q, 1 / d, -q, q * 0.3
    compared = q < 2, q <= 2, q == 2, q != 2, q > -1, 2 >= q, q < n / 3, q < 1.5, n / 49 * 49 == n, not q
    return q, *rounded, *chained, *compared, min(q, 2), max(q, n / 5, -1), q if n > 0 else 7, *divmod(q, 3)


def test_a_quotient_is_pythons(mode):
    @jit
    def kernel(n: Int, d: Int):
        return uses_of_quotients(n, d)

    for n, d in itertools.product([*range(-11, 12), 15, 25, 2**40 + 1], [-4, -3, -1, 1, 2, 4, 7]):
        assert numbers_of(kernel(n, d)) == list(uses_of_quotients(n, d)), (n, d)
    with raises_at(ZeroDivisionError, "q = n / d"):
        kernel(1, 0)


def sized_by_quotients(x):
    n = x.shape[0]
    visits = pypto.zeros(3)
    for _ in pypto.loop((n + 3) / 4):
        visits[0] += 1
    for _ in range(n / 3, n, 5 / 2):
        visits[1] += 1
    for _ in pypto.loop(min(n / 2, 3) + 1 / 2):
        visits[2] += 1
    sizes = [n / 2, n / 49 * 49, math.ceil(n / 4), n - n / 3, abs(-n / 2), n / 2 // 2, max(n / 2, 2), n / 2 % 2]
    picked = x[n / 2], x[n / 3 :], pypto.view(x, [n / 2], [n / 4]), x[0] * [5, 6, 7][n / 2 % 3]
    return visits, *picked, *(pypto.ones(size) for size in sizes)


def test_a_quotient_floors_as_a_bound_a_size_or_an_index_of_a_static_or_a_dynamic_dim(interpreted):
    @jit
    def dynamic(x: Vector):
        return sized_by_quotients(x)

    for kernel, n in itertools.product([dynamic, jit(sized_by_quotients)], [1, 6, 11]):
        x = torch.arange(1.0, n + 1)
        visits, element, tail, window, item, *made = kernel(x)
        assert visits.tolist() == [(n + 3) // 4, len(range(n // 3, n, 2)), (min(n, 6) + 1) // 2]
        for actual, expected in [(element, x[n // 2]), (tail, x[n // 3 :]), (window, x[n // 4 :][: n // 2])]:
            assert_same(actual, expected)
        assert item == [5, 6, 7][n // 2 % 3]
        assert list(map(len, made)) == [n // 2, n, -(-n // 4), 2 * n // 3, n // 2, n // 4, max(n // 2, 2), n // 2 % 2]


def test_a_quotient_of_large_integers_floors_exactly(mode):
    @jit
    def kernel(x, n: Int, d: Int):
        return x[n / d], x[n / 3 - (2**62 // 3 - 2)], x[min(n / d, 2**63 - 1) * 0 + 1]

    assert numbers_of(kernel(torch.arange(9), 2**62 - 1, 2**60)) == [3, 2, 1]


def test_a_quotient_still_floors_after_a_loop_or_a_branch(mode):
    @jit
    def kernel(x, n: Int, steps: Int):
        left, scaled = n, n / 1
        for _ in pypto.loop(steps):
            left, scaled = left / 2, scaled / 2
        return left, x[left], x[scaled], x[n / 4 if steps > 1 else 3]

    for steps in range(4):
        expected = [13 / 2**steps, 13 >> steps, 13 >> steps, 3]
        assert numbers_of(kernel(torch.arange(20), 13, steps)) == expected
    with raises_at(ValueError, "x[left]", "too large to give an exact integer"):
        kernel(torch.arange(20), 2**60, 1)


def test_a_known_quotient_is_returned_as_a_plain_float(interpreted):
    result = jit(lambda x: x.shape[0] / 2)(torch.ones(5))
    assert (type(result), result) == (float, 2.5)


def test_no_other_float_is_an_index(interpreted):
    def scaled(x: Vector):
        return x[x.shape[0] / 2 * 0.5]

    def carried(x: Vector):
        at = x.shape[0] / 2
        for _ in pypto.loop(x.shape[0]):
            at = at * 0.5
        return x[at]

    for function in (scaled, carried, lambda x: x[x.shape[0] * 0.5]):
        with raises_at(TypeError, "x[", "expected an integer"):
            jit(function)(torch.ones(4))


def uses_of_elements(flags, bytes_, ints, masks):
    a, b, byte, k = flags[0], flags[1], bytes_[0], ints[0]
    logical = ~a, ~~a, ~(a & b), ~(a | b), ~(a ^ b), ~(a * b), ~(a & True), ~max(a, b), ~(a and b), ~(a or b)
    compared = ~(k > 0), ~(k + 1 == 2), ~(k / 2 < 1), ~(k * 0.5 < 1), ~(a == b), ~((k > 0) & a)
    bits = ~k, ~byte, ~(byte & 15), ~(byte >> 1), ~(a + 1), ~(a & k), ~int(a), k & ~byte
    masked = ~(masks & a), ~(b | masks), masks ^ (k > 0), masks + a, masks * b
    return *logical, *compared, *bits, *masked


def test_an_element_inverts_and_masks_as_pytorchs_does(mode):
    kernel = jit(uses_of_elements)
    for a, b, k in itertools.product([False, True], [False, True], [-3, 1, 2]):
        given = (
            torch.tensor([a, b]),
            torch.tensor([200 + k]).byte(),
            torch.tensor([k]).int(),
            torch.tensor([True, False]),
        )
        for place, (actual, expected) in enumerate(zip(kernel(*given), uses_of_elements(*given), strict=True)):
            expected = torch.as_tensor(expected)
            assert actual.tolist() == expected.tolist(), (place, a, b, k)
            assert expected.dim() == 0 or actual.dtype == expected.dtype


def test_a_flag_stays_logical_through_loops_and_branches(mode):
    def edges(keep, other):
        rises, previous, seen, chosen = 0, 0, False, keep[0]
        for i in range(keep.shape[0]):
            if keep[i] & ~previous:
                rises += 1
            previous, seen = keep[i], seen | other[i]
            if ~other[i]:
                chosen = keep[i]
        return rises, ~previous, ~seen, ~chosen

    @jit
    def kernel(keep: Vector, other: Vector):
        return edges(keep, other)

    for size in (1, 2, 3, 9, 9, 9):
        given = torch.rand(2, size) < 0.4
        assert numbers_of(kernel(*given)) == numbers_of(edges(*given))


def test_a_comparison_of_dims_is_a_bool_whether_they_are_static_or_dynamic(interpreted):
    def body(mask):
        is_long = mask.shape[0] > 2
        assert isinstance(is_long, bool) and type(1 / 2) is float
        return ~(mask & is_long), pypto.where(mask, is_long, False), pypto.full([2], is_long), mask * (1 + is_long)

    @jit
    def dynamic(mask: Vector):
        return body(mask)

    for size in (2, 3):
        mask = torch.arange(size) > 0
        for actual, expected in zip(dynamic(mask), jit(body)(mask), strict=True):
            assert_same(actual, expected)


def test_what_has_no_one_meaning_is_refused(interpreted):
    def mixed(keep, ints):
        return ~(keep[0] if ints[1] else ints[0])

    def indexed(keep, ints):
        return ints[keep[0]]

    def wrapped(keep, ints):
        return keep * ints[0]

    given = torch.tensor([True, False]), torch.tensor([2**40, 1])
    with raises_at(TypeError, "return ~", "`~` is ambiguous"):
        jit(mixed)(*given)
    with raises_at(IndexError, "ints[keep[0]]", "True and False cannot index"):
        jit(indexed)(*given)
    with raises_at(ValueError, "keep * ints[0]", "does not fit in DT_INT32"):
        jit(wrapped)(*given)


def random_expression(rng, depth):
    if depth == 0:
        return rng.choice(["a", "b", "a", "b", "2", "3", "-7", "True"])
    x, y = (random_expression(rng, rng.randrange(depth)) for _ in range(2))
    forms = ["{} + {}", "{} - {}", "{} * {}", "{} / ({} or 5)", "{} / ({} or 3)", "{} // ({} or 3)", "{} % ({} or -4)"]
    forms += ["{} < {}", "{} == {}", "{} >= {}", "min({}, {})", "max({}, {})", "-{}", "abs({})", "not {}", "{} ** 2"]
    forms += ["int({})", "round({})", "math.ceil({})", "math.floor({})", "~int({})", "int({}) ^ int({})"]
    forms += ["int({}) >> (int({}) & 3)", "int({}) << (int({}) & 3)", "{} if a < b else {}"]
    return f"({rng.choice(forms).format(x, y)})"


@pytest.mark.parametrize("seed", range(3))
def test_random_arithmetic_is_pythons(interpreted, tmp_path, seed):
    rng = random.Random(seed)
    expressions = [random_expression(rng, 4) for _ in range(60)]
    path = tmp_path / "arithmetic.py"
    path.write_text("def body(a: Int, b: Int):\n    return (\n" + "".join(f"{each},\n" for each in expressions) + ")\n")
    names = {"Int": Int, "math": math, "__name__": "arithmetic"}
    exec(compile(path.read_text(), str(path), "exec"), names)
    kernel = jit(names["body"])
    for a, b in itertools.product([-9, -2, 0, 1, 5, 12], [-3, 0, 2, 7]):
        for text, actual, expected in zip(expressions, numbers_of(kernel(a, b)), names["body"](a, b), strict=True):
            assert actual == expected, (text, a, b)
