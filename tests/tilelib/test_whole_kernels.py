"""Generated kernels on other processors and vector widths than the host's own, against PyTorch."""

import ctypes
import re
import shutil
import struct
import warnings
from pathlib import Path

import pytest
import torch
from processors import ROOT, Processor

import pypto
from helpers import Guarded, assert_close, assert_same
from pypto import DT_BF16, DT_FP16, DT_FP32, DT_INT32, DYNAMIC, Tensor
from quantized_matrices import packed_matrix, rounded_by_groups
from tilewright import KernelWarning, _core
from unpacking_checks import check_nibbles, check_rearranging

MAX_RANK = 8
EMULATED_UNITS = {
    "vector": ("VectorUnit<emulated::ByteDot<u8>>", "VectorUnit<emulated::Bf16Dot>"),
    "tile": ("TileUnit<emulated::Amx,i8>", "TileUnit<emulated::Amx,bf16>"),
}


def pack(tensors):
    """The input of run_kernel.cpp, and where each tensor's storage lies in it."""
    layout = struct.Struct(f"{1 + 2 * MAX_RANK}q")
    memory, places = bytearray(struct.pack("q", len(tensors)) + bytes(layout.size * len(tensors))), []
    for index, tensor in enumerate(tensors):
        memory += bytes(-len(memory) % 64)
        storage, unused = tensor.untyped_storage(), [0] * (MAX_RANK - tensor.dim())
        first = len(memory) + tensor.storage_offset() * tensor.element_size()
        layout.pack_into(memory, 8 + index * layout.size, first, *tensor.shape, *unused, *tensor.stride(), *unused)
        places.append(len(memory))
        memory += ctypes.string_at(storage.data_ptr(), storage.nbytes())
    return bytes(memory), places


def on_another_processor(isa, monkeypatch, folder):
    """Links the kernel's source into a program of its own, and runs that on copies of the tensors."""
    processor, programs = Processor(isa), {}
    monkeypatch.setenv("TILEWRIGHT_CXX", "/none")  # The host's code is not wanted.
    if isa.startswith("neon"):
        monkeypatch.setenv("TILEWRIGHT_ISA", _core.supported_isas()[0])  # The passes then count on four lanes.

    def launch(kernel, *tensors):
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", KernelWarning)
            source = kernel.compile(*tensors).source
        if source not in programs:
            unit = folder / f"kernel{len(programs)}.cpp"
            unit.write_text(re.sub(r'"cpu/(matmul|packed_matmul|sort)\.h"', r'"cpu/\1_engine.h"', source))
            programs[source] = processor.build(unit.with_suffix(""), [unit, Path(__file__).with_name("run_kernel.cpp")])
        given, places = pack(tensors)
        memory = processor.run(programs[source], given=given)
        assert len(memory) == len(given)
        for tensor, place in zip(tensors, places):
            ctypes.memmove(tensor.untyped_storage().data_ptr(), memory[place:], tensor.untyped_storage().nbytes())

    return launch


def with_64_byte_vectors(units, monkeypatch, folder):
    flags = "-DTL_VECTOR_BYTES=64 -O1"
    if units:
        header = shutil.copy(ROOT / "tests/cpp/tilelib/emulated_instructions.h", folder)
        flags += " -include {} -DTL_INT8_UNIT={} -DTL_BF16_UNIT={}".format(header, *EMULATED_UNITS[units])
    monkeypatch.setenv("TILEWRIGHT_CXXFLAGS", flags)
    return lambda kernel, *tensors: kernel(*tensors)


def rows_of_everything(x: Tensor([DYNAMIC, DYNAMIC], DT_FP32), softmax, halves, bytes_, sums, largest, places):
    weights = pypto.exp(x - pypto.amax(x, -1, keepdim=True))
    softmax[:] = weights / pypto.sum(weights, -1, keepdim=True)
    halves[:] = pypto.cast(pypto.cast(x, DT_FP16), DT_BF16)
    bytes_[:] = pypto.cast(x * 8, bytes_.dtype)
    sums[:] = pypto.sum(pypto.cast(x, DT_INT32), 0)
    largest[:], places[:] = pypto.topk(x, 5)


def check_rows(launch):
    x = torch.randn(37, 211) * 2
    shapes = [x.shape, x.shape, x.shape, [211], [37, 5], [37, 5]]
    dtypes = [torch.float32, torch.bfloat16, torch.int8, torch.int64, torch.float32, torch.int32]
    outputs = [Guarded(*shape, dtype=dtype) for shape, dtype in zip(shapes, dtypes)]
    launch(pypto.frontend.jit(rows_of_everything), x, *(output.tensor for output in outputs))
    softmax, halves, bytes_, sums, largest, places = (output.checked() for output in outputs)
    assert_close(softmax, x.double().softmax(-1))
    assert_same(halves, x.half().bfloat16())
    assert_same(bytes_, (x * 8).to(torch.int8))
    assert_same(sums, x.int().sum(0))
    assert_same(largest, x.topk(5).values)
    assert_same(places, x.topk(5).indices.int())


def both_matmuls(a: Tensor([DYNAMIC, DYNAMIC]), b: Tensor([DYNAMIC, DYNAMIC]), c: Tensor([DYNAMIC, DYNAMIC]), gram):
    c[:] = pypto.matmul(a, b, c.dtype)
    gram[:] = pypto.matmul(a, a, gram.dtype, b_trans=True)


def matmuls(launch, kernel, a, b, dtype):
    c, gram = Guarded(len(a), b.shape[1], dtype=dtype), Guarded(len(a), len(a), dtype=dtype)
    launch(kernel, a, b, c.tensor, gram.tensor)
    return [(c.checked(), a.double() @ b.double()), (gram.checked(), a.double() @ a.double().T)]


def check_int8(launch):
    kernel = pypto.frontend.jit(both_matmuls)
    a, b = (torch.randint(-128, 128, shape, dtype=torch.int8) for shape in ([35, 1101], [1101, 83]))
    a[3], b[:, 5] = -128, -128
    for actual, expected in matmuls(launch, kernel, a, b, torch.int32):
        assert_same(actual, expected.int())


def check_bf16(launch):
    kernel = pypto.frontend.jit(both_matmuls)
    a, b = torch.randn(35, 531).bfloat16() / 4, torch.randn(531, 83).bfloat16() / 4
    for actual, expected in matmuls(launch, kernel, a, b, torch.float32):
        assert_close(actual, expected)
    # Subnormal operands, and then subnormal sums, which the bf16 instructions would flush. All of these are exact.
    a, b = torch.randint(-8, 8, a.shape).double(), torch.randint(-8, 8, b.shape).double()
    for left, right in [(2.0**-133, 2.0**30), (2.0**-70, 2.0**-70)]:
        actual, expected = matmuls(launch, kernel, (a * left).bfloat16(), (b * right).bfloat16(), torch.float32)[0]
        assert_same(actual, expected.float())


def attention(q: Tensor([DYNAMIC, ...]), k: Tensor([DYNAMIC, ...]), v: Tensor([DYNAMIC, ...]), y):
    for row in pypto.loop(0, q.shape[0], 32):
        scores = pypto.matmul(pypto.view(q, [32, q.shape[1]], [row, 0]), k, DT_FP32, b_trans=True) / 8
        y[row:, :] = pypto.matmul(pypto.softmax(scores, -1), pypto.cast(v, DT_FP32), DT_FP32)


def check_attention(launch):
    q, k, v = (torch.randn(rows, 64).bfloat16() for rows in (77, 50, 50))
    y = Guarded(77, 64)
    launch(pypto.frontend.jit(attention), q, k, v, y.tensor)
    assert_close(y.checked(), (q.double() @ k.double().T / 8).softmax(-1) @ v.double())


def check_packed(launch):
    for kind in ("a table", "8 bits in groups of 16"):
        (words, layout), values = packed_matrix(kind, 40, 128)

        def multiply(x: Tensor([DYNAMIC, ...]), words, y: Tensor([DYNAMIC, ...])):
            y[:] = pypto.matmul(pypto.quantize_groups(x), pypto.Packed(words, layout), b_trans=True)

        kernel, x, many, few = pypto.jit(multiply), torch.randn(53, 128) / 1024, Guarded(53, 40), Guarded(6, 40)
        launch(kernel, x, words, many.tensor)
        launch(kernel, x[:6], words, few.tensor)
        assert_close(many.checked(), rounded_by_groups(x) @ values.T)
        assert_same(few.checked(), many.checked()[:6])


CHECKS = {
    "rows": check_rows,
    "int8": check_int8,
    "bf16": check_bf16,
    "attention": check_attention,
    "packed": check_packed,
    "rearranging": check_rearranging,
    "nibbles": check_nibbles,
}


def cases(targets, quick):
    return [
        pytest.param(target, check, marks=() if (target, check) in quick else pytest.mark.slow)
        for target in targets
        for check in CHECKS
    ]


OTHERS = ["neon", "neon-dot", "avx2-vnni", "avx512", "avx512-bf16", "amx"]


@pytest.mark.parametrize(
    ("isa", "check"), cases(OTHERS, quick={("neon", "rows"), ("neon-dot", "int8"), ("neon-dot", "packed")})
)
def test_on_another_processor(isa, check, compiled, monkeypatch, tmp_path):
    CHECKS[check](on_another_processor(isa, monkeypatch, tmp_path))


@pytest.mark.parametrize(
    ("units", "check"), cases([None, *EMULATED_UNITS], quick={(None, "rows"), ("tile", "bf16"), ("tile", "packed")})
)
def test_with_64_byte_vectors(units, check, compiled, monkeypatch, tmp_path, capfd):
    CHECKS[check](with_64_byte_vectors(units, monkeypatch, tmp_path))
    assert not capfd.readouterr().err


@pytest.mark.parametrize("check", ["int8", "bf16"])
@pytest.mark.parametrize("isa", [isa for isa in _core.supported_isas() if isa not in ("baseline", "avx2")])
def test_each_extension_of_this_processor(isa, check, compiled, monkeypatch, capfd):
    monkeypatch.setenv("TILEWRIGHT_ISA", isa)
    CHECKS[check](lambda kernel, *tensors: kernel(*tensors))
    assert not capfd.readouterr().err
