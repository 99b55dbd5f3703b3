"""Quotients and remainders along a vector, and weights that unpack in registers."""

import pytest
import torch

import pypto
from helpers import assert_close, assert_same, interpreting
from plans import Plan
from pypto import DT_BF16, DT_FP4E2M1, DT_FP32, DT_INT4, DT_INT8, DT_UINT8, DYNAMIC, Tensor
from tilewright import _core
from unpacking_checks import Matrix, check_nibbles, check_rearranging, repeated, whole

Rows = Tensor([DYNAMIC, ...])
Fixed = Tensor([...])
pytestmark = pytest.mark.usefixtures("compiled")

E2M1 = torch.tensor([0, 0.5, 1, 1.5, 2, 3, 4, 6, -0.0, -0.5, -1, -1.5, -2, -3, -4, -6])
VALUES = {DT_INT4: (torch.arange(16.0) + 8) % 16 - 8, DT_FP4E2M1: E2M1}
*OLDER, NEWEST = _core.supported_isas()


def assert_vectorised(source):
    assert not [slow for slow in ("gather(", "per_lane(", "load_strided(") if slow in source]


@pytest.mark.parametrize("check", [check_rearranging, check_nibbles])
@pytest.mark.parametrize("isa", [NEWEST, *(pytest.param(isa, marks=pytest.mark.slow) for isa in OLDER)])
def test_ragged_rows_on_each_instruction_set(isa, check, monkeypatch):
    def launch(kernel, *tensors):
        kernel(*tensors)
        if tensors[0].shape[1] > 2:
            assert_vectorised(kernel.compile(*tensors).source)

    monkeypatch.setenv("TILEWRIGHT_ISA", isa)
    check(launch)


def test_a_divisor_and_an_offset_may_be_known_only_at_launch():
    @pypto.jit
    def spread(x: Matrix, like: Tensor([DYNAMIC]), start: pypto.SymbolicScalar):
        every = repeated(x, like.shape[0])
        tiled = pypto.reshape(pypto.expand_clone(x[:, None, :3], [x.shape[0], 50, 3]), [x.shape[0], 150])
        return every + 0, every[:, start:] + 0, tiled[:, start:] + 0

    x = torch.randn(2, 37)
    for times, start in [(2, 0), (5, 7), (16, 1), (100, 33), (5000, 149)]:
        plan = Plan(spread, x, torch.empty(times), start)
        every = x.repeat_interleave(times, 1)
        for actual, expected in zip(plan.result, (every, every[:, start:], x[:, :3].repeat(1, 50)[:, start:])):
            assert_same(actual, expected)
    assert_vectorised(plan.source)


@pytest.mark.parametrize(("dtype", "group", "like"), [(DT_INT4, 32, torch.bfloat16), (DT_FP4E2M1, 48, torch.float32)])
def test_four_bit_weights_are_looked_up_in_registers(dtype, group, like):
    @pypto.jit
    def project(x: Tensor([DYNAMIC, DYNAMIC, ...]), codes: Tensor([...], dtype), scale: Fixed, offset: Fixed):
        weights = pypto.reshape(pypto.cast(codes, DT_FP32), [*scale.shape, group]) * scale[:, :, None]
        weights = pypto.reshape(weights + offset[:, :, None], codes.shape)
        return pypto.matmul(x, pypto.cast(weights, x.dtype), DT_FP32, b_trans=True)

    k = 47 * group
    pairs, scale, offset = torch.randint(256, (67, k // 2), dtype=torch.uint8), *torch.randn(2, 67, 47)
    values = VALUES[dtype][torch.stack([pairs & 15, pairs >> 4], -1).int()].view(67, 47, group)
    weights = (values * scale[..., None] + offset[..., None]).flatten(1).to(like).double()
    for shape in [(0, 1), (1, 1), (3, 1), (2, 2), (3, 5), (1, 17), (2, 40)]:
        x = torch.randn(*shape, k).to(like) / 16
        plan = Plan(project, x, pairs, scale, offset)
        assert_close(plan.result, x.double() @ weights.T)
    assert_vectorised(plan.source)
    assert "look_up<" in plan.source and "multiply_in_registers<" in plan.source
    assert "not vectorised" not in plan.notes


def test_a_lookup_keeps_the_high_bits_that_something_reads():
    @pypto.jit
    def decode(raw: Rows):
        signed = pypto.cast(raw, DT_INT8)
        low = pypto.cast(raw & 15, DT_FP32) * 0.37
        return (
            pypto.cast(low, DT_BF16),
            pypto.cast(raw & 31, DT_FP32) * 3,
            pypto.cast(raw >> 3, DT_FP32) * 3,
            pypto.cast(signed >> 4, DT_FP32) * 3,
            pypto.cast(signed << 3, DT_FP32) * 3,
            pypto.cast((raw & 3) << 3 | raw >> 6, DT_FP32) * 3,
            pypto.cast(pypto.cast((raw & 7) - 3, DT_UINT8), DT_FP32) * 3,
        )

    raw = torch.arange(3 * 259).byte().view(3, 259)
    with interpreting():
        expected = decode(raw)
    for actual, wanted in zip(decode(raw), expected):
        assert_same(actual, wanted)


def by_halves_of_a_block(pairs):
    blocks = pypto.reshape(pairs, [pairs.shape[0], -1, 16])
    return pypto.reshape(pypto.concat([blocks & 15, blocks >> 4], -1), [pairs.shape[0], -1])


def by_assignment(pairs):
    codes = pypto.zeros(pairs.shape[0], 2 * pairs.shape[1], dtype=DT_UINT8)
    codes[:, 1::2] = pairs & 15
    codes[:, 0::2] = pairs >> 4
    return codes


def by_quarters(pairs):
    return pypto.reshape(pypto.stack([pairs >> shift & 3 for shift in (0, 2, 4, 6)], -1), [pairs.shape[0], -1])


@pytest.mark.parametrize("unpack", [by_halves_of_a_block, by_assignment, by_quarters])
def test_unpacked_codes_are_never_stored(unpack):
    @pypto.jit
    def project(x: Fixed, pairs: Fixed):
        return pypto.matmul(x, pypto.cast(unpack(pairs), DT_FP32), b_trans=True)

    pairs = torch.randint(256, (131, 304), dtype=torch.uint8)
    with interpreting():
        codes = pypto.jit(unpack)(pairs).float()
    x = whole(3, codes.shape[1])
    plan = Plan(project, x, pairs)
    assert_same(plan.result, x @ codes.T)
    assert plan.blocks == 1


def test_codes_are_unpacked_before_their_source_is_overwritten():
    @pypto.jit
    def project(x: Fixed, pairs: Fixed):
        codes = by_halves_of_a_block(pairs)
        pairs[:] = pairs ^ 255
        return pypto.matmul(x, pypto.cast(codes, DT_FP32), b_trans=True)

    x, pairs = whole(2, 608), torch.randint(256, (131, 304), dtype=torch.uint8)
    blocks = pairs.view(131, -1, 16)
    expected = x @ torch.cat([blocks & 15, blocks >> 4], -1).flatten(1).float().T
    assert_same(project(x, pairs), expected)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.int8, torch.float8_e4m3fn])
def test_a_few_bf16_rows_lose_no_subnormal(dtype):
    @pypto.jit
    def project(x: Matrix, weights: Matrix):
        return pypto.matmul(x, pypto.cast(weights, DT_FP32), DT_FP32, b_trans=True)

    weights = whole(35, 1171).double()
    cases = [(1, 1), (2.0**-133, 1), (2.0**-120, 1)]
    cases += [(2.0**-70, 2.0**-70), (2.0**60, 2.0**-133)] if dtype is torch.bfloat16 else []
    cases += [(1, 2.0**-9)] if dtype is torch.float8_e4m3fn else []
    for rows in (1, 2, 7, 70):
        x = whole(rows, 1171).double()
        x[-1, : 1171 * (rows > 1)] = 0
        for left, right in cases:
            actual = project((x * left).bfloat16(), (weights * right).to(dtype))
            assert_same(actual, (x @ weights.T * left * right).float())


def test_every_fp8_code_is_widened_exactly():
    @pypto.jit
    def project(x: Matrix, weights: Matrix):
        return pypto.matmul(x, pypto.cast(weights, DT_FP32), DT_FP32, b_trans=True)

    codes = torch.zeros(256, 1200, dtype=torch.uint8)
    codes[torch.arange(256), torch.arange(256) * 3] = torch.arange(256).byte()
    weights = codes.view(torch.float8_e4m3fn)
    for rows in (1, 5, 70):
        expected = weights.float().sum(1).expand(rows, -1)
        assert_same(project(torch.ones(rows, 1200).bfloat16(), weights), expected)
