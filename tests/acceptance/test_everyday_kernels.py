"""The kernels that people write first, compiled, interpreted and simulated, against PyTorch in fp64."""

import math

import pytest
import torch

import pypto
from emulator import emulating_gpu
from helpers import Guarded, assert_close, simulating

Rows = pypto.Tensor([pypto.DYNAMIC, ...], pypto.DT_FP32)
HalfRows = pypto.Tensor[[pypto.DYNAMIC, ...], pypto.DT_BF16]
Weights = pypto.Tensor([], pypto.DT_FP32)


@pytest.fixture(autouse=True, params=["compiled", "interpreted", "ascend910b", "ascend950", "cuda"])
def engine(request, tmp_path):
    if request.param == "cuda":
        with emulating_gpu(raises_at_once=True):
            yield
    elif request.param.startswith("ascend"):
        with simulating(request.param, tmp_path):
            yield
    else:
        yield request.getfixturevalue(request.param)


def softmax_of(tile):
    powers = pypto.exp(pypto.sub(tile, pypto.amax(tile, -1, True)))
    return pypto.div(powers, pypto.sum(powers, -1, True))


@pypto.frontend.jit
def softmax_by_pairs(scores: Rows, out: Rows):
    pypto.set_vec_tile_shapes(2, 4, 32)
    for pair in pypto.loop((scores.shape[0] + 1) // 2, name="pairs"):
        out[pair * 2 :, ...] = softmax_of(scores[pair * 2 : (pair + 1) * 2, :, :])


@pytest.mark.parametrize("shape", [(0, 6, 75), (1, 6, 75), (7, 6, 75), (64, 16, 256)])
def test_softmax_of_scores_that_would_overflow(shape):
    scores, out = 100 + 40 * torch.randn(shape), Guarded(*shape)
    softmax_by_pairs(scores, out.tensor)
    assert_close(out.checked(), torch.softmax(scores.double(), -1))


@pypto.frontend.jit
def residual_norm(x: HalfRows, skip: HalfRows, weight: pypto.Tensor[[...], pypto.DT_BF16], out: HalfRows, epsilon=1e-5):
    count, width = x.shape
    for start in pypto.loop(0, count, 6):
        left = pypto.view(x, [6, width], [start, 0])
        right = pypto.view(skip, [6, width], [start, 0], valid_shape=[pypto.min(6, count - start), width])
        total = pypto.cast(left, pypto.DT_FP32) + pypto.cast(right, pypto.DT_FP32)
        spread = pypto.sqrt(pypto.sum(total * total, 1, keepdim=True) * (1 / width) + epsilon)
        pypto.assemble(pypto.cast(total / spread * pypto.cast(weight, pypto.DT_FP32), pypto.DT_BF16), [start, 0], out)


@pytest.mark.parametrize("count", [1, 5, 6, 7, 100])
def test_residual_norm_with_a_short_last_block(count):
    x, skip, weight = (torch.randn(size, dtype=torch.bfloat16) for size in [(count, 777), (count, 777), (777,)])
    out = Guarded(count, 777, dtype=torch.bfloat16)
    residual_norm(x, skip, weight, out.tensor, 0.25)
    total = x.double() + skip.double()
    assert_close(out.checked(), total / (total.square().mean(1, keepdim=True) + 0.25).sqrt() * weight.double())


@pypto.frontend.jit
def swiglu_layer(x: Rows, w_gate: Weights, w_up: Weights, w_down: Weights, out: Rows):
    pypto.set_cube_tile_shapes([16, 16], [32, 64], [32, 64])
    for start in pypto.loop(0, x.shape[0], 16):
        tokens = x[start : start + 16, :]
        gate, up = pypto.matmul(tokens, w_gate, pypto.DT_FP32), pypto.matmul(tokens, w_up, pypto.DT_FP32)
        out[start:, 0:] = pypto.matmul(up * gate * pypto.sigmoid(gate), w_down, pypto.DT_FP32, b_trans=True)


@pytest.mark.parametrize("tokens", [1, 16, 53])
def test_swiglu_layer(tokens):
    x, weights, out = torch.randn(tokens, 59), torch.randn(3, 59, 147) / 10, Guarded(tokens, 59)
    swiglu_layer(x, *weights, out.tensor)
    w_gate, w_up, w_down = weights.double()
    hidden = torch.nn.functional.silu(x.double() @ w_gate) * (x.double() @ w_up)
    assert_close(out.checked(), hidden @ w_down.T)


@pypto.frontend.jit
def decode_step(
    query: Rows,
    key_pages: Rows,
    value_pages: Rows,
    table: pypto.Tensor([pypto.DYNAMIC, pypto.DYNAMIC], pypto.DT_INT32),
    tokens: pypto.Tensor([pypto.DYNAMIC], pypto.DT_INT32),
    out: Rows,
    page: int,
):
    _, heads, head_dim = query.shape
    for request in pypto.loop(query.shape[0]):
        best, mass = pypto.tensor([heads, 1], pypto.DT_FP32), pypto.tensor([heads, 1], pypto.DT_FP32)
        mix = pypto.tensor([heads, head_dim], pypto.DT_FP32)
        for step in pypto.loop(0, tokens[request], page):
            corner = [table[request, step // page] * page, 0]
            filled = [(tokens[request] - step).min(page), head_dim]
            keys = pypto.view(key_pages, [page, head_dim], corner, valid_shape=filled)
            logits = pypto.matmul(query[request, :, :], keys, pypto.DT_FP32, b_trans=True) / math.sqrt(head_dim)
            if pypto.cond(pypto.is_loop_begin(step)):
                best[:] = pypto.full([heads, 1], -math.inf, pypto.DT_FP32)
                mass[:] = pypto.zeros(heads, 1)
                mix[:] = pypto.zeros(heads, head_dim)
            new_best = pypto.maximum(best, pypto.amax(logits, 1, keepdim=True))
            decay, shares = pypto.exp(best - new_best), pypto.exp(logits - new_best)
            values = pypto.view(value_pages, [page, head_dim], corner, valid_shape=filled)
            mix.move(decay * mix + pypto.matmul(shares, values, pypto.DT_FP32))
            mass.move(decay * mass + pypto.sum(shares, 1, keepdim=True))
            best.move(new_best)
            if pypto.is_loop_end(step):
                out[request, :, :] = mix / mass


def test_paged_attention_never_reads_a_free_slot():
    page, lengths = 8, [8, 30, 1, 9]
    free_pages = torch.randperm(10).tolist()
    table = torch.full((len(lengths), 4), -7, dtype=torch.int32)
    query, cache, expected = torch.randn(len(lengths), 3, 21), torch.full((2, 10, page, 21), math.nan), []
    for request, length in enumerate(lengths):
        history = torch.randn(2, length, 21)
        for number, part in enumerate(history.split(page, dim=1)):
            table[request, number] = free_pages.pop()
            cache[:, table[request, number], : part.shape[1]] = part
        expected.append(torch.nn.functional.scaled_dot_product_attention(query[request].double(), *history.double()))
    out = Guarded(*query.shape)
    decode_step(query, *cache.flatten(1, 2), table, torch.tensor(lengths, dtype=torch.int32), out.tensor, page)
    assert_close(out.checked(), torch.stack(expected))
