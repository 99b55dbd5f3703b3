"""The kinds of array that a kernel takes and returns, and those that it refuses."""

import array
import types

import ml_dtypes
import numpy as np
import pytest
import torch
from launch_kernels import DYN, Vector, add, copy_of, double, fresh, jit, recordings, run_python
from torch._subclasses.fake_tensor import FakeTensorMode

import pypto
from helpers import raises_at

pytestmark = pytest.mark.usefixtures("interpreted")

INTEGERS = [f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)]
NARROW = ["bfloat16", "float8_e4m3fn", "float8_e5m2", "float8_e8m0fnu"]


@pytest.mark.parametrize("name", ["bool", *INTEGERS, "float16", "float32", "float64", *NARROW])
def test_every_dtype_goes_in_and_comes_back(name):
    kernel = jit(lambda x: (pypto.clone(x), pypto.cast(x, pypto.DT_DOUBLE)))
    if not hasattr(torch, name):
        pytest.skip("needs a later PyTorch")
    numbers = [1, 0] if name == "bool" else [1, 4]
    for x in (torch.tensor(numbers).to(getattr(torch, name)), np.array(numbers, getattr(ml_dtypes, name, name))):
        same, wide = kernel(x)
        assert (type(same), same.dtype, same.tolist(), wide.tolist()) == (type(x), x.dtype, numbers, numbers)
    assert recordings(kernel) == 1


@pytest.mark.parametrize("shape", [(), (0,), (3, 0, 2), (1, 1), (2, 3, 1, 2, 1, 1, 2, 1), (1 << 20,)])
def test_results_are_ordinary_tensors(shape):
    x = torch.randn(shape)
    result = copy_of(x)
    assert torch.equal(result, x)
    assert result.stride() == torch.empty(shape).stride()
    assert torch.equal(result.add_(1).share_memory_(), x + 1)


def test_numpy_strides(mode):
    data = np.arange(48, dtype=np.float32).reshape(6, 8)
    for x in (data[::-1, ::-2], np.broadcast_to(data[:, :1], (6, 4))):
        out = np.zeros((6, 8), np.float32)
        double(x, out[:, ::-2])
        assert np.array_equal(out[:, ::-2], x * 2)
        assert not out[:, ::2].any()


def test_libraries_mix_and_pytorch_takes_the_results():
    result = jit(lambda x, y: x + y)(np.ones(2, np.float32), torch.ones(2))
    assert (type(result), result.tolist()) == (torch.Tensor, [2, 2])


def test_subclasses_and_buffers(tmp_path):
    class Tagged(torch.Tensor):
        pass

    mapped = np.memmap(tmp_path / "data", np.float32, "w+", shape=2)
    tagged, plain = torch.zeros(2).as_subclass(Tagged), array.array("f", [1, 2])
    add(plain, plain, mapped)
    add(mapped, plain, tagged)
    add(tagged, tagged, plain)
    assert (plain.tolist(), tagged._version) == ([6, 12], 1)


class Foreign:
    """An array of a library that offers only DLPack."""

    def __init__(self, data):
        self.data = data

    def __dlpack__(self, **options):
        return self.data.__dlpack__(**options)

    def __array_namespace__(self):
        return types.SimpleNamespace(asarray=Foreign)


class OldForeign(Foreign):
    def __dlpack__(self):
        return self.data.__dlpack__()


def test_other_libraries_through_dlpack():
    x, out = torch.arange(4.0)[1:], np.zeros(3, np.float32)
    add(Foreign(x), OldForeign(x), Foreign(out))
    assert out.tolist() == [2, 4, 6]
    result = copy_of(Foreign(x))
    assert (type(result), result.data.tolist()) == (Foreign, [1, 2, 3])
    with raises_at(ValueError, "OldForeign(out)", match="read-only"):
        add(x, x, OldForeign(out))
    with raises_at(NotImplementedError, "cfloat", match="a dtype that kernels have"):
        copy_of(Foreign(x.cfloat()))


def read_only():
    data = np.full(3, 2, np.float32)
    data.flags.writeable = False
    return data


@pytest.mark.parametrize(
    ("make", "reason"),
    [
        (read_only, "it is read-only. Pass a writable array"),
        (lambda: np.full(3, 2, np.dtype(np.float32).newbyteorder()), "byte order"),
        (lambda: torch.full([3], -2.0)._neg_view(), "resolve_neg"),
        (lambda: torch.full([3], -2j).conj().imag, "resolve_neg"),
        (lambda: torch.full([1], 2.0).expand(3), r"shape is \[3\] and its strides are \[0\]"),
    ],
)
def test_what_can_be_read_but_not_written(make, reason):
    x, out = make(), np.zeros(3, np.float32)
    add(x, x, out)
    assert out.tolist() == [4, 4, 4]
    with raises_at(ValueError, "add(out, out, x)", match=f"'add' writes the argument 'out'.*{reason}"):
        add(out, out, x)
    assert x.tolist() == [2, 2, 2]


def test_an_output_whose_rows_overlap():
    with raises_at(ValueError, "unfold", match="may share memory"):
        double(torch.ones(3, 3), torch.zeros(5).unfold(0, 3, 1))


def fake():
    with FakeTensorMode():
        return torch.ones(3)


def freed(offset):
    tensor = torch.ones(5000)[offset:]
    tensor.untyped_storage().resize_(0)
    return tensor


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize(
    ("make", "kind", "reason"),
    [
        (fake, NotImplementedError, "is a FakeTensor"),
        (lambda: torch.ones(3, device="meta"), NotImplementedError, "is a meta tensor"),
        (lambda: torch.ones(3).to_sparse(), NotImplementedError, "to_dense"),
        (lambda: torch.ones(3, 3).to_sparse_csr(), NotImplementedError, "to_dense"),
        (lambda: torch.nested.nested_tensor([torch.ones(2), torch.ones(3)]), NotImplementedError, "nested"),
        (lambda: torch._efficientzerotensor(3), NotImplementedError, "no memory"),
        (lambda: freed(0), NotImplementedError, "no memory"),
        (lambda: freed(4000), NotImplementedError, "no memory"),
        (lambda: torch.ones(3, dtype=torch.complex64), TypeError, "complex64"),
        (lambda: torch.ones(3).to(torch.float8_e4m3fnuz), TypeError, "float8_e4m3fnuz"),
        (lambda: torch.ones([1] * 9), NotImplementedError, "rank 9, and the limit is 8"),
        (lambda: np.ones([1] * 9), NotImplementedError, "rank 9"),
        (lambda: np.array(["a"]), TypeError, "U1"),
        (lambda: np.array([None]), TypeError, "object"),
        (lambda: np.zeros(2, "datetime64[s]"), TypeError, "datetime64"),
        (lambda: np.ones(2, ml_dtypes.float8_e4m3), TypeError, "float8_e4m3,"),
        (lambda: np.ma.array([1.0], mask=[True]), NotImplementedError, "mask"),
        (lambda: np.zeros(13, np.uint8)[1:].view(np.float32), ValueError, "misaligned.*4 bytes"),
        (lambda: np.zeros(3, "f4,u1")["f0"], ValueError, r"misaligned.*\[5\]"),
    ],
)
def test_what_is_refused(make, kind, reason):
    x = make()
    with raises_at(kind, "copy_of(x)", match=f"argument 'x'.*{reason}"):
        copy_of(x)


def test_transformed_tensors_are_read_unless_they_are_functionalized(interpreted):
    def total(x):
        return copy_of(x).sum()

    assert torch.vmap(total)(torch.ones(2, 3)).tolist() == [3, 3]
    assert torch.func.grad(total)(torch.zeros(3)).tolist() == [1, 1, 1]
    with pytest.raises(NotImplementedError, match="no memory"):
        torch.func.functionalize(total)(torch.ones(2, 3))


def test_formats_that_arrive_as_bytes():
    @jit
    def decode(nibbles: pypto.Tensor([4], pypto.DT_FP4_E2M1X2), scales: pypto.Tensor([DYN], pypto.DT_FP8E8M0)):
        return pypto.cast(nibbles, pypto.DT_FP32) * pypto.cast(scales, pypto.DT_FP32)

    codes, scales = torch.tensor([0x22, 0x44], dtype=torch.uint8), torch.full([4], 128, dtype=torch.uint8)
    for nibbles in (codes, codes.view(getattr(torch, "float4_e2m1fn_x2", torch.uint8))):
        assert decode(nibbles, scales).tolist() == [2, 2, 4, 4]


def test_from_torch_shares_memory_and_marks_dims():
    @pypto.jit
    def increment(x, out):
        out[:] = x + 1

    for rows in (2, 5):
        x, out = torch.ones(rows, 3), torch.zeros(rows, 3)
        increment(pypto.from_torch(x, "x", dynamic_axis=[0]), pypto.from_torch(out, dynamic_axis=[-2]))
        assert (out.sum(), out._version) == (rows * 6, 1)
    assert recordings(increment) == 1
    wrapped = pypto.from_torch(x, "input")
    assert isinstance(wrapped, pypto.Tensor)
    assert (wrapped.shape, wrapped.dtype, wrapped.name) == ([5, 3], pypto.DT_FP32, "input")
    assert copy_of(pypto.from_torch(torch.ones(1), dtype=pypto.DT_INT32)).item() == 0x3F800000
    with raises_at(IndexError, "dynamic_axis=[2]", match="rank 2"):
        pypto.from_torch(x, dynamic_axis=[2])
    with raises_at(TypeError, "DT_INT8", match="4 bytes"):
        pypto.from_torch(x, dtype=pypto.DT_INT8)
    with raises_at(TypeError, "[1.0]", match="list"):
        pypto.from_torch([1.0])


def test_a_write_is_seen_by_autograd():
    weight, saved = torch.ones(3, requires_grad=True), torch.ones(6)
    loss = (weight * saved[:3]).sum()
    x = torch.ones(3)
    add(x, x, saved[3:])
    assert x._version == 0
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


def test_outputs_of_tensors_that_require_grad_join_autograd(interpreted):
    @jit
    def both(x: Vector, out: Vector):
        out[:] = x * 2.0
        return x * 3.0, pypto.argmax(x, 0)

    weight, whole = torch.nn.Parameter(torch.ones(3)), torch.zeros(6)
    result, index = both(weight, whole[:3])
    assert (result.tolist(), whole.tolist(), index.requires_grad) == ([3] * 3, [2] * 3 + [0] * 3, False)
    for output, slope in ((result, 3), (whole, 2)):
        assert torch.autograd.grad(output.sum(), weight, retain_graph=True)[0].tolist() == [slope] * 3
    hidden = weight * 1
    both(torch.ones(3), hidden)
    assert not torch.autograd.grad(hidden.sum(), weight)[0].any()


def test_a_leaf_is_written_only_without_grad():
    x, weight = torch.ones(3), torch.nn.Parameter(torch.zeros(3))
    for out in (weight, weight[:]):
        with raises_at(ValueError, "add(x, x, out)", match="'out', which is a leaf that requires grad"):
            add(x, x, out)
    assert not weight.any()
    with torch.no_grad():
        add(x, x, weight)
        assert not copy_of(weight).requires_grad
    assert weight.tolist() == [2, 2, 2]


def test_a_kernel_inside_an_autograd_function():
    twice = jit(lambda x: x * 2.0)

    class Twice(torch.autograd.Function):
        forward = backward = staticmethod(lambda _, x: twice(x))

    x = torch.ones(3, requires_grad=True)
    Twice.apply(x).sum().backward()
    assert x.grad.tolist() == [2, 2, 2]


@pytest.mark.filterwarnings("ignore::FutureWarning")
def test_forward_gradients_are_refused():
    with torch.autograd.forward_ad.dual_level():
        assert copy_of(torch.ones(1)).item() == 1
        with raises_at(NotImplementedError, "make_dual", match="has a tangent"):
            copy_of(torch.autograd.forward_ad.make_dual(torch.ones(1), torch.ones(1)))


def test_inference_mode_and_another_default_device():
    x = torch.ones(3)
    with torch.inference_mode():
        out = torch.zeros(3)
        add(x, x, out)
    with torch.device("meta"):
        assert copy_of(out).tolist() == [2, 2, 2]


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::UserWarning")
def test_under_torch_compile():
    kernel = fresh(add)

    @torch.compile(backend="eager", dynamic=True)
    def model(x):
        out = torch.empty_like(x)
        kernel(x * 2, x, out)
        return copy_of(out) + 1

    assert [model(torch.ones(n)).tolist() for n in (2, 3)] == [[4, 4], [4, 4, 4]]


def test_a_pytorch_without_the_exchange_api():
    script = """
        import torch
        from launch_kernels import add, copy_of

        if hasattr(torch.Tensor, "__dlpack_c_exchange_api__"):
            del torch.Tensor.__dlpack_c_exchange_api__
        x, out = torch.arange(6.0)[::2], torch.zeros(3)
        add(x, torch.nn.Parameter(x), out)
        assert out._version > 0
        print(copy_of(out.detach().bfloat16()))
    """
    assert run_python(script, TILEWRIGHT_INTERPRET="1").stdout == "tensor([0., 4., 8.], dtype=torch.bfloat16)\n"
