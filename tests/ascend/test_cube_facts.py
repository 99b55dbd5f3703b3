"""What the real cube unit demands: the emitted code meets it, and the simulator catches a breach."""

import pytest
import torch
from ascend_kernels import gemm
from breaches import assert_refused

import pypto
from helpers import assert_close


def multiplied(chip, a, b, kernel=gemm):
    """The compiled kernel and its arguments, once it has given the right product."""
    c = torch.empty(a.shape[0], b.shape[1])
    compiled = kernel.compile(a, b, c, target=chip)
    compiled.simulate(a, b, c)
    assert_close(c, a.double() @ b.double(), 1e-4)
    return compiled, (a, b, c)


@pytest.mark.parametrize(("alias", "memory"), [("Left", "L0A"), ("Right", "L0B"), ("Acc", "L0C")])
def test_a_partly_filled_l0_tile_is_compact(chip, alias, memory):
    pypto.set_cube_tile_shapes([64, 64], [64, 64], [64, 64])
    compiled, arguments = multiplied(chip, torch.randn(70, 83).half(), torch.randn(83, 85).half())
    plain = rf"Tile{alias}<\1, DYNAMIC, DYNAMIC>"
    assert_refused(compiled, arguments, rf"\b{alias}<(.*?)>", plain, f"{memory}.*must be compact")


def test_a_transposed_fp32_left_operand_is_k_aligned(chip):
    compiled, arguments = multiplied(chip, torch.randn(5, 40).T, torch.randn(5, 24))
    assert_refused(compiled, arguments, r"\w+\.SetKAligned\(true\);", "", r"needs SetKAligned\(true\)")


Matrix = pypto.Tensor([pypto.DYNAMIC, pypto.DYNAMIC])


@pypto.frontend.jit
def dynamic_gemm(a: Matrix, b: Matrix, c: Matrix):
    c[:] = pypto.matmul(a, b, pypto.DT_FP32)


def spaced(rows, columns, pitch):
    return torch.empty(rows, pitch, dtype=torch.half)[:, :columns].normal_()


@pytest.mark.parametrize("pitch", [65_535, 65_536])
def test_l1_takes_no_pitch_beyond_16_bits(pitch):
    a, b = spaced(35, 41, pitch), spaced(19, 41, pitch).T
    compiled, arguments = multiplied("ascend910b", a, b, dynamic_gemm)
    if pitch > 65_535:
        assert_refused(compiled, arguments, r"<= 65535\)", "<= 65536)", "cuts a pitch or a length of 65536")


def test_a_weight_as_wide_as_a_vocabulary(chip):
    multiplied(chip, torch.randn(2, 19).half(), torch.randn(19, 70_001).half())


def test_a_store_from_l0c_takes_at_most_4095_columns():
    pypto.set_cube_tile_shapes([16, 16], [16, 16], [4096, 4096])
    compiled, arguments = multiplied("ascend950", torch.randn(16, 16).half(), torch.randn(16, 4096).half())
    wide = r"Acc<float, 16, 4096> wide(16, 2048); TASSIGN(wide, 0); TSTORE(\1, wide);"
    assert_refused(compiled, arguments, r"TSTORE\((\w+), \w+\);", wide, "4095 columns")
