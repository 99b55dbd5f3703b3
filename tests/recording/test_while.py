"""A run-time `while` means what it means in plain Python, and a `break` really ends a loop."""

import pytest
import torch
from plain_python import Int, Integers, Matrix, check_against_python

import pypto
import tilewright
from helpers import raises_at

jit = pypto.frontend.jit


def on_integers(k: Int):
    n, steps, largest = k * 9 + 1, 0, 0
    while n != 1:
        n = 3 * n + 1 if n % 2 else n // 2
        steps += 1
        largest = max(largest, n)
    return steps, largest


def on_elements_with_short_circuits(v: Integers, k: Int):
    i = 0
    while i < len(v) and not (v[i] == k or v[i] < -2):
        i += 1
    return i


def on_a_tensor(x: Matrix):
    total, rounds = pypto.sum(x * x, 0) + 1, 0
    while pypto.sum(total, 0) > 0.25:
        half = total * 0.5
        total = half
        rounds += 1
    return total, half, rounds


def on_a_float(k: Int):
    left, halvings = k * 1.5, 0
    while left > 0.1:
        left /= 2
        halvings += 1
    return left, halvings


def with_jumps_and_else(x: Matrix, k: Int):
    i, total = -1, pypto.zeros(3)
    while (i := i + 1) < x.shape[0]:
        if i % 3 == 1:
            continue
        if i == k:
            break
        x[i] = total = total + x[i]
    else:
        total = -total
    return total, i


def search(v, wanted):
    low = 0
    while True:
        if low >= len(v):
            return -1, 0
        if v[low] >= wanted:
            return low, v[low]
        low += 1


def endless_with_returns_in_a_helper(v: Integers, k: Int):
    digest = 0
    for i in pypto.loop(k):
        position, found = search(v, i)
        digest = digest * 7 + position + found
    return digest


def endless_with_a_break(x: Matrix, k: Int):
    scaled, count = x, 0
    while True:
        scaled = scaled * 2
        count += 1
        if count >= k:
            break
    return scaled, count


def nested_with_a_return(x: Matrix, k: Int):
    i = 0
    while i < x.shape[0]:
        j = i
        while j:
            j -= 1
            x[i] += x[j]
            if i * j == k + 1:
                return x[i] * 1, j
        i += 1
    return pypto.zeros(3), i


def with_a_type_that_changes(x: Matrix):
    i, total, last = 0, 0, None
    while i < x.shape[0]:
        total = total + x[i]
        last = x[i] * 1 if last is None else last * 0.5 + x[i]
        i += 2
    return total, 0 if last is None else last


def known_at_first(k: Int):
    n, digits = 0, []
    while len(digits) < 2:
        digits.append(len(digits) + 1)
    while n < 20:
        n += digits[1] if n < 4 else k + 1
    return n


def powers(base):
    power = base
    while power > 0:
        yield power
        power = power * 2 % 1001 + 1


def in_a_generator_that_its_consumer_stops(k: Int):
    count = total = 0
    for power in powers(k):
        total += power
        count += 1
        if count > 5:
            break
    return total


@pytest.mark.parametrize(
    "function",
    [
        on_integers,
        on_elements_with_short_circuits,
        on_a_float,
        endless_with_returns_in_a_helper,
        endless_with_a_break,
        with_a_type_that_changes,
        known_at_first,
        in_a_generator_that_its_consumer_stops,
    ],
)
def test_interpreted(function, interpreted):
    check_against_python(function)


@pytest.mark.parametrize("function", [on_a_tensor, with_jumps_and_else, nested_with_a_return])
def test_in_each_mode(function, mode):
    check_against_python(function)


def test_a_known_condition_runs_while_recording(interpreted, capsys):
    @jit
    def kernel(x: Matrix):
        width = 8
        while width > 1:
            print(width := width // 2)
            x += pypto.sum(pypto.ones(width), 0)

    x = torch.zeros(1, 3)
    kernel(x)
    assert (capsys.readouterr().out.split(), x.tolist()) == (["4", "2", "1"], [[7] * 3])


def test_a_break_ends_a_loop_of_any_length(mode):
    @jit
    def kernel(trips: Int, k: Int):
        offset = 5
        for i in pypto.loop(trips):
            offset += 3
            square = i * i
            if square > k:
                break
        return offset, square

    assert [[int(each) for each in kernel(trips, 50)] for trips in (2**60, 3)] == [[32, 64], [14, 4]]


def test_a_check_that_fails_ends_an_endless_loop(mode):
    @jit
    def kernel(v: Integers):
        i = 0
        while v[i] == 0:
            i += 1

    with raises_at(tilewright.KernelIndexError, "while v[i]", match="3"):
        kernel(torch.zeros(3).int())
