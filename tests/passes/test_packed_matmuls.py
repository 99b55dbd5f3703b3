"""Matmuls by packed matrices: the CPU's engine, and the decomposition that devices run."""

import pytest
import torch

import pypto
from emulator import emulating_gpu
from helpers import assert_close, assert_same, interpreting, simulating
from pypto import DT_BF16, DT_FP32, DYNAMIC, Packed, Quantized, Tensor
from quantized_matrices import KINDS, packed_matrix, rounded_by_groups
from tilewright import _core

Words = Tensor([DYNAMIC, DYNAMIC, ...])


@pypto.jit
def both(x: Tensor([DYNAMIC, DYNAMIC]), words: Words, layout):
    weight = Packed(words, layout)
    return pypto.matmul(pypto.quantize_groups(x), weight, b_trans=True), pypto.matmul(x, weight, b_trans=True)


def assert_products(actual, x, values):
    size = max(values.abs().max().item(), 1) * values.shape[1] ** 0.5
    assert_close(actual[0] / size, rounded_by_groups(x) @ values.T / size)
    assert_close(actual[1] / size, x.double() @ values.T / size)


QUICK = {(None, "4 bits in two levels"), (None, "6 bits in groups of 16"), ("avx2", "a table"), ("baseline", "5 bits")}
ISAS = [None, *(isa for isa in ("baseline", "avx2", "avx512") if isa in _core.supported_isas())]


@pytest.mark.parametrize(
    ("isa", "kind"),
    [pytest.param(isa, kind, marks=() if (isa, kind) in QUICK else pytest.mark.slow) for isa in ISAS for kind in KINDS],
)
def test_any_number_of_rows(isa, kind, compiled, monkeypatch):
    if isa:
        monkeypatch.setenv("TILEWRIGHT_ISA", isa)
    weight, values = packed_matrix(kind, 37, 300)
    x = torch.randn(263, 300)
    x[0], x[1] = 1, -1
    whole = both(x, *weight)
    assert_products(whole, x, values)
    for rows in (0, 1, 2, 7, 17):
        for part, of_whole in zip(both(x[:rows], *weight), whole):
            assert_same(part, of_whole[:rows])


def test_codes_of_minus_128_and_any_strides(compiled):
    @pypto.jit
    def multiply(codes, scale, weight):
        return pypto.matmul(Quantized(codes, scale), weight, b_trans=True)

    weight, values = packed_matrix("8 bits, signed", 32, 128)
    codes, scale = torch.randint(-128, 128, (128, 3), dtype=torch.int8).T, torch.rand(3, 4)[:, ::2] / 1024
    codes[0] = -128
    apart = weight.words.repeat_interleave(2, -1)[..., ::2]
    expected = (codes * scale.double().repeat_interleave(64, 1)) @ values.T
    assert_close(multiply(codes, scale, Packed(apart, weight.layout)), expected)


def test_the_weight_is_read_in_place(compiled):
    @pypto.jit
    def expert(x: Tensor([DYNAMIC, ...]), stack, chosen: pypto.SymbolicScalar):
        return pypto.matmul(pypto.quantize_groups(x), stack.select(chosen), DT_BF16, b_trans=True)

    stack, values = packed_matrix("4 bits in two levels", 2, 32, 256)
    x = torch.randn(2, 3, 256).bfloat16()
    graph = expert.compile(x, stack, 1).graphs["execute"]
    assert graph.count("packed_matmul_into") == 1 and "i32[" not in graph.split("result")[-1]
    assert_close(expert(x, stack, 1), rounded_by_groups(x) @ values[1].T)


def test_tiles_of_rows_with_valid_shapes(mode):
    @pypto.jit
    def tiled(x: Tensor([DYNAMIC, ...]), weight, y: Tensor([DYNAMIC, ...])):
        for row in pypto.loop(0, x.shape[0], 4):
            tile = pypto.quantize_groups(pypto.view(x, [4, x.shape[1]], [row, 0]))
            y[row:] = pypto.matmul(tile, weight, DT_FP32, b_trans=True) + 1

    weight, values = packed_matrix("4 bits in two levels", 5, 256)
    x, y = torch.randn(6, 256) / 1024, torch.zeros(6, 5)
    tiled(x, weight, y)
    assert_close(y, rounded_by_groups(x) @ values.T + 1)


@pytest.mark.parametrize("kind", ["a table", "2 bits in groups of 16", "5 bits"])
def test_every_graph_means_the_same_and_can_be_parsed(kind):
    weight, values = packed_matrix(kind, 17, 40)
    x = torch.randn(2, 40)
    graphs = []
    both._launch_with(lambda call: graphs.extend(call.lower()), True, x, *weight)
    for graph in [graphs[0], *graphs[3::8], graphs[-1]]:
        parsed = _core.Graph(graph.after, _core.parse_program(graph.text))
        assert_products(both._launch_with(lambda call: call.interpret(parsed), True, x, *weight), x, values)


@pytest.mark.parametrize(
    ("device", "kind"),
    [
        pytest.param(device, kind, marks=() if kind == "4 bits in two levels" else pytest.mark.slow)
        for device in ("cuda", "ascend910b", "ascend950")
        for kind in KINDS
    ],
)
def test_devices_agree(device, kind, tmp_path):
    weight, values = packed_matrix(kind, 21, 200)
    x = torch.randn(3, 200)
    with interpreting(False), emulating_gpu(raises_at_once=True) if device == "cuda" else simulating(device, tmp_path):
        assert_products(both(x, *weight), x, values)
