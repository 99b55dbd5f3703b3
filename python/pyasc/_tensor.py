"""The tensor of operator classes. It holds values when they run eagerly, and stands for them when they are compiled."""

from __future__ import annotations

import math
import operator
import types
from collections.abc import Callable, Iterator, Sequence
from typing import Annotated, Any

import pypto
from pypto._recording.objects import structure
from pypto._session import context, pytorch
from tilewright import KernelTypeError, KernelValueError
from tilewright._caller import fail
from tilewright._interop.arrays import is_array

from . import _eager
from ._dtypes import IN_LANGUAGE, DataType, data_type
from ._eager import Values
from ._shape import Shape

_NUMPY_KEYWORDS = {"axis": "dim", "keepdims": "keepdim"}


def _apply(operation: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    """An operation of the tile language, on arguments that have our tensors anywhere in them."""
    tensors: list[Tensor] = []

    def map_tensors(value: Any, kind: Any, function: Callable[[Any], Any]) -> Any:
        return structure.map_leaves(
            value, lambda leaf: function(leaf) if isinstance(leaf, kind) else leaf, objects=False
        )

    def run(*values: Any) -> Any:
        remaining = iter(values)
        positional, named = map_tensors((args, kwargs), Tensor, lambda _: next(remaining))
        return operation(*positional, **{_NUMPY_KEYWORDS.get(key, key): value for key, value in named.items()})

    map_tensors((args, kwargs), Tensor, tensors.append)
    if context.active():
        result = run(*(tensor._recorded() for tensor in tensors))
    else:
        result = _eager.evaluate(run, [tensor._known() for tensor in tensors])
    return map_tensors(result, pypto.Tensor | Values, Tensor._wrap)


def _method(operation: Callable[..., Any]) -> Callable[..., Tensor]:
    def method(*args: Any, **kwargs: Any) -> Any:
        return _apply(operation, *args, **kwargs)

    method.__doc__ = operation.__doc__
    return method


def _methods(*operations: Callable[..., Any]) -> list[Callable[..., Tensor]]:
    return [_method(operation) for operation in operations]


def _operators(operation: Callable[[Any, Any], Any]) -> tuple[Callable[[Tensor, Any], Tensor], ...]:
    """The plain, the reflected and the in-place one."""

    def in_place(self: Tensor, other: Any) -> Tensor:
        self._write(lambda target, value: pypto.Tensor.move(target, operation(target, value)), other)
        return self

    return _method(operation), _method(lambda self, other: operation(other, self)), in_place


def _sizes(shape: Any) -> list[Any]:
    sizes = list(shape) if isinstance(shape, Sequence) else [shape]
    if not all(hasattr(size, "__index__") for size in sizes):
        fail(KernelTypeError, f"a shape is a tuple of integers, not {shape!r:.80}")
    return sizes


# As a namespace, the recorder looks inside it, and so carries it through run-time loops and branches.
class Tensor(types.SimpleNamespace):
    """A tensor. With no `data`, its elements are zeros.

    An annotation can fix a dtype, and a rank or dims: `Tensor[DataType.INT32, 2]`, `Tensor[[None, 1]]`.

    Args:
        shape: By default, that of the data.
        dtype: By default, that of the data, or FLOAT32.
        data: A flat or nested list, a number, or an array. It is copied.
    """

    _value: pypto.Tensor | Values
    __array_ufunc__ = None  # NumPy's scalars then leave `scalar * tensor` to the tensor.

    def __init__(self, shape: Sequence[Any] | int | None = None, dtype: Any = None, data: Any = None) -> None:
        sizes = None if shape is None else _sizes(shape)
        chosen = None if dtype is None else data_type(dtype)
        if isinstance(data, Tensor):
            converted = data.astype(chosen or data.dtype)
            self._value = (converted if sizes is None else converted.reshape(sizes))._value
        elif sizes is None and data is None:
            fail(KernelTypeError, "a Tensor needs a shape, or data")
        elif not context.active():
            empty = data is None and sizes is not None
            self._value = (
                _eager.zeros(sizes or [], chosen or DataType.FLOAT32)
                if empty
                else _eager.values_of(data, sizes, chosen)
            )
        elif sizes is not None and not (isinstance(data, Sequence) or is_array(data)):
            self._value = pypto.full(sizes, 0 if data is None else data, IN_LANGUAGE[chosen or DataType.FLOAT32])
        else:
            with context.activate(None):
                values = _eager.values_of(data, sizes, chosen)
            self._value = _eager.as_constant(values)

    @classmethod
    def __torch_function__(cls, function: Any, _: object, args: Any = (), kwargs: Any = None) -> Any:
        return _apply(lambda *given, **named: pytorch.spelling().call(function, given, named), *args, **(kwargs or {}))

    def __class_getitem__(cls, items: Any) -> Any:
        def detail(item: Any) -> Any:
            if isinstance(item, list) and all(size is None or isinstance(size, int) for size in item):
                return tuple(item)
            if not isinstance(item, DataType) and item not in range(9):
                fail(KernelTypeError, f"Tensor[...] takes a DataType, and a rank or a list of dims, but not {item!r}")
            return item if isinstance(item, DataType) else (None,) * item

        return Annotated[(cls, *map(detail, items if isinstance(items, tuple) else [items]))]

    @classmethod
    def _wrap(cls, value: pypto.Tensor | Values) -> Tensor:
        wrapped = cls.__new__(cls)
        wrapped._value = value
        return wrapped

    def _recorded(self) -> pypto.Tensor:
        return _eager.as_constant(self._value) if isinstance(self._value, Values) else self._value

    def _known(self) -> Values:
        if not isinstance(self._value, Values):
            fail(KernelValueError, "this tensor has no values, since its operator is being compiled or has been")
        return self._value

    def _write(self, operation: Callable[..., None], *operands: Any) -> None:
        def written(target: pypto.Tensor, *rest: Any) -> pypto.Tensor:
            operation(target, *rest)
            vars(target)["was_written"] = True
            return target

        if context.active() and isinstance(self._value, Values):
            fail(
                KernelValueError, "a compiled operator keeps no state, so it cannot write this tensor. Make it an input"
            )
        result = _apply(written, self, *operands)
        if not context.active():
            self._value = result._value

    @property
    def shape(self) -> tuple[Any, ...]:
        """While compiling, its dims are run-time integers."""
        return tuple(self._value.array.shape) if isinstance(self._value, Values) else Shape(self._value.shape)

    @property
    def dtype(self) -> DataType:
        return data_type(self._value.dtype)

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> Any:
        """The number of elements."""
        return math.prod(self.shape)

    @property
    def T(self) -> Tensor:
        """The dims in reverse order."""
        return self.permute(list(range(self.ndim))[::-1])

    @property
    def data(self) -> list[Any]:
        """The elements, as a new flat list."""
        elements: list[Any] = self._known().array.ravel().tolist()
        return elements

    def numpy(self) -> Any:
        """A copy. BFLOAT16 comes as float32."""
        return self._known().array.copy()

    def item(self) -> Any:
        """The one element, as a Python number."""
        if isinstance(self._value, Values) and self.size == 1:
            return self._value.array.item()
        return _apply(pypto.Tensor.item, self)

    def astype(self, dtype: Any) -> Tensor:
        """A copy in that dtype. Floats are truncated to become integers."""
        converted: Tensor = _apply(pypto.cast, self, IN_LANGUAGE[data_type(dtype)])
        return converted

    to = astype

    def __getitem__(self, key: Any) -> Any:
        """A copy of that part."""
        return _apply(operator.getitem, self, key)

    def __setitem__(self, key: Any, value: Any) -> None:
        """With a mask as the key, the value is a number, or a tensor that broadcasts to this one's shape."""
        if (
            isinstance(key, Tensor)
            and key.dtype is DataType.BOOL
            and isinstance(value, Tensor)
            and key.ndim == self.ndim
        ):
            self[:] = where(key, value, self)
        else:
            self._write(operator.setitem, key, value)

    def __len__(self) -> int:
        return len(self._value.array if isinstance(self._value, Values) else self._value)

    def __iter__(self) -> Iterator[Any]:
        return (self[row] for row in range(len(self)))

    def __bool__(self) -> bool:
        if isinstance(self._value, Values):
            return bool(self._value.array)
        fail(KernelTypeError, "a compiled operator cannot branch on a tensor. Use `where`, or test `condition.item()`")

    def __float__(self) -> float:
        return float(self._known().array.item())

    def __repr__(self) -> str:
        data = f", data={self.data}" if isinstance(self._value, Values) else ""
        return f"Tensor(shape={self.shape}, dtype={self.dtype}{data})"

    def __format__(self, specification: str) -> str:
        is_number = isinstance(self._value, Values) and self.ndim == 0
        return format(self.item() if is_number else repr(self), specification)

    def __reduce__(self) -> tuple[Any, ...]:
        return Tensor._wrap, (self._value,)

    __hash__ = object.__hash__  # type: ignore[assignment]
    __eq__, __ne__ = _method(pypto.eq), _method(pypto.ne)  # type: ignore[assignment]
    __lt__, __le__, __gt__, __ge__ = _methods(pypto.lt, pypto.le, pypto.gt, pypto.ge)
    __neg__, __abs__, __invert__ = _methods(pypto.neg, pypto.abs, pypto.bitwise_not)
    __add__, __radd__, __iadd__ = _operators(pypto.add)
    __sub__, __rsub__, __isub__ = _operators(pypto.sub)
    __mul__, __rmul__, __imul__ = _operators(pypto.mul)
    __truediv__, __rtruediv__, __itruediv__ = _operators(pypto.div)
    __floordiv__, __rfloordiv__, __ifloordiv__ = _operators(pypto.floor_div)
    __mod__, __rmod__, __imod__ = _operators(pypto.remainder)
    __pow__, __rpow__, __ipow__ = _operators(pypto.pow)
    __and__, __rand__, __iand__ = _operators(pypto.bitwise_and)
    __or__, __ror__, __ior__ = _operators(pypto.bitwise_or)
    __xor__, __rxor__, __ixor__ = _operators(pypto.bitwise_xor)
    __matmul__ = matmul = _method(operator.matmul)

    abs, sign, reciprocal, sqrt, rsqrt = _methods(pypto.abs, pypto.sign, pypto.reciprocal, pypto.sqrt, pypto.rsqrt)
    floor, ceil, round, trunc = _methods(pypto.floor, pypto.ceil, pypto.round, pypto.trunc)
    exp, expm1, log, log1p, log2 = _methods(pypto.exp, pypto.expm1, pypto.log, pypto.log1p, pypto.log2)
    sin, cos, tan, tanh, erf = _methods(pypto.sin, pypto.cos, pypto.tan, pypto.tanh, pypto.erf)
    sigmoid, relu, gelu, silu = _methods(pypto.sigmoid, pypto.relu, pypto.gelu, pypto.silu)
    softmax, log_softmax, isnan, isinf = _methods(pypto.softmax, pypto.log_softmax, pypto.isnan, pypto.isinf)
    maximum, minimum, clip, pow = _methods(pypto.maximum, pypto.minimum, pypto.clip, pypto.pow)
    sum, mean, var, prod, cumsum = _methods(pypto.sum, pypto.mean, pypto.var, pypto.prod, pypto.cumsum)
    max, min, argmax, argmin = _methods(pypto.amax, pypto.amin, pypto.argmax, pypto.argmin)
    all, any, clone, gather = _methods(pypto.all, pypto.any, pypto.clone, pypto.gather)
    reshape, permute, transpose = _methods(pypto.Tensor.reshape, pypto.Tensor.permute, pypto.transpose)
    squeeze, unsqueeze = _methods(pypto.squeeze, pypto.unsqueeze)


def where(condition: Tensor, if_true: Any, if_false: Any) -> Tensor:
    """Elementwise. Either value may be a number."""
    chosen: Tensor = _apply(pypto.where, condition, if_true, if_false)
    return chosen
