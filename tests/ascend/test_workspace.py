"""The workspace holds what each core has in use at once, however long the loops and their bodies are."""

import torch

import pypto
from helpers import assert_close, interpreting
from pypto import DT_FP32

Stack = pypto.Tensor([pypto.DYNAMIC, ...])


def workspace(kernel, *arguments):
    return kernel.compile(*arguments, target="ascend910b").estimate().workspace_bytes


@pypto.frontend.jit
def powers(x: Stack, steps: int):
    out = pypto.tensor(x.shape, DT_FP32)
    for head in pypto.loop(x.shape[0]):
        state = x[head, 0]
        for chunk in pypto.loop(x.shape[1]):
            for _ in range(steps):
                state[:] = pypto.tanh(pypto.matmul(state * 0.2, state + x[head, chunk], DT_FP32))
            out[head, chunk] = state
    return out


def test_temporaries_that_are_never_in_use_at_once_share_memory(chip):
    x = torch.randn(40, 2, 32, 32)
    assert workspace(powers, x, 12) < 1.5 * workspace(powers, x, 2)
    with interpreting():
        expected = powers(x, 3)
    assert_close(powers.compile(x, 3, target=chip).simulate(x, 3), expected.double(), 1e-3)


def test_a_window_whose_ends_come_from_data_has_a_bound():
    @pypto.frontend.jit
    def windowed(q: Stack, cache: Stack, ends: Stack):
        out = pypto.tensor(q.shape, DT_FP32)
        for token in pypto.loop(q.shape[0]):
            keys = cache[pypto.max(ends[token] - 100, 0) : ends[token]]
            out[token] = pypto.exp(q[token] @ keys.T) @ keys
        return out

    q, ends = torch.empty(200, 16, 64), torch.full([200], 500, dtype=torch.int32)
    short, long = (workspace(windowed, q, torch.empty(rows, 64), ends) for rows in (512, 100_000))
    assert short == long < 2e6


def test_a_check_or_a_branch_bounds_a_size_from_data():
    @pypto.frontend.jit
    def running_sums(x: Stack, counts: Stack, checks: bool):
        out = pypto.zeros(x.shape[0], 64)
        for i in pypto.loop(x.shape[0]):
            count = counts[i]
            if checks:
                pypto.check(count <= 300, "too many")
            if checks or count < 200:
                rows = pypto.zeros(count, 64)
                rows[0:1] = x[i : i + 1]
                out[i] = pypto.sum(pypto.cumsum(rows, 0), 0)
        return out

    x, counts = torch.randn(100, 64), torch.randint(1, 200, [100], dtype=torch.int32)
    for checks in (False, True):
        assert workspace(running_sums, x, counts, checks) < 10e6
        compiled = running_sums.compile(x, counts, checks, target="ascend910b")
        assert_close(compiled.simulate(x, counts, checks), x.double() * counts[:, None], 1e-4)


def test_merging_iterations_does_not_multiply_large_temporaries():
    @pypto.frontend.jit
    def mixed(mixer, x: Stack):
        out = pypto.tensor(x.shape, DT_FP32)
        for i in pypto.loop(x.shape[0]):
            out[i] = pypto.relu(pypto.relu(x[i] + 1.0) @ mixer) @ mixer
        return out

    assert workspace(mixed, torch.empty(512, 512), torch.empty(256, 512, 512)) < 24 * 17 * 2**20


def test_heads_that_share_a_matrix_stay_on_groups_of_their_own():
    @pypto.frontend.jit
    def decayed(x: Stack, triangle):
        out = pypto.tensor(x.shape, DT_FP32)
        for head in pypto.loop(x.shape[1]):
            state = pypto.zeros(128, 128)
            for chunk in pypto.loop(x.shape[0]):
                state[:] = pypto.exp(triangle @ x[chunk, head]) @ state + 1.0
                out[chunk, head] = state
        return out

    few, many = (workspace(decayed, torch.empty(4, heads, 128, 128), torch.empty(128, 128)) for heads in (24, 480))
    assert few == many < 20e6


def test_an_offset_that_each_iteration_reads_again_leaves_a_loop_parallel():
    @pypto.frontend.jit
    def shifted(x: Stack, starts: Stack, out: Stack):
        for i in pypto.loop(x.shape[0]):
            out[starts[0] + i] = pypto.exp(x[i]) @ x[i]

    x, starts, out = torch.randn(60, 16, 16), torch.tensor([3]).int(), torch.zeros(70, 16, 16)
    compiled = shifted.compile(x, starts, out, target="ascend910b")
    assert "parallel on core_group" in compiled.graphs["execute"]
    compiled.simulate(x, starts, out)
    assert_close(out[3:63], x.double().exp() @ x.double())
