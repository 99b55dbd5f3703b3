"""Graphs that `with pypto.function(...)` records, and the runtime's calls that run them."""

import pytest
import torch

import pypto
from helpers import Guarded, assert_close, assert_same, raises_at
from pypto import DT_FP32, DT_INT32


def run_graph(*tensors):
    pypto.runtime._device_init()
    pypto.runtime._device_run_once_data_from_host(*map(pypto.from_torch, tensors))
    pypto.runtime._device_fini()


def test_tiles_of_declared_tensors(mode):
    x, y = pypto.tensor([-1, 21], DT_FP32, "x"), pypto.tensor([-1, 21], DT_FP32, "y")
    with pypto.function("tiles", x, y):
        for row in pypto.loop(pypto.ceildiv(x.shape[0], 8), name="rows", idx_name="row"):
            for column in pypto.loop(2):
                pypto.set_vec_tile_shapes(8, 16)
                valid = [pypto.min(x.shape[0] - row * 8, 8), pypto.min(pypto.symbolic_scalar(21) - column * 16, 16)]
                tile = pypto.view(x, [8, 16], [row * 8, column * 16], valid_shape=valid)
                result = pypto.tensor()
                result.move(pypto.transpose(tile, 0, 1))
                tile.move(pypto.exp(result))
                pypto.assemble(pypto.transpose(tile, 0, 1), [row * 8, column * 16], y)
                del tile, result
    for rows in (19, 1):
        data, out = torch.randn(rows, 21), Guarded(rows, 21)
        run_graph(data, out.tensor)
        assert_close(out.checked(), data.double().exp())


@pytest.mark.filterwarnings("error")
def test_a_state_over_the_pages_of_each_request(mode):
    pages, table = torch.randn(6, 4, 5), torch.tensor([[5, 0, 2], [1, 1, 1], [3, 4, 0]]).int()
    lengths, out = torch.tensor([10, 0, 4]).int(), torch.zeros(3, 5)
    tensors = [pypto.from_torch(each) for each in (pages, table, lengths, out)]
    with pypto.function("sums", tensors[:3], tensors[3:]):
        cache, blocks, sizes, sums = tensors
        for request in pypto.loop(3):
            length, total = sizes[request], pypto.tensor()
            if pypto.cond(length == 0):
                sums[request] = -1
            elif pypto.cond(length > 100):
                sums[request] = -2
            else:
                for step in pypto.loop(pypto.ceildiv(length, 4)):
                    rows = (length - step * 4).min(4)
                    page = pypto.view(cache, [1, 4, 5], [blocks[request, step], 0, 0], valid_shape=[1, rows, 5])
                    part = pypto.reshape(page, [4, 5], valid_shape=[rows, 5]).sum(0)
                    if pypto.cond(pypto.is_loop_begin(step)):
                        total[:] = part
                    else:
                        total[:] = total + part
                    if pypto.cond(pypto.is_loop_end(step)):
                        sums[request] = total
    assert not out.any()
    run_graph(pages, table, lengths, out)
    assert_close(out, torch.stack([pages[[5, 0, 2]].flatten(0, 1)[:10].sum(0), -torch.ones(5), pages[3].sum(0)]))


def test_data_cannot_be_tested_after_a_store(interpreted):
    counts = pypto.tensor([4], DT_INT32)
    with raises_at(NotImplementedError, "if pypto.cond", match="known only when"), pypto.function("late", counts):
        for i in pypto.loop(4):
            counts[i] = counts[i] + 1
            if pypto.cond(counts[i] > 2):
                counts[i] = 0


def test_a_tensor_that_is_both_input_and_output(interpreted):
    x, spare = pypto.tensor([3], DT_FP32), pypto.Tensor()
    with pypto.function("double", [x], [x]):
        spare.move(x * 2)
        x.move(spare)
    data = torch.ones(3)
    run_graph(data, data)
    run_graph(data)
    assert_same(data, torch.full([3], 4.0))
    assert spare.is_empty() and x.shape == [3]
    with raises_at(ValueError, "_device_run_once", match="one tensor at 0 and at 1"):
        run_graph(data, torch.ones(3))


def test_options_and_probes_of_the_block(interpreted, capsys):
    x = pypto.tensor([2], pypto.DT_UINT32)
    with pypto.function("shown", x):
        pypto.set_host_options(compile_timeout=1)
        pypto.debug.show(x)
    pypto.runtime._device_run_once_data_from_host(pypto.from_torch(torch.tensor([-1, 2]).int(), dtype=pypto.DT_UINT32))
    assert "4294967295" in capsys.readouterr().out
    assert pypto.get_host_options()["compile_timeout"] == 600


def test_what_a_graph_refuses(interpreted):
    x, y = pypto.tensor([3], DT_FP32, "x"), pypto.tensor([3], DT_FP32, "y")
    with pypto.function("copy", x, y):
        y[:] = x
    for tensors, kind, message in [
        ([torch.ones(3)], TypeError, "takes 2 tensors, but got 1"),
        ([torch.ones(3), torch.ones(4)], ValueError, r"'y' of 'copy' must have the shape \[3\]"),
        ([torch.ones(3).half(), torch.ones(3)], TypeError, "must have the dtype float32"),
    ]:
        with raises_at(kind, "_device_run_once", match=message):
            run_graph(*tensors)
    with pytest.raises(ValueError, match="do not broadcast"), pypto.function("wrong", x):
        x + pypto.zeros(4)
    with raises_at(ValueError, "_device_run_once", match="no graph to run"):
        run_graph(torch.ones(3))
