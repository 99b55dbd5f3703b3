"""What a kernel does not write of a result is zeros, and a result has no storage beyond its elements."""

import pytest
import torch
import torch.nn.functional as F

import pypto
import tilewright
from emulator import emulating_gpu
from helpers import simulating
from poison import poisoned_memory, storage_of

WIDTH = 300


def partly_written(x: pypto.Tensor([pypto.DYNAMIC, WIDTH]), counts: pypto.Tensor([2], pypto.DT_INT32)):
    corner = pypto.view(x, x.shape, [0, 0], valid_shape=[counts[0], counts[1]])
    rows = pypto.tensor(x.shape, x.dtype)
    for row in pypto.loop(counts[0]):
        rows[row] = x[row]
    return corner + 1.0, pypto.cumsum(corner, 0), pypto.concat([corner, corner], 0), rows


def assert_rest_is_zeros(call):
    # The first call leaves its values in any memory that is used again.
    for length, rows, columns in [(7, 7, WIDTH), (7, 3, 17), (7, 0, WIDTH), (5, 5, 0), (9, 2, WIDTH)]:
        x = torch.randint(1, 9, (length, WIDTH)).float()
        corner = x[:rows, :columns]
        expected = [(corner + 1, length), (corner.cumsum(0), length), (corner.repeat(2, 1), 2 * length)]
        with poisoned_memory():
            results = call(x, torch.tensor([rows, columns], dtype=torch.int32))
        for result, (part, height) in zip(results, [*expected, (x[:rows], length)], strict=True):
            whole = F.pad(part, (0, WIDTH - part.shape[1], 0, height - len(part)))
            assert storage_of(result) == whole.numpy().tobytes()


@pytest.fixture
def kernel():
    return pypto.frontend.jit(partly_written)


def test_a_call(kernel, mode):
    assert_rest_is_zeros(kernel)


def test_a_replay(kernel):
    with pypto.capture() as graph:
        counts = graph.input("counts", torch.tensor([7, WIDTH], dtype=torch.int32))
        graph.output(*kernel(graph.input("x", torch.ones(7, WIDTH)), counts))
    assert_rest_is_zeros(lambda x, counts: graph.replay(x=x, counts=counts))


@pytest.mark.slow
def test_an_exported_library(kernel, tmp_path):
    kernel.compile(torch.ones(7, WIDTH), torch.ones(2, dtype=torch.int32)).save(tmp_path)
    assert_rest_is_zeros(tilewright.load(tmp_path))


@pytest.mark.slow
def test_the_ascend_simulator(kernel, tmp_path):
    with simulating("ascend910b", tmp_path):
        assert_rest_is_zeros(kernel)


@pytest.mark.slow
def test_the_gpu_emulator(kernel):
    with emulating_gpu(raises_at_once=True):
        assert_rest_is_zeros(kernel)
