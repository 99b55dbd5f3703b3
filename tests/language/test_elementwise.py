"""Elementwise operations on every dtype, against PyTorch in fp64 and NumPy."""

import itertools
import math
import operator

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from op_cases import DTYPES, E8M0, FLOATS, INTEGERS, both_ways, check, compare, run, sample

import pypto
from helpers import assert_same

SPECIALS = [0.0, -0.0, 1.0, -1.0, 0.5, 1.5, 2.5, -2.5, math.inf, -math.inf, math.nan]
REAL_FUNCTIONS = """exp exp2 expm1 log log2 log10 log1p sqrt rsqrt reciprocal erf erfc sigmoid sin cos tan asin acos
    atan sinh cosh tanh asinh acosh atanh""".split()
UNARY = {
    name: (getattr(pypto, name), getattr(torch, name))
    for name in [*REAL_FUNCTIONS, *"abs neg sign relu ceil floor trunc round clone".split()]
    + "isnan isinf isfinite logical_not".split()
} | {
    "cbrt": (pypto.cbrt, lambda x: torch.from_numpy(np.cbrt(x.numpy()))),
    "signbit": (pypto.signbit, lambda x: x.signbit() & ~x.isnan()),
    "lrelu": (lambda x: pypto.lrelu(x, 0.25), lambda x: F.leaky_relu(x, 0.25)),
    "silu": (pypto.silu, F.silu),
    "gelu": (pypto.gelu, lambda x: x * torch.special.ndtr(x)),
    "gelu_tanh": (lambda x: pypto.gelu(x, "tanh"), lambda x: F.gelu(x, approximate="tanh")),
    "softplus": (pypto.softplus, lambda x: F.softplus(x, threshold=500)),
    "log_base": (lambda x: pypto.log(x, pypto.LogBaseType.LOG_10), torch.log10),
}
BINARY = {
    name: (getattr(pypto, name), getattr(torch, name))
    for name in "add sub mul div fmod remainder pow maximum minimum hypot atan2 eq ne lt le gt ge".split()
    + "logical_and logical_or logical_xor".split()
} | {
    "floor_div": (pypto.floor_div, torch.floor_divide),
    "alpha": (lambda a, b: pypto.sub(a, b, alpha=2), lambda a, b: a - 2 * b),
    "expand_exp_dif": (pypto.expand_exp_dif, lambda a, b: (a - b).exp()),
    "clip": (lambda a, b: pypto.clip(a, -1, b), lambda a, b: a.clamp(min=-1).minimum(b)),
    "where": (lambda a, b: pypto.where(a < b, a, b), lambda a, b: torch.where(a < b, a, b)),
}


def rounded(result, dtype):
    if not result.is_floating_point():
        return result
    if dtype == torch.float8_e4m3fn:  # Versions of PyTorch differ on whether it saturates.
        result = result.where(result.abs() <= 464, math.nan)
    return result.to(dtype)


def in_fp64(cases, dtype):
    def widen(reference):
        return lambda *inputs: rounded(reference(*(x.double() for x in inputs)), dtype)

    return {name: (ours, widen(reference)) for name, (ours, reference) in cases.items()}


@both_ways(FLOATS, always_compiled=[torch.float32])
def test_unary_floats(dtype, mode):
    x = torch.cat([sample(torch.float64, 56), torch.tensor(SPECIALS)]).to(dtype)
    check(in_fp64(UNARY, dtype), x, dynamic=True)


@both_ways(FLOATS, always_compiled=[torch.bfloat16])
def test_binary_floats(dtype, mode):
    a = torch.cat([sample(torch.float64, 8), torch.tensor(SPECIALS)]).to(dtype)
    check(in_fp64(BINARY, dtype), a[:, None], a[3:])


def through_numpy(function):
    def reference(*inputs):
        with np.errstate(all="ignore"):
            return torch.from_numpy(np.asarray(function(*(x.numpy() for x in inputs))))

    return reference


def python_ints(function):
    return lambda a, b: np.vectorize(lambda x, y: function(int(x), int(y)), otypes=[object])(a, b).astype(a.dtype)


@both_ways(INTEGERS, always_compiled=[torch.int8, torch.int32])
def test_integers(dtype, mode):
    limits = torch.iinfo(dtype)
    a = torch.tensor([*sample(dtype, 16).tolist(), 0, limits.max, limits.min + dtype.is_signed], dtype=dtype)[:, None]
    b = torch.tensor([1, 2, 3, 7, 100, limits.max, *([-1, -3, -100] if dtype.is_signed else [])], dtype=dtype)
    unary = {"abs": np.abs, "neg": np.negative, "sign": np.sign, "bitwise_not": np.invert, "floor": np.copy}
    unary |= {"round": np.copy, "isnan": np.isnan, "isfinite": np.isfinite, "logical_not": np.logical_not}
    unary |= {"relu": lambda x: np.maximum(x, 0), "signbit": lambda x: x < 0}
    binary = {"add": np.add, "sub": np.subtract, "mul": np.multiply, "floor_div": np.floor_divide, "fmod": np.fmod}
    binary |= {"remainder": np.remainder, "gcd": np.gcd, "maximum": np.maximum, "minimum": np.minimum}
    binary |= {name: getattr(np, name) for name in ("bitwise_and", "bitwise_or", "bitwise_xor", "logical_xor")}
    binary |= {name: getattr(operator, name) for name in ("eq", "ne", "lt", "le", "gt", "ge")}
    binary |= {"ceil_div": python_ints(lambda x, y: -(-x // y))}
    binary |= {"div": lambda x, y: x.astype("f") / y.astype("f")}
    cases = {name: (getattr(pypto, name), through_numpy(reference)) for name, reference in binary.items()}
    for name, reference in unary.items():
        cases[name] = (lambda x, _, f=getattr(pypto, name): f(x), through_numpy(lambda x, _, f=reference: f(x)))
    for name, case in {
        "shl": lambda x, y: x << (y & 7),
        "shr": lambda x, y: x >> (y & 7),
        "pow": lambda x, y: x ** (y & 7),
        "cube": lambda x, _: x**3,
    }.items():
        cases[name] = (case, through_numpy(case))
    cases["sqrt"] = (lambda x, _: x.sqrt(), through_numpy(lambda x, _: np.sqrt(x.astype("f"))))
    check(cases, a, b)


def test_booleans(mode):
    names = "add mul and_ or_ xor eq ne lt le gt ge truediv".split()
    cases = {name: getattr(operator, name) for name in names}
    cases |= {"not": lambda a, _: ~a, "max": lambda a, b: a.maximum(b), "scaled": lambda a, b: a * 2.5 + b}
    cases |= {"counted": (lambda a, _: a + 1, lambda a, _: a.int() + 1), "sign": lambda a, _: a.sign()}
    check(cases, sample(torch.bool, 37), sample(torch.bool, 37))


def test_every_operator_in_every_position(mode):
    cases = {}
    for name in "add sub mul truediv floordiv mod pow lt le gt ge eq ne".split():
        function = getattr(operator, name)
        cases[f"x {name} 2"] = lambda x, _, f=function: f(x, 2)
        cases[f"1.5 {name} x"] = lambda x, _, f=function: f(1.5, x)
    for name in "and_ or_ xor lshift rshift".split():
        cases[f"5 {name} n"] = lambda _, n, f=getattr(operator, name): f(5, n)
    cases |= {"-": lambda x, _: -x, "+": lambda x, _: +x, "abs": lambda x, _: abs(x), "~": lambda _, n: ~n}
    cases |= {"@": lambda x, _: x @ x, "numpy scalar": lambda x, _: np.float32(3) * x}
    cases |= {"divmod": (lambda _, n: divmod(n, 3)[1], lambda _, n: n % 3)}
    cases |= {f"** {power}": lambda x, _, p=power: x**p for power in (0, 1, 3, 4, 5, 0.5, -0.5, -1, -2, 1.5)}
    check(cases, torch.rand(19) + 0.5, torch.arange(11).int())


def test_operators_in_place_write_the_argument(mode):
    def body(x, n):
        x += 1
        x *= x
        x -= n
        x /= 2
        x **= 2
        x.axpy_(n, 0.5)
        n //= 2
        n <<= 3
        n |= 5
        n %= 7

    x, n = torch.randn(3, 13), torch.arange(13).int()
    expected = (((x + 1) ** 2 - n) / 2) ** 2 + 0.5 * n, ((n // 2) << 3 | 5) % 7
    run(body, x, n)
    compare({"x": x, "n": n}, dict(zip("xn", expected)))


TORCH_PROMOTES = [dtype for dtype in DTYPES if dtype.itemsize > 1 and dtype.is_signed] + [
    torch.bool,
    torch.int8,
    torch.uint8,
]


@pytest.mark.parametrize("first", TORCH_PROMOTES, ids=str)
def test_promotion_is_pytorchs(first, interpreted):
    def cast(x, dtype):
        return x.to(DTYPES[dtype] if isinstance(x, pypto.Tensor) else dtype)

    cases = {"float": lambda x: x * 2.5, "bool": lambda x: x * True}
    if first != torch.bool:
        cases["int"] = lambda x: x * 3
    for second in TORCH_PROMOTES:
        cases[f"{second}"] = lambda x, d=second: x + cast(x, d)
        cases[f"rank 0 {second}"] = lambda x, d=second: x * cast(x[1:2], d).reshape([])
    check(cases, torch.arange(5).to(first))


@pytest.mark.parametrize(
    ("first", "second", "result"),
    [
        (torch.uint16, torch.int16, torch.int32),
        (torch.uint32, torch.int8, torch.int64),
        (torch.uint64, torch.uint8, torch.uint64),
        (torch.float8_e4m3fn, torch.float8_e5m2, torch.float32),
        (torch.float8_e4m3fn, torch.bfloat16, torch.bfloat16),
        *([(E8M0, torch.float16, torch.float32)] if E8M0 else []),
    ],
)
def test_promotion_where_pytorch_has_none(first, second, result, interpreted):
    x = torch.tensor([1, 2, 4])
    assert_same(run(pypto.add, x.to(first), x.to(second)), (2 * x).to(result))


def test_scalars(mode):
    def body(x, n, small):
        count = x.shape[0]
        return {
            "symbolic": x * count,
            "symbolic integer": n + count,
            "symbolic on the left": count - small,
            "two numbers": pypto.where(x > 0, 1, 2),
            "element": x + pypto.Element(pypto.DT_BF16, 0.1),
            "wraps": small + 1000,
            "beyond the dtype": small < 1000,
            "symbolic beyond the dtype": n < count * 2**31,
            "symbolic below the dtype": -count * 2**31 >= n,
            "rounded like the tensor": pypto.full([3], 0.1, pypto.DT_BF16) == 0.1,
            "decimals": pypto.round(x, 2),
            "hundreds": pypto.round(n * 50, -2),
            "prelu": pypto.prelu(pypto.expand_clone(x, [2, count]), x),
        }

    x, n, small = torch.randn(9), torch.arange(-4, 5).int(), sample(torch.int8, 9)
    expected = {
        "symbolic": x * 9,
        "symbolic integer": n + 9,
        "symbolic on the left": 9 - small,
        "two numbers": torch.where(x > 0, 1.0, 2.0),
        "element": x + torch.tensor(0.1).bfloat16().float(),
        "wraps": (small.int() + 1000).to(torch.int8),
        "beyond the dtype": torch.ones(9, dtype=torch.bool),
        "symbolic beyond the dtype": torch.ones(9, dtype=torch.bool),
        "symbolic below the dtype": torch.zeros(9, dtype=torch.bool),
        "rounded like the tensor": torch.ones(3, dtype=torch.bool),
        "decimals": x.round(decimals=2),
        "hundreds": torch.tensor([round(int(each) * 50, -2) for each in n]).int(),
        "prelu": F.prelu(x.expand(2, 9), x),
    }
    compare(run(body, x, n, small, dynamic=True), expected)


def test_a_run_time_float_promotes_like_a_number(mode):
    @pypto.frontend.jit
    def scale(x: pypto.Tensor([pypto.DYNAMIC], pypto.DT_BF16), n: pypto.Tensor([], pypto.DT_INT32), factor: float):
        return x * factor, factor + n, pypto.full([2], factor, pypto.DT_FP16)

    x, n = sample(torch.bfloat16, 21), torch.arange(3).int()
    for factor in (0.3, -7.0):
        expected = x * factor, factor + n, torch.full([2], factor).half()
        compare(dict(enumerate(scale(x, n, factor))), dict(enumerate(expected)))


@pytest.mark.parametrize("dynamic", [False, True])
def test_broadcasting(dynamic, interpreted):
    for first, second in itertools.product([(), (1,), (5,), (3, 1), (2, 1, 5), (2, 3, 1), (0, 1, 1)], repeat=2):
        if {first[:1], second[:1]} != {(0,), (2,)}:
            check({"sum": operator.add}, torch.randn(first), torch.randn(second), dynamic=dynamic)


@both_ways([*INTEGERS, torch.bool], always_compiled=[])
def test_real_functions_of_integers_are_fp32(dtype, mode):
    names = [*REAL_FUNCTIONS, "cbrt", "silu", "gelu", "softplus"]
    check(in_fp64({name: UNARY[name] for name in names}, torch.float32), torch.arange(19).to(dtype))


@both_ways([pypto.DT_FP8E8M0, pypto.DT_HF8, pypto.DT_FP4E2M1, pypto.DT_INT4], always_compiled=[])
def test_formats_that_pytorch_cannot_compute_with(dtype, mode):
    cases = dict(UNARY)
    for name, (ours, theirs) in BINARY.items():
        if name != "pow":  # Integers would wrap.
            cases[name] = (lambda x, f=ours: f(x, x[0]), lambda x, f=theirs: f(x, x[0]))
    shared = [lambda x: x.sum(1), lambda x: x.amax(0), lambda x: x.argmin(1), lambda x: x.cumsum(1), lambda x: x @ x.T]
    shared += [lambda x: x.sort(1).values, lambda x: x.softmax(1), lambda x: x.var(), lambda x: x[[1, 0, 1]]]
    cases |= {number: (case, case) for number, case in enumerate(shared)}
    if dtype is pypto.DT_FP8E8M0:
        x = torch.tensor([[1, 2, 4, 0.5], [0.25, 4, 2, 0.5]])
    else:
        x = torch.tensor([[1.0, -2, 4, 3], [0, 6, -4, -1]])
    results = run(lambda x: {name: ours(x.to(dtype)).to(pypto.DT_FP32) for name, (ours, _) in cases.items()}, x)
    compare(results, {name: theirs(x.double()).float() for name, (_, theirs) in cases.items()})
