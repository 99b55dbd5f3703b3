"""Where narrow floats round, and sums that lose precision when they are done naively."""

import pytest
import torch
from op_cases import DTYPES, check, compare, run

import pypto
from helpers import assert_close, assert_same


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float8_e4m3fn], ids=str)
def test_narrow_floats_round_at_casts_stores_and_matmuls_only(dtype, mode):
    narrow = DTYPES[dtype]

    def body(x):
        stored, added = x * 1, x * 1
        stored[:] = x * 1.1
        added *= 1.1
        sliced = x * 1
        sliced[0:] = x * 1.1
        results = {
            "arithmetic": x * 1.1,
            "moved around": pypto.concat([(x * 1.1)[:5], (x * 1.1)[5:]]),
            "cast": pypto.cast(x * 1.1, narrow),
            "stored": stored,
            "in place": added,
            "slice write": sliced,
            "operand": pypto.matmul((x * 1.1)[:, None], pypto.ones(1, dtype=narrow), pypto.DT_FP32),
            "out_dtype": pypto.matmul(x[:, None], pypto.full([1], 1.1), narrow),
        }
        return {name: each.to(pypto.DT_FP32) for name, each in results.items()}

    x = torch.randn(19).to(dtype)
    exact, results = x.float() * 1.1, run(body, x)
    unrounded = ("arithmetic", "moved around")
    compare(results, {name: exact if name in unrounded else exact.to(dtype).float() for name in results}, tolerance=0)


def test_exposing_an_intermediate_changes_nothing_else(mode):
    def body(x, expose):
        middle = x * 1.1
        return (middle * middle - 1, middle) if expose else (middle * middle - 1,)

    x = torch.randn(45).bfloat16()
    assert_same(run(lambda x: body(x, True), x)[0], run(lambda x: body(x, False), x)[0])


def test_narrow_floats_accumulate_in_fp32(mode):
    results = run(lambda x: (x @ x, x.sum(), x.cumsum(0)[-1], x.mean() * 1024), torch.ones(1024).bfloat16())
    assert [each.item() for each in results] == [1024] * 4


@pytest.mark.parametrize("dim", [0, 1])
def test_long_sums_stay_precise(dim, compiled):
    x = torch.tensor(0.1).expand(10**8, 1)
    assert_close(run(lambda x: x.sum(dim), x.T if dim else x, dynamic=True), torch.tensor([1e7]), 1e-4)


def test_variance_of_a_large_offset(mode):
    x = 1e5 + torch.randn(3, 2000)
    assert_close(run(lambda x: x.var(1), x), x.double().var(1), 1e-2)


def test_softmax_of_extreme_scores(mode):
    x = torch.tensor([[1e30, 0, -1e30], [-torch.inf, 2, 2], [-1e4, -1e4, -1e4], [-torch.inf] * 3])
    check({"softmax": lambda x: x.softmax(1), "log": lambda x: x.log_softmax(1)}, x)


def test_any_strides_give_the_same_results(mode):
    cases = {"chain": lambda x: (x * 2).softmax(0), "matmul": lambda x: x @ x.T, "reshape": lambda x: x.reshape(-1)}
    for x in (torch.randn(11, 5).T, torch.randn(10, 33)[::2, ::3], torch.randn(11).expand(5, 11)):
        check(cases, x, dynamic=True)


def test_offsets_past_2_to_the_31(mode):
    def body(x, row):
        return x[row[0], :4], x[row][:, :4], x[:, :4].index_select(0, row)

    # Only the pages that are touched take memory.
    x = torch.empty(600_000, 4096, dtype=torch.uint8)
    x[-1, :4] = torch.tensor([1, 2, 3, 4])
    for each in run(body, x, torch.tensor([599_999]).int(), dynamic=True):
        assert each.flatten().tolist() == [1, 2, 3, 4]
