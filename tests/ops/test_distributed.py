"""Two gloo ranks on loopback. Each makes all ranks' inputs from one seed, and checks its own results."""

import datetime
import os

import pytest
import torch
import torch.distributed as dist
import torch.nn.functional as F
from operator_checks import assert_near

import tilewright
from forking import in_forks
from pypto_gym.ops._plain import inputs
from pypto_gym.ops.distributed import matmul_all_reduce_add_rms_norm, moe_combine, moe_dispatch

RANKS, EXPERTS, WIDTH = 2, 6, 45


def check_all_reduce(rank):
    x, weight = inputs.normal(19, 70), inputs.weights(70, WIDTH)
    residual, gamma = inputs.normal(19, WIDTH), inputs.gain(WIDTH)
    y, total = matmul_all_reduce_add_rms_norm(x.chunk(RANKS, 1)[rank], weight.chunk(RANKS)[rank], residual, gamma)
    expected = x.double() @ weight.double() + residual.double()
    assert_near(total, expected)
    assert_near(y, F.rms_norm(expected, [WIDTH], gamma.double(), 1e-6))


def check_exchange(rank, tokens, choosable):
    xs = [inputs.normal(count, WIDTH) for count in tokens]
    ids = [torch.randint(choosable, (count, 3), dtype=torch.int32) for count in tokens]
    gains, weights = torch.randn(EXPERTS, WIDTH), [torch.rand(count, 3) for count in tokens][rank]
    rows, starts, route = moe_dispatch(xs[rank], ids[rank], EXPERTS)

    own = torch.arange(EXPERTS).chunk(RANKS)[rank]
    wanted = [torch.cat(xs)[(torch.cat(ids) == expert).nonzero()[:, 0]] for expert in own]
    assert torch.equal(rows, torch.cat(wanted))
    assert starts.tolist() == inputs.prefix_sums([len(each) for each in wanted]).tolist()

    results = rows * gains[own].repeat_interleave(starts.diff(), 0)
    expected = (xs[rank][:, None] * gains[ids[rank]] * weights[..., None]).sum(1)
    assert_near(moe_combine(results, weights, route), expected, 1e-6)


def check_all_reduce_gradients(rank):
    whole = [torch.randn(shape, requires_grad=True) for shape in [(19, 70), (70, WIDTH), (19, WIDTH), (WIDTH,)]]
    x, weight, residual, gamma = whole
    total, seeds = x @ weight + residual, torch.randn(2, 19, WIDTH).unbind()
    dx, dweight, *shared = torch.autograd.grad([F.rms_norm(total, [WIDTH], gamma, 1e-6), total], whole, seeds)
    own = x.chunk(RANKS, 1)[rank], weight.chunk(RANKS)[rank], residual, gamma
    found = torch.autograd.grad(matmul_all_reduce_add_rms_norm(*own), own, seeds)
    for ours, theirs in zip(found, (dx.chunk(RANKS, 1)[rank], dweight.chunk(RANKS)[rank], *shared)):
        assert_near(ours, theirs)


def check_exchange_gradients(rank, tokens):
    ids = [torch.randint(EXPERTS, (count, 3)) for count in tokens][rank]
    x, weights, dy = ([torch.randn(count, width) for count in tokens][rank] for width in (WIDTH, 3, WIDTH))
    gains, leaves = torch.randn(EXPERTS, WIDTH), (x.requires_grad_(), weights.requires_grad_())
    rows, starts, route = moe_dispatch(x, ids, EXPERTS)
    y = moe_combine(rows.sin() * gains.chunk(RANKS)[rank].repeat_interleave(starts.diff(), 0), weights, route)
    expected = (x.sin()[:, None] * gains[ids] * weights[..., None]).sum(1)
    for ours, theirs in zip(*(torch.autograd.grad(each, leaves, dy) for each in (y, expected))):
        assert_near(ours, theirs)


def check_refusal(rank):
    ids = torch.full((4, 3), EXPERTS if rank == 1 else 0, dtype=torch.int32)
    with pytest.raises(tilewright.Error, match="expert id is out of range" if rank == 1 else "rank 1 refused"):
        moe_dispatch(inputs.normal(4, WIDTH), ids, EXPERTS)


def check_results(rank):
    check_all_reduce(rank)
    check_refusal(rank)
    for tokens, choosable in [((37, 11), EXPERTS), ((0, 5), EXPERTS), ((9, 9), 2)]:
        check_exchange(rank, tokens, choosable)


def check_gradients(rank):
    check_all_reduce_gradients(rank)
    for tokens in [(37, 11), (0, 5)]:
        check_exchange_gradients(rank, tokens)


def run_rank(rank, rendezvous, check):
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    torch.manual_seed(0)
    patience = datetime.timedelta(seconds=120)
    dist.init_process_group("gloo", f"file://{rendezvous}", patience, world_size=RANKS, rank=rank)
    check(rank)
    dist.destroy_process_group()


@pytest.mark.world_size(RANKS)
@pytest.mark.parametrize("check", [check_results, pytest.param(check_gradients, marks=pytest.mark.slow)])
def test_two_ranks(tmp_path, check):
    in_forks(RANKS, run_rank, tmp_path / "ranks", check)


def test_a_missing_group_is_named():
    with pytest.raises(tilewright.Error, match="init_process_group"):
        moe_dispatch(inputs.normal(4, WIDTH), torch.zeros(4, 3, dtype=torch.int32), EXPERTS)
