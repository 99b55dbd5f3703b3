"""`save`, then `tilewright.load`."""

import math

import numpy as np
import pytest
import torch
from export_kernels import Matrix, axpy, lookup, softmax

import pypto
import tilewright
from helpers import Guarded, assert_close, assert_same, raises_at
from tilewright import _core


@pytest.fixture(scope="module")
def loaded_axpy(tmp_path_factory):
    x = torch.ones(3, 5)
    return tilewright.load(axpy.compile(x, x.clone(), x.clone()).save(tmp_path_factory.mktemp("axpy")))


@pytest.fixture(scope="module")
def loaded_lookup(tmp_path_factory):
    compiled = lookup.compile(torch.ones(4, 4), torch.zeros(3, dtype=torch.int32), 2, negated=True)
    return tilewright.load(compiled.save(tmp_path_factory.mktemp("lookup")))


def test_three_files_run_at_any_dynamic_size_with_no_compiler(tmp_path, monkeypatch):
    folder = softmax.compile(torch.empty(4, 77)).save(tmp_path / "空 格")
    assert sorted(path.name for path in folder.iterdir()) == ["libsoftmax.so", "softmax.h", "softmax.json"]
    inputs = [torch.randn(rows, 77) for rows in (0, 1, 13, 3000)]
    expected = [softmax(x) for x in inputs]
    monkeypatch.setenv("TILEWRIGHT_CXX", "/no/such/compiler")
    loaded = tilewright.load(folder)
    for x, wanted in zip(inputs, expected):
        assert_same(loaded(x), wanted)
        assert_close(wanted, x.double().softmax(-1))
    assert isinstance(loaded(inputs[2].numpy()), np.ndarray)
    with raises_at(ValueError, "loaded(", match=r"compiled for \(\[\?, 77\]\), but got \(x: \[2, 78\]\)"):
        loaded(torch.ones(2, 78))
    with raises_at(TypeError, "loaded(", match=r"compiled for \(FLOAT32\), but got \(x: FLOAT16\)"):
        loaded(torch.ones(2, 77).half())


def test_a_library_of_several_isas_has_each_ones_code(tmp_path):
    @pypto.frontend.jit
    def layer(x: Matrix, w: Matrix):
        return pypto.sort(pypto.exp(pypto.matmul(x, w, pypto.DT_FP32)), -1)[0]

    x, w = torch.randn(37, 50) / 8, torch.randn(50, 45)
    isas = _core.supported_isas()
    compiled = layer.compile(x, w)
    for chosen in (isas[:1], [isas[0], isas[-1]]):
        loaded = tilewright.load(compiled.save(tmp_path, isas=chosen))
        assert loaded.isas == tuple(chosen)
        assert_close(loaded(x, w), (x.double() @ w.double()).exp().sort().values)
    assert_same(loaded(x, w), layer(x, w))


def test_any_strides_work(loaded_axpy):
    x, y = torch.randn(9, 7).T, torch.randn(9).expand(7, 9)
    memory = torch.zeros(7, 18)
    assert loaded_axpy(x, y, memory[:, ::2], factor=3) is None
    assert_close(memory[:, ::2], x.double() * 3 + y)
    assert not memory[:, 1::2].any()
    out = Guarded(7, 9)
    loaded_axpy(x.numpy()[::-1], y, out.tensor)
    assert_close(out.checked(), x.double().flip(0) * 2 + y)


def test_a_library_for_transposed_arguments_also_takes_plain_ones(tmp_path):
    x, y, out = torch.randn(3, 6, 8)
    loaded = tilewright.load(axpy.compile(x.T, y.T, out.T).save(tmp_path))
    for arguments in ((x.T, y.T, out.T), (x, y, out)):
        out.zero_()
        loaded(*arguments)
        assert_close(out, x.double() * 2 + y)


def test_overlap_is_refused_unless_the_example_had_it(loaded_axpy, tmp_path):
    x, y = torch.randn(2, 6, 8)
    with pytest.raises(ValueError, match="'x' and 'out' share memory"):
        loaded_axpy(x, y, x)
    with pytest.raises(ValueError, match="its elements may share memory"):
        loaded_axpy(x, y, torch.zeros(8).expand(6, 8))
    loaded = tilewright.load(axpy.compile(x, y, x).save(tmp_path))
    expected, out = x.double() * 2 + y, torch.empty(6, 8)
    loaded(x, y, out)
    loaded(x, y, x)
    assert_close(out, expected)
    assert_close(x, expected)
    with pytest.raises(ValueError, match="share memory"):
        loaded(x[1:], y[1:], x[:-1])


def test_integers_constants_and_nested_results(loaded_lookup):
    table, ids = torch.randn(11, 6), torch.tensor([10, 0, 3, 3, 7], dtype=torch.int32)
    for keywords in ({}, {"negated": True}):
        returned = loaded_lookup(table, ids, 4, **keywords)
        assert_same(returned["rows"], -table[ids[:4]])
        assert_close(returned["more"][0], table[ids[:4]].double().sum(1))
        assert returned["more"][1:] == ("text", 0.5)
    with raises_at(ValueError, "negated=False", match="compiled for negated=True"):
        loaded_lookup(table, ids, 4, negated=False)
    with raises_at(TypeError, "loaded_lookup", match="'count' is missing"):
        loaded_lookup(table, ids)
    with pytest.raises(IndexError, match=r"(?s)export_kernels.py:\d+: .*\b10\b.*index_select"):
        loaded_lookup(table[:5], ids, 4)


def test_a_float_that_the_kernel_needed_is_fixed(tmp_path):
    kernel = pypto.frontend.jit(lambda x, scale: x * math.sqrt(scale))
    with raises_at(ValueError, ".save(", match="'<lambda>' cannot name an operator"):
        kernel.compile(torch.ones(3), 4.0).save(tmp_path)
    loaded = tilewright.load(kernel.compile(torch.ones(3), 4.0).save(tmp_path, name="scaled"))
    assert loaded(torch.ones(3), 4.0).tolist() == [2, 2, 2]
    with pytest.raises(ValueError, match="'scale' must be 4"):
        loaded(torch.ones(3), 9.0)


def test_saving_again_gives_the_new_code_in_the_same_process(tmp_path):
    for number in (1, 2):
        pypto.frontend.jit(lambda x, n: x + n).compile(torch.zeros(2), number).save(tmp_path, name="bump")
        assert tilewright.load(tmp_path)(torch.zeros(2)).tolist() == [number] * 2


def test_pytorch_is_told_of_writes_and_of_the_missing_derivative(loaded_axpy):
    x, y, out = (torch.randn(3, 4) for _ in range(3))
    loaded_axpy(x.requires_grad_(), y, out)
    assert out._version > 0
    with pytest.raises(NotImplementedError, match="has no backward"):
        out.sum().backward()
    frozen = np.zeros((3, 4), np.float32)
    frozen.flags.writeable = False
    with raises_at(ValueError, "loaded_axpy", match="'out'.*read-only"):
        loaded_axpy(y, y, frozen)


def test_any_array_with_dlpack_works(loaded_axpy):
    class Foreign:
        def __init__(self, array):
            self.array = array

        def __dlpack__(self, **options):
            return self.array.__dlpack__(**options)

    x, y, out = np.random.default_rng(0).standard_normal((3, 4, 5), np.float32)
    loaded_axpy(Foreign(x), Foreign(y), Foreign(out))
    assert_close(out, x * 2 + y)


def test_a_capture_refuses_a_call_that_it_could_not_replay(loaded_axpy):
    x, y, out = torch.ones(3, 2, 2)
    with pytest.raises(NotImplementedError, match="capture cannot hold"), pypto.capture():
        loaded_axpy(x, y, out)
