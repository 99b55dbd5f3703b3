"""The arguments and results that the native launch cannot handle by itself.

It reads plain PyTorch tensors and NumPy arrays. Any other array is turned here into one of those, or into a DLPack
capsule, or is refused. Libraries are looked up in `sys.modules`: whoever passes their arrays has imported them.
"""

from __future__ import annotations

import functools
import operator
import sys
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, NoReturn

from tilewright import _core
from tilewright._caller import announce, fail
from tilewright._errors import KernelMemoryError, KernelTypeError, KernelValueError, UnsupportedError
from tilewright._interop.tracers import refuse_proxy

MAX_RANK = 8
_ND_FORMAT = 2

# PyTorch and NumPy, with ml_dtypes, spell these alike.
_DTYPE_NAMES = {
    "Bool": "bool",
    "I8": "int8",
    "I16": "int16",
    "I32": "int32",
    "I64": "int64",
    "U8": "uint8",
    "U16": "uint16",
    "U32": "uint32",
    "U64": "uint64",
    "F8E4M3": "float8_e4m3fn",
    "F8E5M2": "float8_e5m2",
    "F8E8M0": "float8_e8m0fnu",
    "F16": "float16",
    "BF16": "bfloat16",
    "F32": "float32",
    "F64": "float64",
}
FP4_PAIRS = "float4_e2m1fn_x2"


class Adapted(NamedTuple):
    value: Any
    is_array: bool = True
    marks: Any = None  # What `from_torch` said of it.
    obstacle: str | None = None  # Why it cannot be written, and the fix.
    owner: Any = None  # The PyTorch tensor that autograd knows it as.


def dtype_name(dtype: _core.DType) -> str:
    """A format that the libraries lack goes as its bytes."""
    return _DTYPE_NAMES.get(dtype.name, "uint8")


def is_instance(value: object, library: str, class_name: str) -> bool:
    return isinstance(value, getattr(sys.modules.get(library), class_name, ()))


def is_array(value: object) -> bool:
    """A NumPy scalar counts as a number, although those of NumPy 2.6 can be exported."""
    return hasattr(type(value), "__dlpack__") and not is_instance(value, "numpy", "generic")


def as_integer(value: Any, what: str) -> int:
    try:
        number = operator.index(value)
    except TypeError:
        fail(KernelTypeError, f"{what} is annotated SymbolicScalar, so it must be an integer, but got {value!r}")
    if not -(2**63) <= number < 2**63:
        fail(KernelValueError, f"{what} must fit a signed 64-bit integer, but got {number}")
    return number


def adapt(value: Any, subject: str, is_tensor: bool) -> Adapted:
    """`subject` names the argument in errors."""
    if is_instance(value, "torch", "Tensor"):
        return _adapt_torch(value, subject)
    if is_instance(value, "numpy", "generic") and not is_tensor:
        return Adapted(value.item(), is_array=False)
    if is_array(value) and not is_instance(value, "numpy", "ndarray"):
        return Adapted(_export(value, subject))
    if is_instance(value, "torch.fx", "Proxy"):
        refuse_proxy(subject)
    if hasattr(type(value), "__torch_function__") and not hasattr(type(value), "__array__"):
        return Adapted(value, is_array=False)
    return _adapt_numpy(value, subject)


def check_elements(array: Any, subject: str) -> _core.DType:
    """Gives the dtype of its memory."""
    name = str(getattr(array.dtype, "name", array.dtype)).removeprefix("torch.").replace(FP4_PAIRS, "uint8")
    stored = [_core.DType[ours] for ours, theirs in _DTYPE_NAMES.items() if theirs == name]
    if not stored:
        known = ", ".join(_DTYPE_NAMES.values())
        fail(KernelTypeError, f"{subject} has dtype {array.dtype}, which kernels lack. Convert it to one of {known}")
    if array.ndim > MAX_RANK:
        fail(UnsupportedError, f"{subject} has rank {array.ndim}, and the limit is {MAX_RANK}. Merge some of its dims")
    return stored[0]


def _adapt_torch(tensor: Any, subject: str) -> Adapted:
    torch = sys.modules["torch"]
    if hasattr(type(tensor), "_tilewright_view"):  # A patched model's logits, which are computed on demand.
        tensor = tensor._tilewright_view()
    if tensor.is_meta or type(tensor).__torch_dispatch__ is not torch.Tensor.__torch_dispatch__:
        kind = "meta tensor" if tensor.is_meta else type(tensor).__name__
        fail(UnsupportedError, f"{subject} is a {kind}, which has no elements for a kernel to use. Pass a real tensor")
    if tensor.device.type not in ("cpu", "cuda", "npu") or (tensor.is_cuda and torch.version.hip):
        fail(UnsupportedError, f"{subject} is on {tensor.device}, where kernels do not run. Pass tensor.cpu()")
    if tensor.is_nested:
        fail(UnsupportedError, f"{subject} is a nested tensor. Pass tensor.to_padded_tensor(0)")
    if tensor.layout != torch.strided:
        fail(UnsupportedError, f"{subject} has the layout {tensor.layout}. Pass tensor.to_dense()")
    check_elements(tensor, subject)
    tensor = torch._C._functorch.unwrap_if_dead(tensor)  # As the backward of a `torch.func.vjp` is given.
    plain = tensor if type(tensor) in (torch.Tensor, torch.nn.Parameter) else tensor.as_subclass(torch.Tensor)
    if plain.is_neg():
        obstacle = "it is a lazily negated view. Pass tensor.resolve_neg()"
        return Adapted(plain.resolve_neg(), obstacle=obstacle, owner=tensor)
    if has_private_format(plain):
        return _copy_in_nd_format(plain, subject)._replace(owner=tensor)
    return Adapted(plain, owner=tensor)


def has_private_format(tensor: Any) -> bool:
    """In one of the NPU's private formats, such as NZ, the elements do not lie as the strides say."""
    return tensor.device.type == "npu" and not _core.emulates_npu() and not _core.has_plain_npu_format(tensor)


def _copy_in_nd_format(tensor: Any, subject: str) -> Adapted:
    torch_npu = sys.modules["torch_npu"]
    problem = f"is in the NPU's private format {int(torch_npu.get_npu_format(tensor))}"
    fix = f"Convert it once, with torch_npu.npu_format_cast(tensor, {_ND_FORMAT})"
    copy = torch_npu.npu_format_cast(tensor.detach(), _ND_FORMAT)
    if has_private_format(copy):
        fail(UnsupportedError, f"{subject} {problem}, which torch_npu did not convert to ND. Pass a tensor in ND")
    announce(f"{subject} {problem}, so each call copies it. {fix}")
    return Adapted(copy, obstacle=f"it {problem}. {fix}")


def _adapt_numpy(value: Any, subject: str) -> Adapted:
    import numpy

    if is_instance(value, "numpy.ma", "MaskedArray"):
        fail(UnsupportedError, f"{subject} is a masked array, and a kernel would ignore its mask. Pass array.filled()")
    array = numpy.asarray(value)
    check_elements(array, subject)
    if not array.dtype.isnative:
        obstacle = "its byte order is not this machine's. Pass array.astype(array.dtype.newbyteorder('='))"
        return Adapted(array.astype(array.dtype.newbyteorder("=")), obstacle=obstacle)
    if any(size > 1 and stride % array.itemsize for size, stride in zip(array.shape, array.strides)):
        fail(
            KernelValueError,
            f"{subject} is misaligned: its strides in bytes, {list(array.strides)}, are not multiples of its element "
            f"size, {array.itemsize}. Pass a copy of it",
        )
    if array.size and not numpy.may_share_memory(array, numpy.asarray(value)):
        return Adapted(array, obstacle=f"a {type(value).__name__} gives only a copy of its elements. Pass an array")
    return Adapted(array)


def _export(array: Any, subject: str) -> object:
    try:
        try:
            return array.__dlpack__(max_version=(1, 0))
        except TypeError:
            return array.__dlpack__()
    except (BufferError, RuntimeError, TypeError) as error:
        fail(UnsupportedError, f"{subject}, a {type(array).__name__}, does not share its memory: {error}")


def refuse_unreadable(value: object, subject: str) -> NoReturn:
    """For an array that `adapt` passed, and the launch then could not read."""
    if is_instance(value, "torch", "Tensor"):
        fail(
            UnsupportedError,
            f"{subject} has no memory of its own, as happens under `is_grads_batched`, `vectorize` and "
            "`functionalize`, or once its storage is freed. Pass a real tensor, or use torch.func's jacrev and vmap",
        )
    fail(UnsupportedError, f"{subject} must be on the CPU, with a dtype that kernels have and rank {MAX_RANK} at most")


def allocator(for_torch: bool, dtype: _core.DType) -> Callable[..., Any]:
    """A function from a shape to an unfilled array."""
    name = dtype_name(dtype)
    if for_torch:
        torch = sys.modules["torch"]
        return functools.partial(torch.empty, dtype=getattr(torch, name, torch.uint8), device="cpu")
    import numpy

    if not name.startswith(("bfloat", "float8")):
        return functools.partial(numpy.empty, dtype=numpy.dtype(name))
    try:
        import ml_dtypes
    except ImportError:
        fail(
            UnsupportedError,
            f"the kernel returns {name}, which NumPy lacks. Install ml_dtypes, or pass PyTorch tensors",
        )
    return functools.partial(numpy.empty, dtype=numpy.dtype(getattr(ml_dtypes, name)))


def empty_on(device: str, dtype: _core.DType, shape: Sequence[int]) -> Any:
    """An unfilled tensor on a GPU or an NPU. It is from PyTorch's allocator, which follows streams and graphs."""
    torch = sys.modules["torch"]
    kind = getattr(torch, dtype_name(dtype), torch.uint8)
    try:
        return torch.empty(shape, dtype=kind, device=device)
    except RuntimeError as error:
        # torch_npu's allocator raises no class of its own.
        if not isinstance(error, torch.OutOfMemoryError) and "out of memory" not in str(error):
            raise
        wanted = torch.Size(shape).numel() * kind.itemsize
        fail(KernelMemoryError, f"{device} has no room for the {wanted:,} bytes that this call needs")


def exporter(model: Any) -> Callable[[Any], Any]:
    """A function from a NumPy array to an array of the model's library, if that follows the array API standard."""
    if not hasattr(model, "__array_namespace__"):
        return lambda array: array
    convert: Callable[[Any], Any] = model.__array_namespace__().asarray
    return convert
