"""Quantized and packed matrices."""

import dataclasses
import gc
import pickle

import numpy
import pytest
import torch

import pypto
import tilewright
from helpers import assert_close, assert_same, interpreting, raises_at
from pypto import DT_FP16, DYNAMIC, Packed, Quantized, Tensor
from pypto._kernel import huge_pages
from quantized_matrices import KINDS, random_matrix, rounded_by_groups


@pypto.jit
def dequantize(matrix):
    return matrix.dequantize()


@pypto.jit
def linear(x: Tensor([DYNAMIC, ...]), weight):
    return pypto.matmul(pypto.quantize_groups(x), weight, b_trans=True)


@pypto.jit
def float_linear(x: Tensor([DYNAMIC, ...]), weight):
    return pypto.matmul(x, weight, b_trans=True)


@pypto.jit
def embed(ids: Tensor([DYNAMIC]), weight):
    return weight.take(ids)


@pytest.mark.parametrize("kind", KINDS)
def test_packing_keeps_every_value(kind, interpreted):
    matrix, values = random_matrix(kind, 19, 300)
    packed = pypto.repack(matrix)
    assert packed.shape == (19, 300)
    assert_close(dequantize(matrix), values.float())
    assert_same(dequantize(packed), dequantize(matrix))
    assert_same(embed(torch.tensor([18, 0, 5]), packed), dequantize(matrix)[[18, 0, 5]])


def four_bit_blocks(data):
    """16 bytes of codes, the high nibbles after the low ones, and then an FP16 scale."""
    blocks = pypto.reshape(data, [data.shape[0], data.shape[1] // 18, 18])
    codes = pypto.concat([blocks[..., :16] & 15, blocks[..., :16] >> 4], -1)
    scale = pypto.view(blocks[..., 16:], DT_FP16)[..., 0]
    return Quantized(pypto.reshape(codes, [data.shape[0], 32 * blocks.shape[1]]), scale, zero_point=8, bits=4)


def test_a_format_of_the_users_own(compiled, monkeypatch):
    monkeypatch.setattr("pypto._kernel.repacking._CHUNK_BYTES", 1)
    codes, scale = numpy.random.randint(0, 16, (150, 3, 32), numpy.uint8), numpy.random.randn(150, 3, 1).astype("f2")
    data = numpy.concatenate([codes[..., :16] | codes[..., 16:] << 4, scale.view("u1")], -1).reshape(150, 54)
    packed = pypto.repack(four_bit_blocks, data)
    assert packed.words.nbytes == 160 * 54
    values = ((codes.astype("f4") - 8) * scale).reshape(150, 96)
    assert numpy.array_equal(dequantize(pickle.loads(pickle.dumps(packed))), values)
    assert numpy.array_equal(embed(numpy.array([149, 17]), packed), values[[149, 17]])
    x = torch.randn(5, 96)
    expected = rounded_by_groups(x) @ torch.from_numpy(values).double().T
    assert_close(torch.from_numpy(linear(x.numpy(), packed)), expected.float())
    assert_close(torch.from_numpy(linear(x[0].numpy(), packed)), expected[0].float())


def test_large_weights_outlive_their_neighbours_in_memory(compiled):
    matrix, values = random_matrix("4 bits", 400, 640)
    weights = [pypto.repack(matrix) for _ in range(3)]
    assert weights[0].words.untyped_storage().nbytes() == weights[0].words.nbytes
    view, layout = weights[1].words[1:], weights[1].layout
    del weights
    gc.collect()
    assert_close(dequantize(Packed(view, layout)), values[16:])


def test_a_scale_for_each_row(compiled):
    matrix, values = random_matrix("8 bits, signed", 52, 80)
    assert_close(dequantize(pypto.repack(matrix._replace(group_size=None))), values)


def test_a_stack(mode):
    @pypto.jit
    def chosen(x, stack, experts):
        out = pypto.tensor([2, x.shape[1], stack.shape[1]], pypto.DT_FP32)
        for index in pypto.loop(2):
            out[index] = pypto.matmul(pypto.quantize_groups(x[index]), stack.select(experts[index]), b_trans=True)
        return out

    matrix, values = random_matrix("4 bits", 3, 21, 64)
    x, experts, packed = torch.randn(2, 3, 64), torch.tensor([2, 0]), pypto.repack(matrix)
    assert_close(chosen(x, packed, experts), (rounded_by_groups(x) @ values[experts].mT).float())
    assert_close(linear(x[:1], packed), (rounded_by_groups(x[:1]) @ values.mT).float())


def test_operands_that_are_not_packed(mode):
    matrix, values = random_matrix("4 bits in two levels", 7, 512)
    x = torch.randn(3, 512)
    assert_close(linear(x, matrix), (rounded_by_groups(x) @ values.T).float())
    assert_close(float_linear(x, matrix), (x.double() @ values.T).float())


@pytest.mark.parametrize("group", [7, 32, 128])
def test_quantize_groups(group, mode):
    @pypto.jit
    def restore(x: Tensor([DYNAMIC, DYNAMIC])):
        return pypto.quantize_groups(x, group).dequantize()

    x = torch.randn(4, 200).bfloat16()
    x[1], x[2, 0], x[3, -1] = 0, torch.inf, torch.nan
    assert_close(restore(x), rounded_by_groups(x, group).float())
    assert restore(x)[2:].isnan().sum() == group + 200 % group


@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        ({"bits": 3}, tilewright.CheckError, "a code does not fit in 3 bits"),
        ({"bits": 9}, ValueError, "bits must be from 1 to 8"),
        ({"zero_point": 0.5}, ValueError, "give offset="),
        ({"table": (1, 2, 3)}, ValueError, "2, 4, 8 or 16"),
        ({"codes": torch.zeros(5, 64, dtype=torch.int32)}, TypeError, "cast them first"),
        ({"scale": torch.ones(4, 2)}, tilewright.ShapeError, "the same rows"),
        ({"scale": torch.ones(5, 3), "group_size": None}, tilewright.ShapeError, "3 equal groups"),
        ({"scale": torch.ones(5, 8), "group_size": None}, tilewright.UnsupportedError, "a multiple of 16"),
        ({"scale": torch.ones(5, 2).double()}, TypeError, "cannot be packed as DT_DOUBLE"),
    ],
)
def test_a_bad_matrix_is_refused(change, error, message, interpreted):
    matrix = random_matrix("4 bits", 5, 64)[0]._replace(**change)
    with pytest.raises(error, match=message):
        pypto.repack(matrix)


def test_bad_uses_of_a_packed_matrix(mode):
    with interpreting():
        packed = pypto.repack(random_matrix("4 bits", 5, 64)[0])
    with raises_at(IndexError, "weight.take(ids)", "there is no row 5 among 5 rows"):
        embed(torch.tensor([5]), packed)
    with raises_at(tilewright.ShapeError, "pypto.matmul(pypto.quantize_groups(x), weight", "inner sizes differ"):
        linear(torch.ones(1, 96), packed)
    with pytest.raises(tilewright.ShapeError, match="the words of a Packed matrix"):
        linear(torch.ones(1, 64), Packed(packed.words[..., :-1], packed.layout))
    with pytest.raises(tilewright.UnsupportedError, match="by a later Tilewright"):
        linear(torch.ones(1, 64), Packed(packed.words, dataclasses.replace(packed.layout, version=2)))


def test_a_reserve_is_filled_before_weights_are_written_to_it():
    huge_pages.reserve(64 << 20)
    words = huge_pages.empty_words((15 << 20,))
    words[-1] = 7
    huge_pages._arena.filler.join()
    assert words[-1] == 7 and not words[:-1].any()
