"""What `compile` makes for a chip: its source, its tiles and its refusals."""

import re

import pytest
import torch
from ascend_kernels import Rows, gemm, lookup, softmax
from breaches import notes_of

import pypto
import tilewright
from helpers import assert_close, interpreting, raises_at


def test_a_softmax_stays_in_ub_and_is_double_buffered(chip):
    compiled = softmax.compile(torch.empty(4096, 256), target=chip)
    assert (compiled.target, list(compiled.graphs)) == (chip, ["recorded", "tensor", "tile", "block", "execute"])
    instructions = re.findall(r"^ +(T[A-Z]+)[(<]", compiled.source, re.MULTILINE)
    assert instructions == "TLOAD TROWMAX TROWEXPANDSUB TEXP TROWSUM TROWEXPANDDIV TSTORE".split()
    assert "in_slot" in compiled.source and "out_slot" in compiled.source


@pytest.mark.parametrize("rows", [0, 1, 17, 1000])
def test_one_source_takes_any_dynamic_size(rows):
    x = torch.randn(rows, 101)
    assert_close(softmax.compile(torch.empty(64, 101), target="ascend910b").simulate(x), x.double().softmax(-1))


def test_a_row_that_is_longer_than_ub_is_split():
    x = torch.randn(3, 70_001)
    assert_close(softmax.compile(x, target="ascend910b").simulate(x), x.double().softmax(-1))


def test_other_arguments_are_refused():
    compiled = softmax.compile(torch.empty(64, 32), target="ascend910b")
    for x in (torch.ones(64, 33), torch.ones(64, 32).half(), torch.ones(32, 64).T):
        with raises_at(ValueError, "compiled.simulate", match="compiled for other"):
            compiled.simulate(x)


def scaled(rows, columns, force=False):
    @pypto.frontend.jit
    def kernel(x):
        pypto.set_vec_tile_shapes(rows, columns, force=force)
        return pypto.exp(x) * 2.0

    return kernel


def test_vector_tile_shapes_are_followed():
    x = torch.randn(50, 300)
    compiled = scaled(12, 96).compile(x, target="ascend910b")
    assert set(re.findall(r"Vec<float, (\d+), (\d+)>", compiled.source)) == {("12", "96")}
    assert_close(compiled.simulate(x), x.double().exp() * 2)


def test_tile_shapes_set_outside_the_kernel_are_followed():
    for rows in (2, 4):
        pypto.set_vec_tile_shapes(rows, 64)
        assert f"Vec<float, {rows}, 64>" in softmax.compile(torch.empty(100, 64), target="ascend950").source


def test_a_vector_tile_that_does_not_fit_is_split_or_if_forced_refused():
    x = torch.randn(300, 600)
    compiled = scaled(256, 512).compile(x, target="ascend910b")
    assert re.search(r"tiles of 256 x 512 for 'result'.* bytes of UB.* Tiles of \d+ x \d+ are used", notes_of(compiled))
    assert_close(compiled.simulate(x), x.double().exp() * 2)
    with raises_at(MemoryError, "pypto.exp(x)", match=r"'result', the kernel needs \d+ bytes.*188416") as caught:
        scaled(256, 512, force=True).compile(x, target="ascend910b")
    rows, columns = map(int, re.search(r"Tiles of (\d+) x (\d+) fit", str(caught.value)).groups())
    scaled(rows, columns, force=True).compile(x, target="ascend910b")


@pytest.mark.parametrize("transposes", [(False, False), (True, False), (False, True), (True, True)])
def test_cube_tile_shapes_are_followed(transposes):
    a, b = (
        (torch.randn(columns, rows).T if transposed else torch.randn(rows, columns)).bfloat16()
        for (rows, columns), transposed in zip([(150, 201), (201, 130)], transposes)
    )
    c = torch.empty(150, 130)
    pypto.set_cube_tile_shapes([32, 64], [48, 96], [16, 48])
    compiled = gemm.compile(a, b, c, target="ascend910b")
    for tile in ("Left<bfloat16_t, 32, 48>", "Right<bfloat16_t, 48, 16>", "<bfloat16_t, 64, 96>", "Acc<float, 32, 16>"):
        assert tile in compiled.source
    assert "Vec<" not in compiled.source
    compiled.simulate(a, b, c)
    assert_close(c, a.double() @ b.double(), 1e-4)


def test_a_cube_tile_that_does_not_fit_is_split_or_if_forced_refused():
    def matmul_kernel(force):
        @pypto.frontend.jit
        def kernel(a, b, c):
            pypto.set_cube_tile_shapes([256, 256], [64, 64], [256, 256], force=force)
            c[:] = a @ b

        return kernel

    a, b, c = torch.randn(3, 260, 260)
    assert "Acc<float, 256, 256>" in matmul_kernel(True).compile(a, b, c, target="ascend950").source
    compiled = matmul_kernel(False).compile(a, b, c, target="ascend910b")
    assert "'c' would take 262144 bytes of L0C" in notes_of(compiled)
    compiled.simulate(a, b, c)
    assert_close(c, a.double() @ b.double(), 1e-4)
    with raises_at(ValueError, "a @ b", match=r"262144 bytes of L0C.*\[128, 128\]"):
        matmul_kernel(True).compile(a, b, c, target="ascend910b")


def test_types_that_a_chip_lacks_are_expanded(chip):
    a, b = (torch.randn(40, 40).to(torch.float8_e4m3fn) for _ in range(2))
    c = torch.empty(40, 40)
    compiled = gemm.compile(a, b, c, target=chip)
    assert ("Left<float8_e4m3_t" if chip == "ascend950" else "Left<half") in compiled.source
    compiled.simulate(a, b, c)
    assert_close(c, a.double() @ b.double())


def test_rows_are_gathered_by_transfers():
    table, ids = torch.randn(30, 200).bfloat16(), torch.randint(30, (77,), dtype=torch.int32)
    compiled = lookup.compile(table, ids, target="ascend910b")
    assert "loads these elements one at a time" not in notes_of(compiled)
    assert_close(compiled.simulate(table, ids), table[ids].double() + 1)


@pypto.frontend.jit
def cube_root(x: Rows):
    return pypto.cbrt(x)


def test_what_runs_on_the_scalar_unit_is_noted():
    assert "the scalar unit computes 'cbrt'" in notes_of(cube_root.compile(torch.ones(9), target="ascend910b"))


def test_what_a_chip_cannot_do_is_refused_at_its_line(chip):
    @pypto.frontend.jit
    def sine(x: Rows):
        return pypto.sin(x)

    with raises_at(NotImplementedError, "pypto.sin(x)", match=f"{chip} has no FP64.*'sin'"):
        sine.compile(torch.ones(9).double(), target=chip)


def test_a_temporary_whose_size_comes_from_data_is_checked():
    @pypto.frontend.jit
    def total(counts):
        return pypto.sum(pypto.cumsum(pypto.full([counts[0]], 1.0, pypto.DT_FP32), 0), 0, True)

    compiled = total.compile(torch.tensor([4], dtype=torch.int32), target="ascend910b")
    assert compiled.simulate(torch.tensor([4], dtype=torch.int32)).tolist() == [10]
    with pytest.raises(tilewright.KernelMemoryError, match="400000000 bytes whose size comes from data"):
        compiled.simulate(torch.tensor([10**8], dtype=torch.int32))


def test_the_users_text_stays_text():
    def kernel(x):
        pypto.check(x.shape[0] > 1, 'too few */ "rows" \\')
        return x + 1.0  # $0 @1 ??/ 你好 \

    kernel.__name__ = '1 "odd"; */ name'
    kernel.__annotations__ = {"x": Rows}
    compiled = pypto.frontend.jit(kernel).compile(torch.ones(3), target="ascend910b")
    assert compiled.simulate(torch.ones(3)).tolist() == [2, 2, 2]


def test_compiling_needs_no_compiler_and_simulating_says_that_it_does(monkeypatch):
    monkeypatch.setenv("TILEWRIGHT_CXX", "/nowhere")
    with interpreting():
        compiled = softmax.compile(torch.ones(3, 19), target="ascend910b4")
    with pytest.raises(tilewright.ToolchainError, match=r"needs a C\+\+ compiler"):
        compiled.simulate(torch.ones(3, 19))
