"""Every mistake names the user's line, the values and the fix."""

import inspect
import math
import random
import re

import pytest
import torch
from op_cases import kernel_of, run

import pypto
import tilewright
from pypto import DT_FP32

WEIGHTS = torch.ones(6)

# x is FP32 [4, 6], and n is INT32 [3]: 0, 4, -1.
WHILE_RECORDING = [
    (lambda x, n: x + n, ValueError, r"shapes \[4, 6\] and \[3\] do not broadcast"),
    (lambda x, n: x + "1", TypeError, "expected a tensor or a number, but got '1'"),
    (lambda x, n: x * WEIGHTS, TypeError, "got a torch.Tensor; pass it to the kernel"),
    (lambda x, n: x & 1, TypeError, "takes integers, not DT_FP32"),
    (lambda x, n: -(x > 0), TypeError, "DT_BOOL cannot be subtracted or negated"),
    (lambda x, n: n + n.to(pypto.DT_UINT64), TypeError, "no dtype holds both DT_INT32 and DT_UINT64"),
    (lambda x, n: n // 0, ZeroDivisionError, "division by zero"),
    (lambda x, n: n**-1, ValueError, "negative power"),
    (lambda x, n: n.maximum(2**40), ValueError, "1099511627776 does not fit in DT_INT32"),
    (lambda x, n: x + 2**70, ValueError, "does not fit in 64 bits"),
    (lambda x, n: pypto.axpy_(n, 0.5), TypeError, "DT_FP32 result cannot be written in place into a DT_INT32"),
    (lambda x, n: pypto.where(x, 1, 2), TypeError, "the condition of where is DT_FP32"),
    (lambda x, n: bool(x), ValueError, "24 elements has no truth value"),
    (lambda x, n: x.to("half"), TypeError, "expected a dtype such as pypto.DT_FP32"),
    (lambda x, n: x.to(pypto.DT_FP8), NotImplementedError, "DT_FP8 is not supported.*use DT_FP8E4M3"),
    (lambda x, n: x.to(pypto.DT_HF4), NotImplementedError, "DT_HF4 is not supported"),
    (lambda x, n: x.to(pypto.DT_FP4_E1M2X2), NotImplementedError, "DT_FP4_E1M2X2 is not supported"),
    (lambda x, n: x.to(DT_FP32, 1), TypeError, "a member of pypto.CastMode"),
    (lambda x, n: n.view(pypto.DT_INT64), ValueError, "12 bytes, which is not a whole number of DT_INT64"),
    (lambda x, n: n.to(pypto.DT_INT4).pack(), ValueError, "last dim must be even, but it is 3"),
    (lambda x, n: x.sum(2), IndexError, "dim 2 is out of range for a tensor of rank 2; use a dim from -2 to 1"),
    (lambda x, n: x.sum([1, -1]), ValueError, "dim 1 appears twice"),
    (lambda x, n: x.sum(n[0]), TypeError, "dim must be known while the kernel is recorded"),
    (lambda x, n: x.topk(7), ValueError, "k is 7, but must be from 0 to the 6 elements"),
    (lambda x, n: x[4], IndexError, "index 4 is out of range for dim 0, whose size is 4"),
    (lambda x, n: x[0, -7], IndexError, "index -7 is out of range for dim 1"),
    (lambda x, n: x[0, 0, 0], IndexError, "3 indices are too many"),
    (lambda x, n: x[..., 0, ...], IndexError, "only one"),
    (lambda x, n: x[::0], ValueError, "the step 0"),
    (lambda x, n: x[1.0], TypeError, "expected an integer, but got 1.0"),
    (lambda x, n: x[x], TypeError, "an index must be an integer tensor"),
    (lambda x, n: x[n > 0], ValueError, "the mask must have size 4 in dim 0, not 3"),
    (lambda x, n: pypto.view(x, [24]), TypeError, "to change a shape, use reshape"),
    (lambda x, n: x.view([2], [0, 0]), ValueError, "each needs 2 entries"),
    (lambda x, n: x.view([2, 2], [-1, 0]), IndexError, "offset -1 in dim 0 is negative"),
    (lambda x, n: x.view([2, 2], [0, 0], [1]), ValueError, "valid_shape has 1 entries"),
    (lambda x, n: pypto.view(x, -1, 3), TypeError, "to change a shape, use reshape"),
    (lambda x, n: x.reshape(24).move(1), ValueError, "never read"),
    (lambda x, n: x.move(n), ValueError, r"\[3\] does not broadcast to \[4, 6\]"),
    (lambda x, n: x.__setitem__(slice(0, 2), x), ValueError, "slice has 2 elements in dim 0, but the value has 4"),
    (lambda x, n: x.__setitem__(0, x), ValueError, "too many dims"),
    (lambda x, n: x.reshape(5, -1), ValueError, r"cannot reshape \[4, 6\] to \[5, -1\]"),
    (lambda x, n: x.reshape(-1, -1), ValueError, "only one size"),
    (lambda x, n: x.permute(0, 0), ValueError, "each of the 2 dims once"),
    (lambda x, n: x.reshape([1] * 8 + [24]), NotImplementedError, "rank 9, but the limit is 8"),
    (lambda x, n: pypto.zeros(2, -3), ValueError, "a size cannot be negative, but this one is -3"),
    (lambda x, n: pypto.zeros(2**40, 2**40), MemoryError, r"more than 2\^56 elements"),
    (lambda x, n: pypto.full([2], 300, pypto.DT_INT8), ValueError, "300 does not fit in DT_INT8"),
    (lambda x, n: pypto.arange(0, 5, 0), ValueError, "step of arange cannot be 0"),
    (lambda x, n: pypto.arange(2**32), ValueError, "does not fit in DT_INT32"),
    (lambda x, n: pypto.tensor([-1], DT_FP32) + 1, TypeError, "only describes an argument"),
    (lambda x, n: pypto.concat([x, x.T]), ValueError, r"other dims to agree, but got \[4, 6\] and \[6, 4\]"),
    (lambda x, n: pypto.concat([]), ValueError, "at least one tensor"),
    (lambda x, n: pypto.pad(x, [0, -1]), ValueError, "pad cannot add -1 elements"),
    (lambda x, n: pypto.pad(n, [0, 1], value=0.5), ValueError, "DT_INT32 tensor cannot be filled with a float"),
    (lambda x, n: pypto.pad(x, [6, 0], "reflect"), ValueError, "cannot reflect 6 elements"),
    (lambda x, n: pypto.pad(x, [1, 1], "edge"), ValueError, "one of constant, replicate"),
    (lambda x, n: x.gather(0, n), ValueError, "needs the same rank"),
    (lambda x, n: x.scatter(0, n[None], 1, reduce="max"), ValueError, "'add' or 'multiply'"),
    (lambda x, n: x @ x, ValueError, r"cannot multiply \[4, 6\] by \[4, 6\]"),
    (lambda x, n: x.matmul(x.T, extend_params={"bias": x}), ValueError, "no key 'bias'; its keys are bias_tensor"),
    (lambda x, n: pypto.conv(x[None], x[None, :3], DT_FP32, [1], [0, 0], [1]), ValueError, "input has 4 channels"),
    (lambda x, n: pypto.scaled_mm(x, x.T, DT_FP32, x[None], x[None]), ValueError, "scale_a must have size 4 in dim 0"),
    (lambda x, n: pypto.uniform([2], [1], [0], [1], DT_FP32), ValueError, r"counter must be \[ignored, stream\]"),
]
WHILE_RUNNING = [
    (lambda x, n: x + n, ValueError, r"shapes \[4, 6\] and \[3\] do not broadcast"),
    (lambda x, n: x @ x, ValueError, r"cannot multiply \[4, 6\] by \[4, 6\]"),
    (lambda x, n: x.reshape(5, -1).sum(), ValueError, r"cannot reshape \[4, 6\] to \[5, -1\]"),
    (lambda x, n: n % n, ZeroDivisionError, "integer division by zero"),
    (lambda x, n: n // n[0], ZeroDivisionError, "integer division by zero"),
    (lambda x, n: x[n[1]], IndexError, "index 4 is out of range for dim 0, whose size is 4"),
    (lambda x, n: x[n[2]], IndexError, "index -1 is out of range for dim 0"),
    (lambda x, n: x[: n[2]].sum(), IndexError, "a slice stops at -1; only constants count from the end"),
    (lambda x, n: x.view([2, 2], [n[2], 0]), IndexError, "offset -1 in dim 0 is negative"),
    (lambda x, n: x.view([2, 2], [n[1], 0]), IndexError, "offset 4, which was read from a tensor, is past the end"),
    (lambda x, n: x.assemble(x, [n[1], 0]), IndexError, "offset 4, which was read from a tensor, is past the end"),
    (lambda x, n: n.view([8], [0])[5], IndexError, "index 5 is outside the valid part of dim 0, which has 3"),
    (lambda x, n: x.index_select(1, n), IndexError, "index -1 is out of range for dim 1, whose size is 6"),
    (lambda x, n: x.scatter_(0, n[None], 1), IndexError, "index 4 is out of range for dim 0, whose size is 4"),
    (lambda x, n: pypto.one_hot(n, 3), IndexError, "index 4 is out of range for 3 classes"),
    (lambda x, n: x.view([4, 8], [0, 0]).argmax(), ValueError, r"valid part, \[4, 6\], would not be a corner"),
    (lambda x, n: pypto.check(n >= 0, "no {} negatives"), tilewright.CheckError, "no {} negatives"),
    (lambda x, n: pypto.check(x.shape[0] > 4, 'too "few"\\'), tilewright.CheckError, r'too "few"\\'),
]


def expect(body, kind, text, dynamic):
    with pytest.raises(kind) as caught:
        run(body, torch.ones(4, 6), torch.tensor([0, 4, -1]).int(), dynamic=dynamic)
    # The whole text quotes the line of the table, and so would match anything.
    assert re.search(text, caught.value.message)
    assert isinstance(caught.value, tilewright.Error)
    assert (caught.value.file, caught.value.line) == (__file__, body.__code__.co_firstlineno)


@pytest.mark.parametrize(("body", "kind", "text"), WHILE_RECORDING, ids=[case[2] for case in WHILE_RECORDING])
def test_mistakes_in_the_program(body, kind, text, interpreted):
    expect(body, kind, text, dynamic=False)


@pytest.mark.parametrize(("body", "kind", "text"), WHILE_RUNNING, ids=[case[2] for case in WHILE_RUNNING])
def test_mistakes_in_the_data(body, kind, text, mode):
    expect(body, kind, text, dynamic=True)


def test_an_offset_may_be_anything_where_nothing_is_touched(mode):
    def body(x, n):
        nothing = pypto.view(x, [2, 2], [n[1], n[2]], valid_shape=[n[0], 2])
        pypto.assemble(nothing + 1, [n[2], n[1] * 9], x)
        pypto.check(n < 5)
        return nothing.sum()

    x = torch.ones(4, 6)
    assert run(body, x, torch.tensor([0, 4, -1]).int()).item() == 0
    assert (x == 1).all()


def test_a_bad_constant_is_an_error_only_where_it_runs(mode):
    def body(x, n):
        for _ in pypto.loop(n[0]):
            x[4] = x[7] + n[5] + n // 0
        return x + 1

    kernel = kernel_of(body, [torch.ones(4, 3), torch.ones(3).int()])
    assert (kernel(torch.ones(4, 3), torch.zeros(3).int()) == 2).all()
    with pytest.raises(IndexError, match="index 7 is out of range for dim 0, whose size is 4"):
        kernel(torch.ones(4, 3), torch.ones(3).int())


def test_operations_need_a_kernel():
    with pytest.raises(NotImplementedError, match="only inside a kernel"):
        pypto.zeros(3)


@pytest.mark.parametrize("arguments", [(3, DT_FP32), ([3], "fp32"), ([..., 3], DT_FP32), ([-2], DT_FP32), ([2.5],)])
def test_a_bad_annotation(arguments):
    with pytest.raises(tilewright.KernelTypeError):
        pypto.Tensor(*arguments)


def odd_values(x, n):
    tensors = [x, x, x, n, n[None] % 2, x > 0, x[0, 0], x[:0], x[None], x.reshape([1] * 6 + [4, 6]), n.sum()]
    tensors += [x.to(pypto.DT_INT4), x.to(pypto.DT_FP4E2M1), x.to(pypto.DT_FP8E4M3), x.to(pypto.DT_UINT64)]
    scalars = [0, 1, 1, -1, -2, 2, 7, 2**62, -(2**63), 2**64, 0.5, math.nan, True, n[1], x.shape[0] * 0.5]
    lists = [[], [0], [1], [0, 0], [1, 2], [2, -1], [2**62, 2**62], [n[1], 1], [x, x], [n, n], (n,), [None], [[1]]]
    others = [None, None, "add", {}, ..., slice(1, None), DT_FP32, pypto.DT_INT4, pypto.DT_BOOL, pypto.Tensor()]
    return tensors, scalars, lists, [*others, pypto.Element(DT_FP32, 2), pypto.Element("a", None), torch.ones(1)]


OPERATIONS = {
    name: function
    for owner in (pypto, pypto.experimental, pypto.Tensor)
    for name, function in vars(owner).items()
    if inspect.isfunction(function)
    and function.__module__.startswith(("pypto._ops", "pypto._tensor", "pypto.experimental"))
    and (not name.startswith("_") or name.endswith("etitem__"))
    and (owner is not pypto.experimental or name in owner.__all__)
}


@pytest.mark.parametrize("tries", [25, pytest.param(400, marks=pytest.mark.slow)])
def test_any_arguments_give_a_result_or_a_clear_error(tries, interpreted):
    chance = random.Random(0)
    failures = {}

    def argument(parameter, kinds):
        hint = str(parameter.annotation)
        likely = kinds[2] if "Ints" in hint or "Sequence" in hint else kinds[0 if "Tensor" in hint else 1]
        likely = kinds[3][6:9] if "DataType" in hint else likely
        return chance.choice(likely if chance.random() < 0.75 else chance.choice(kinds))

    def body(x, n):
        kinds = odd_values(x, n)
        for name, function in OPERATIONS.items():
            for _ in range(tries):
                positional, named = [], {}
                for each in inspect.signature(function).parameters.values():
                    if each.name == "self" and "Tensor." in function.__qualname__:
                        positional.append(chance.choice(kinds[0]))
                    elif each.default is each.empty and each.kind is not each.KEYWORD_ONLY:
                        positional.append(argument(each, kinds))
                    elif each.default is each.empty or chance.random() < 0.4:
                        named[each.name] = argument(each, kinds)
                try:
                    function(*positional, **named)
                except Exception as error:
                    if not isinstance(error, tilewright.Error) or isinstance(error, tilewright.InternalError):
                        failures[name] = f"{name}({positional}, {named}): {error!r}"[:400]
        raise StopIteration

    with pytest.raises(StopIteration):
        run(body, torch.ones(4, 6), torch.tensor([0, 4, -1]).int())
    assert not failures, "\n".join(failures.values())
