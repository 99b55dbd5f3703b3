"""The tensor that kernels compute with, which doubles as their annotation."""

from __future__ import annotations

import copy
import itertools
import numbers
import types
from collections.abc import Callable, Iterator, Sequence
from types import EllipsisType
from typing import TYPE_CHECKING, Annotated, Any, NoReturn, overload

from tilewright import KernelTypeError
from tilewright._core import Builder, ErrorKind, Sym

from . import _symbolic
from ._integer_types import IntegerType
from ._ops import (
    activations,
    binary,
    casting,
    core,
    creation,
    gradients,
    indexing,
    layout,
    matrix,
    quantization,
    reduction,
    subscripts,
    unary,
    windows,
)
from ._ops.core import Int, Ints, Operand
from ._ops.keywords import also_named
from ._ops.spellings import or_pytorchs
from ._session import context, pytorch
from ._shape import Rank, Shape
from ._types import (
    DT_BOOL,
    DT_DOUBLE,
    DT_FP32,
    DYNAMIC,
    CachePolicy,
    DataType,
    Declaration,
    Dim,
    TileOpFormat,
    data_type_of,
    from_torch_dtype,
)

_ids = itertools.count()


def _reflected(function: Callable[[Operand, Operand], Tensor]) -> Callable[[Tensor, Operand], Tensor]:
    return lambda self, other: function(other, self)


def _in_place(function: Callable[[Operand, Operand], Tensor]) -> Callable[[Tensor, Operand], Tensor]:
    def method(self: Tensor, other: Operand) -> Tensor:
        core.update(self, function(self, other))
        if self._starts_as is not None:
            # On a number, Python makes a new tensor, which has the valid extents of the other operand.
            number, is_first = self._starts_as
            core.builder().open_branch(is_first)
            core.builder().move(self._value, core.operand(function(number, other)))
            core.builder().close_construct()
        return self

    return method


def _listed(sizes: tuple[Any, ...]) -> Any:
    """Sizes given one by one, or as one list."""
    return sizes[0] if len(sizes) == 1 and isinstance(sizes[0], (list, tuple)) else sizes


def _declared_dim(size: object) -> int | Dim | EllipsisType:
    size = _symbolic.floored(size)
    if isinstance(size, (Dim, EllipsisType)):
        return size
    if isinstance(size, _symbolic.SymbolicScalar):
        return size.concrete() if size.is_concrete() else DYNAMIC
    if isinstance(size, numbers.Integral) and int(size) >= -1:
        return DYNAMIC if int(size) == -1 else int(size)
    raise KernelTypeError(f"a dim is a size, pypto.DYNAMIC, pypto.STATIC or `...`, not {size!r}")


def _declare(shape: Any = None, dtype: Any = None, name: Any = "", format: Any = TileOpFormat.TILEOP_ND) -> Declaration:
    shape, dtype = from_torch_dtype(shape), from_torch_dtype(dtype)
    if isinstance(shape, DataType) and dtype is None:
        shape, dtype = None, shape
    if shape is ...:
        shape = None
    if not isinstance(shape, (list, tuple, type(None))):
        raise KernelTypeError(f"a tensor's shape is a list, as in Tensor([DYNAMIC, 64], DT_FP32), not {shape!r:.80}")
    if not isinstance(dtype, (DataType, type(None))):
        raise KernelTypeError(f"a tensor's dtype is one such as pypto.DT_FP32, not {dtype!r}")
    if isinstance(name, TileOpFormat):
        name, format = "", name
    if not isinstance(name, str) or not isinstance(format, TileOpFormat):
        raise KernelTypeError(f"a tensor's name is a str and its format a TileOpFormat, not {name!r} and {format!r}")
    dims = tuple(map(_declared_dim, shape or ()))
    if ... in dims[:-1]:
        raise KernelTypeError(f"`...` can only be the last dim, but the shape is {list(dims)}")
    return Declaration(dims or None, dtype, name, format)


def _optional(declared: Any) -> Any:
    """`Tensor[...] | None`, as an annotation."""
    return Annotated[Tensor, declared] | None


def _is_open(shape: object) -> bool:
    """Whether only an argument could fill it in."""
    if not isinstance(shape, (list, tuple)):
        return shape is None or shape is ...
    return any(isinstance(size, (Dim, EllipsisType)) or core.is_constant(size, -1) for size in shape)


class Tensor:
    """A tensor in a kernel: a shape, a dtype and a valid corner, which holds its real data.

    In a kernel, `Tensor(shape, dtype)` makes a local tensor whose unwritten elements read as zero. As an annotation,
    it and `Tensor[shape, dtype]` describe an argument, and the shape may hold `DYNAMIC`, `STATIC` and a last `...`.
    """

    name: str = ""
    """A label. It changes nothing."""

    _value: int
    _declaration: Declaration | None = None
    _format = TileOpFormat.TILEOP_ND
    _cache_policies: frozenset[CachePolicy] = frozenset()
    _id: int | None = None
    _depth = 0
    """Of one that is declared with no shape: how many run-time loops and branches were open."""
    _is_argument = False
    _has_own_shape = True
    """Otherwise it has that of what was moved into it, and nothing broadcasts to it."""
    _starts_as: tuple[Operand, Sym] | None = None
    """Of a carried tensor: the number that it stands for in the first iteration, and whether this is that one."""
    _rounded_from: tuple[Tensor, Tensor] | None = None
    """Of the codes that `quantize_groups` gives: their scale, and the floats that the two stand for."""
    # NumPy's scalars then leave `scalar * tensor` to the tensor.
    __array_ufunc__ = None
    __torch_function__ = pytorch.torch_function

    def __init__(
        self,
        shape: Sequence[Int | Dim | EllipsisType] | EllipsisType | None = None,
        dtype: DataType | None = None,
        name: str = "",
        format: TileOpFormat = TileOpFormat.TILEOP_ND,
        data_ptr: int | None = None,
        device: object = None,
        ori_shape: Sequence[int] | None = None,
    ) -> None:
        if context.active() and not _is_open(shape):
            self._value = core.builder().tensor(core.syms(shape), core.element_type(from_torch_dtype(dtype) or DT_FP32))
            self.name, self._format = name, format
        else:
            self._take(_declare(shape, dtype, name, format))
            self._depth = context.session().builder.depth if context.active() else 0

    def __class_getitem__(cls, items: Any) -> Tensor:
        starts_with_shape = isinstance(items, tuple) and items and isinstance(items[0], (list, tuple, EllipsisType))
        given = list(items) if starts_with_shape else [items]
        named = given.pop() if isinstance(given[-1], dict) else {}
        if len(given) > 4 or not named.keys() <= {"name", "format", "dtype"}:
            raise KernelTypeError("write Tensor[shape, dtype], optionally followed by a name and a format")
        declared = cls.__new__(cls)
        declared._take(_declare(*given, **named))
        return declared

    def _take(self, declaration: Declaration) -> None:
        self._declaration, self.name, self._format = declaration, declaration.name, declaration.format

    if not TYPE_CHECKING:

        def __getattr__(self, name: str) -> Any:
            if name == "_value":
                core.fail(
                    ErrorKind.Type,
                    f"{self!r} only describes an argument; declare a local tensor in the kernel, with all its sizes",
                )
            if (
                not name.startswith("_")
                and context.active()
                and not self._is_declared_only()
                and pytorch.is_installed()
            ):
                return pytorch.spelling().member(self, name)
            raise AttributeError(f"a pypto.Tensor has no attribute {name!r}", name=name, obj=self)

    @classmethod
    def _wrap(cls, value: int) -> Tensor:
        wrapped = cls.__new__(cls)
        wrapped._value = value
        return wrapped

    def _is_declared_only(self) -> bool:
        return "_value" not in vars(self)

    def _builder(self) -> Builder:
        """For a question that records nothing. To find the user's line takes longer than the answer."""
        builder = context.session().builder
        return builder if builder.has(self._value) else core.builder()

    @property
    def shape(self) -> list[Int]:
        """The sizes, as a new list. A dynamic dim is a `SymbolicScalar`."""
        if self._declaration is not None and self._is_declared_only():
            return [size if isinstance(size, int) else -1 for size in self._declaration.shape or ()]
        return Shape(map(_symbolic.from_sym, self._builder().shape_of(self._value)))

    @property
    def valid_shape(self) -> list[Int]:
        """How far the real data reaches along each dim, at this line."""
        return Shape(map(_symbolic.from_sym, core.builder().valid_shape_of(self._value)))

    @property
    def ndim(self) -> int:
        """The rank."""
        return len(self.shape if self._declaration is not None else self._builder().shape_of(self._value))

    @property
    def dim(self) -> Rank:
        """The rank. It can also be called, as PyTorch's method."""
        return Rank(self.ndim)

    @property
    def dtype(self) -> DataType:
        """The type of the elements."""
        if self._declaration is not None and self._is_declared_only():
            return self._declaration.dtype or DT_FP32
        return data_type_of(*self._builder().type_of(self._value))

    @property
    def format(self) -> TileOpFormat:
        """The format that it was declared with."""
        return self._format

    @property
    def id(self) -> int:
        """A number that no other tensor has."""
        if self._id is None:
            self._id = next(_ids)
        return self._id

    @property
    def T(self) -> Tensor:
        """The dims in reverse order."""
        return layout.permute(self, range(self.dim - 1, -1, -1))

    @property
    def mT(self) -> Tensor:
        """The last two dims swapped."""
        return layout.transpose(self, -1, -2)

    @property
    def data(self) -> Tensor:
        """`detach()`."""
        return gradients.detach(self)

    @data.setter
    def data(self, value: Tensor) -> None:
        self.move(gradients.with_gradient_of(gradients.detach(value), layout.fillpad(self)))

    def set_cache_policy(self, policy: CachePolicy, value: bool) -> None:
        """Sets a hint, which changes no result."""
        chosen = {core.choice(policy, CachePolicy)}
        self._cache_policies = self._cache_policies | chosen if value else self._cache_policies - chosen

    def get_cache_policy(self, policy: CachePolicy) -> bool:
        """Whether that hint is set."""
        return core.choice(policy, CachePolicy) in self._cache_policies

    def item(self) -> Any:
        """The one element, as a run-time integer or float. As in PyTorch, no gradient passes through it."""
        single = self if self.dim == 0 else layout.reshape(self, [])
        if core.is_float(self):
            factors = [core.relabel(gradients.detach(single), DT_DOUBLE)._value, core.builder().float_constant(1.0)]
            return _symbolic.RuntimeFloat(core.builder().float_operation("mul", factors))
        type = IntegerType.BOOL if self.dtype is DT_BOOL else IntegerType.INT
        return _symbolic.from_sym(core.builder().read_element(single._value, []), type)

    def move(self, other: Operand) -> None:
        """`self[:] = other`: the whole tensor takes that value, and also its shape if it does not broadcast."""
        builder = core.builder()
        if not core.is_tensor(other):
            builder.move(self._value, core.operand(other))
            return
        if self._declaration is not None and self._declaration.shape is None and self._is_declared_only():
            self._value, self._has_own_shape = builder.declare_like(other._value, self._depth), False
            context.session().cleanups.callback(vars(self).pop, "_value", None)
        self._value = builder.move_tensor(self._value, other._value, self._has_own_shape)

    def fill_(self, value: Operand) -> Tensor:
        """In place, one value everywhere. Returns this tensor."""
        return core.update(self, creation.full(self.shape, value, self.dtype))

    def copy(self) -> Tensor:
        """`pypto.clone`, or another such declaration."""
        return copy.copy(self) if self._is_declared_only() else unary.clone(self)

    def is_empty(self) -> bool | Int:
        """Whether it has no elements, as `Tensor()` has until something is moved into it."""
        if self._declaration is not None and self._is_declared_only():
            return self._declaration.shape is None or 0 in self._declaration.shape
        return core.product(self.shape) == 0

    def assemble(self, input: Tensor, offsets: Ints) -> None:
        """Stores the valid part of `input` into this tensor at `offsets`."""
        windows.assemble(input, offsets, self)

    def where(self, condition: Operand, y: Operand) -> Tensor:
        """This tensor where the condition holds, and `y` elsewhere."""
        return binary.where(condition, self, y)

    def concat(self: Any, tensors: Any = 0, dim: int = 0) -> Tensor:
        """This tensor followed by the others along `dim`. `Tensor.concat(tensors, dim)` is `pypto.concat`."""
        if isinstance(self, (list, tuple)):
            return layout.concat(self, tensors or dim)
        return layout.concat([self, *tensors] if isinstance(tensors, (list, tuple)) else tensors, dim)

    def reshape(self, shape: Any, *more: Any, valid_shape: Ints | None = None, inplace: bool = False) -> Tensor:
        """`pypto.reshape`. The sizes may also be given one by one."""
        if isinstance(shape, (list, tuple)):
            return layout.reshape(self, shape, more[0] if more else valid_shape, inplace)
        return layout.reshape(self, [shape, *more], valid_shape, inplace)

    @also_named(dims="perm")
    def permute(self, perm: int | Sequence[int], *more: int) -> Tensor:
        """`pypto.permute`. The dims may also be given one by one."""
        return layout.permute(self, _listed((perm, *more)))

    def tril_(self, diagonal: Int = 0) -> Tensor:
        """In place, zeros above that diagonal. Returns this tensor."""
        return core.update(self, creation.tril(self, diagonal))

    def triu_(self, diagonal: Int = 0) -> Tensor:
        """In place, zeros below that diagonal. Returns this tensor."""
        return core.update(self, creation.triu(self, diagonal))

    @overload
    def __getitem__(self, key: slice | EllipsisType | Tensor | None) -> Tensor: ...
    @overload
    def __getitem__(self, key: Any) -> Any: ...
    def __getitem__(self, key: Any) -> Any:
        """A snapshot of that part. One element of an integer or BOOL tensor is a `SymbolicScalar`."""
        return subscripts.read(self, key)

    def __setitem__(self, key: Any, value: Operand) -> None:
        """Stores the value where the slices start, with its own extents. A number fills the slices."""
        if subscripts.is_whole(key):
            self.move(value)
        else:
            subscripts.write(self, key, value)

    def __len__(self) -> int:
        if self.dim == 0:
            core.fail(ErrorKind.Type, "a tensor of rank 0 has no length")
        size = self.shape[0]
        if not isinstance(size, int):
            core.fail(ErrorKind.Type, "dim 0 is dynamic, so Python cannot count it; use pypto.loop(t.shape[0])")
        return size

    def __iter__(self) -> Iterator[Any]:
        return (self[row] for row in range(len(self)))

    def __contains__(self, value: object) -> NoReturn:
        core.fail(ErrorKind.Type, "`in` does not work on a tensor; write (t == value).any()")

    def __bool__(self) -> bool:
        return True if self._is_declared_only() else bool(self._truth())

    def _truth(self) -> Int:
        """What `if tensor:` tests."""
        text = "a tensor of {} elements has no truth value; use pypto.where, or reduce it with any() or all()"
        count = core.product(self.shape)
        core.require(count == 1, ErrorKind.Value, text, count)
        holds: Int = (self != 0).item()
        return holds

    def __repr__(self) -> str:
        if self._declaration is not None and self._is_declared_only():
            return f"Tensor({list(self._declaration.shape or ())}, {self._declaration.dtype})"
        return f"Tensor({self.shape}, {self.dtype})" if context.active() else "Tensor(of a finished recording)"

    def __eq__(self, other: Any) -> Tensor:  # type: ignore[override]
        return binary.eq(self, other) if self._compares_with(other) else NotImplemented

    def __ne__(self, other: Any) -> Tensor:  # type: ignore[override]
        return binary.ne(self, other) if self._compares_with(other) else NotImplemented

    def _compares_with(self, other: object) -> bool:
        """Annotations, and comparisons with None, go by identity."""
        return context.active() and not self._is_declared_only() and other is not None and not isinstance(other, str)

    def __or__(self, other: Operand) -> Tensor:
        if other is None and self._is_declared_only():
            return _optional(self)
        return binary.bitwise_or(self, other)

    __ror__ = __or__

    def __divmod__(self, other: Operand) -> tuple[Tensor, Tensor]:
        return self // other, self % other

    def __rdivmod__(self, other: Operand) -> tuple[Tensor, Tensor]:
        return binary.floor_div(other, self), binary.remainder(other, self)

    __hash__ = object.__hash__
    __lt__ = binary.lt
    __le__ = binary.le
    __gt__ = binary.gt
    __ge__ = binary.ge
    __neg__ = unary.neg
    __pos__ = unary.clone
    __abs__ = unary.abs
    __invert__ = unary.bitwise_not
    __round__ = unary.round
    __floor__ = unary.floor
    __ceil__ = unary.ceil
    __trunc__ = unary.trunc
    __matmul__ = matrix.matmul
    __add__, __radd__, __iadd__ = binary.add, _reflected(binary.add), _in_place(binary.add)
    __sub__, __rsub__, __isub__ = binary.sub, _reflected(binary.sub), _in_place(binary.sub)
    __mul__, __rmul__, __imul__ = binary.mul, _reflected(binary.mul), _in_place(binary.mul)
    __truediv__, __rtruediv__, __itruediv__ = binary.div, _reflected(binary.div), _in_place(binary.div)
    __floordiv__, __rfloordiv__, __ifloordiv__ = (
        binary.floor_div,
        _reflected(binary.floor_div),
        _in_place(binary.floor_div),
    )
    __mod__, __rmod__, __imod__ = binary.remainder, _reflected(binary.remainder), _in_place(binary.remainder)
    __pow__, __rpow__, __ipow__ = binary.pow, _reflected(binary.pow), _in_place(binary.pow)
    __lshift__, __rlshift__, __ilshift__ = (
        binary.bitwise_left_shift,
        _reflected(binary.bitwise_left_shift),
        _in_place(binary.bitwise_left_shift),
    )
    __rshift__, __rrshift__, __irshift__ = (
        binary.bitwise_right_shift,
        _reflected(binary.bitwise_right_shift),
        _in_place(binary.bitwise_right_shift),
    )
    __and__, __rand__, __iand__ = binary.bitwise_and, _reflected(binary.bitwise_and), _in_place(binary.bitwise_and)
    __ior__ = _in_place(binary.bitwise_or)
    __xor__, __rxor__, __ixor__ = binary.bitwise_xor, _reflected(binary.bitwise_xor), _in_place(binary.bitwise_xor)

    # A function whose first parameter is the tensor is a method as it stands, with its signature and its text.
    abs = unary.abs
    acos = unary.acos
    acosh = unary.acosh
    asin = unary.asin
    asinh = unary.asinh
    atan = unary.atan
    atanh = unary.atanh
    bitwise_not = unary.bitwise_not
    cbrt = unary.cbrt
    ceil = unary.ceil
    clone = unary.clone
    cos = unary.cos
    cosh = unary.cosh
    erf = unary.erf
    erfc = unary.erfc
    exp = unary.exp
    exp2 = unary.exp2
    expm1 = unary.expm1
    floor = unary.floor
    isfinite = unary.isfinite
    isinf = unary.isinf
    isnan = unary.isnan
    log = unary.log
    log10 = unary.log10
    log1p = unary.log1p
    log2 = unary.log2
    logical_not = unary.logical_not
    neg = unary.neg
    reciprocal = unary.reciprocal
    round = unary.round
    rsqrt = unary.rsqrt
    sigmoid = unary.sigmoid
    sign = unary.sign
    signbit = unary.signbit
    sin = unary.sin
    sinh = unary.sinh
    sqrt = unary.sqrt
    tan = unary.tan
    tanh = unary.tanh
    trunc = unary.trunc
    add = binary.add
    atan2 = binary.atan2
    axpy_ = binary.axpy_
    bitwise_and = binary.bitwise_and
    bitwise_left_shift = binary.bitwise_left_shift
    bitwise_or = binary.bitwise_or
    bitwise_right_shift = binary.bitwise_right_shift
    bitwise_xor = binary.bitwise_xor
    ceil_div = binary.ceil_div
    clip = binary.clip
    div = binary.div
    eq = binary.eq
    floor_div = binary.floor_div
    fmod = binary.fmod
    gcd = binary.gcd
    ge = binary.ge
    greater = binary.greater
    gt = binary.gt
    hypot = binary.hypot
    le = binary.le
    logical_and = binary.logical_and
    logical_or = binary.logical_or
    logical_xor = binary.logical_xor
    lt = binary.lt
    maximum = binary.maximum
    minimum = binary.minimum
    mul = binary.mul
    ne = binary.ne
    pow = binary.pow
    remainder = binary.remainder
    sub = binary.sub
    gelu = activations.gelu
    log_softmax = activations.log_softmax
    lrelu = activations.lrelu
    prelu = activations.prelu
    relu = activations.relu
    silu = activations.silu
    softmax = activations.softmax
    all = reduction.all
    amax = reduction.amax
    amin = reduction.amin
    any = reduction.any
    argmax = reduction.argmax
    argmin = reduction.argmin
    argsort = reduction.argsort
    cumprod = reduction.cumprod
    cumsum = reduction.cumsum
    mean = reduction.mean
    prod = reduction.prod
    sort = reduction.sort
    sum = reduction.sum
    topk = reduction.topk
    var = reduction.var
    tril = creation.tril
    triu = creation.triu
    expand_clone = layout.expand_clone
    fillpad = layout.fillpad
    flip = layout.flip
    gathermask = layout.gathermask
    pad = layout.pad
    squeeze = layout.squeeze
    transpose = layout.transpose
    unsqueeze = layout.unsqueeze
    copysign = casting.copysign
    pack = casting.pack
    unpack = casting.unpack
    detach = gradients.detach
    gather = indexing.gather
    index_add = indexing.index_add
    index_add_ = indexing.index_add_
    index_put_ = indexing.index_put_
    index_select = indexing.index_select
    scatter = indexing.scatter
    scatter_ = indexing.scatter_
    scatter_update = indexing.scatter_update
    matmul = matrix.matmul
    quant_mx = quantization.quant_mx
    view = windows.view
    to = casting.cast


core.set_tensor_class(Tensor)
for _name, _method in list(vars(Tensor).items()):
    if isinstance(_method, types.FunctionType) and not _name.startswith("_"):
        setattr(Tensor, _name, or_pytorchs(_method, _name, is_method=True))


def tensor(
    shape: Sequence[Int | Dim | EllipsisType] | None = None,
    dtype: DataType | None = None,
    name: str = "",
    format: TileOpFormat = TileOpFormat.TILEOP_ND,
) -> Tensor:
    """Declares a local tensor, whose unwritten elements read as zero. Outside a kernel it describes an argument."""
    return Tensor(shape, dtype, name, format)
