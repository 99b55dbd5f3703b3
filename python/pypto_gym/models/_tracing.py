"""Makes a kernel of a small module's own `forward`, through ATen's operators and their lowerings."""

from __future__ import annotations

import contextlib
import inspect
import logging
import threading
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import torch
from torch import nn
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.fx.experimental.symbolic_shapes import ShapeEnv
from torch.utils._python_dispatch import TorchDispatchMode, _disable_current_modes
from torch.utils._pytree import tree_leaves, tree_map

from pypto import permute
from pypto._aten import LOWERINGS, Kind, NotLowered, decompositions, dtypes, lower
from pypto._kernel.generated import ProgramKernel
from pypto._recording import TensorArgument
from pypto._recording.recorder import finish, recording
from pypto._recording.tracers import tracer_for
from tilewright import Error

from ._errors import Decline
from ._purity import tensors_of


class Form(NamedTuple):
    """Of a call's arguments, which have one shape and are not empty.

    Attributes:
        order: their dims, from the outermost in memory.
        width: the size of the last dim, or None for any.
    """

    dtypes: tuple[torch.dtype, ...]
    device: torch.device
    order: tuple[int, ...]
    width: int | None


class TracedKernel(NamedTuple):
    """`run` takes the call's arguments, and then the module's `tensors_of`.

    It is not differentiable if the module turns gradients off for a step, as a `torch.autograd.Function` does.
    """

    run: Callable[..., torch.Tensor]
    is_differentiable: bool


class _Step(NamedTuple):
    op: Any
    args: Any
    kwargs: Any
    result: Any
    has_gradient: bool = True


def _share_memory(one: torch.Tensor, other: torch.Tensor) -> bool:
    return one.untyped_storage() is other.untyped_storage()


def _rms_norm(x: torch.Tensor, shape: Sequence[int], weight: Any = None, eps: float | None = None) -> Any:
    """PyTorch's own asks whether the channels of an image lie last, which depends on its sizes."""
    if x.shape[-len(shape) :] != tuple(shape) or (weight is not None and weight.shape != tuple(shape)):
        return NotImplemented
    wide = x.float()
    mean = (wide * wide).mean(list(range(-len(shape), 0)), keepdim=True)
    normed = wide * torch.rsqrt(mean + (torch.finfo(wide.dtype).eps if eps is None else eps))
    return (normed if weight is None else normed * weight).to(x.dtype)


class _Tracer(TorchDispatchMode):  # type: ignore[misc]
    """Unlike `make_fx`, it changes nothing that other threads see."""

    def __init__(self, inputs: Sequence[torch.Tensor], sizes: Sequence[Any]) -> None:
        super().__init__()
        self.steps: list[_Step] = []
        self._inputs, self._sizes = inputs, set(map(str, sizes))
        self._known = {id(each): each for each in inputs}

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if op.namespace == "prim" or op.name().startswith("aten::sym_"):  # A question about a device or a shape.
            return op(*args, **kwargs)
        if op._schema.is_mutable:
            return self._in_place(op, args, kwargs)
        if op not in LOWERINGS:
            decompose = _rms_norm if op is torch.ops.aten.rms_norm.default else decompositions().get(op, op.decompose)
            with self:
                if (result := decompose(*args, **kwargs)) is not NotImplemented:
                    return result
        if op not in LOWERINGS or LOWERINGS[op].kind is Kind.MATMUL:
            raise Decline(f"it calls {op.name()}")
        if not all(map(self._is_known, tree_leaves((args, kwargs)))):
            raise Decline("it computes with sizes, or with a tensor that it does not hold")
        result = op(*args, **kwargs)
        if not all(isinstance(each, torch.Tensor | None) for each in tree_leaves(result)):
            raise Decline("it reads the values of a tensor")
        self._known.update((id(each), each) for each in tree_leaves(result) if each is not None)
        self.steps.append(_Step(op, args, kwargs, result, torch.is_grad_enabled()))
        return result

    def _in_place(self, op: Any, args: Any, kwargs: Any) -> torch.Tensor:
        """Only a temporary that has no views may be written. It then stands for a new value."""
        name, target = op.overloadpacket.__name__, args[0]
        functional = getattr(getattr(torch.ops.aten, name[:-1], None), op._overloadname, None)
        sharing = [each for each in (*self._inputs, *self._known.values()) if _share_memory(each, target)]
        if not name.endswith("_") or functional is None or len(sharing) != 1:
            raise Decline("it writes to a tensor that is not its own temporary")
        with self:
            result = functional(*args, **kwargs)
        self.steps.append(_Step(torch.ops.aten.alias.default, (result,), {}, target))
        return target

    def _is_known(self, value: Any) -> bool:
        if isinstance(value, torch.Tensor):
            return id(value) in self._known
        return not isinstance(value, torch.SymInt | torch.SymFloat | torch.SymBool) or str(value) in self._sizes


def _twin_of(module: nn.Module, tensors: Sequence[torch.Tensor]) -> nn.Module:
    twin = object.__new__(type(module))
    vars(twin).update({name: each.copy() if isinstance(each, dict) else each for name, each in vars(module).items()})
    vars(twin).pop("forward", None)
    for (table, name), tensor in zip(tensors_of(module), tensors):
        vars(twin)[table][name] = tensor
    return twin


def _contents_of(twin: nn.Module) -> list[int]:
    held = vars(twin).values()
    return [id(item) for each in held for item in (each.values() if isinstance(each, dict) else [each])]


@contextlib.contextmanager
def _plain_pytorch() -> Iterator[None]:
    """A kernel serves later calls, under other modes. A fake operator that fails would log its traceback."""
    log, thread = logging.getLogger(FakeTensorMode.__module__), threading.get_ident()

    def is_of_another_thread(record: logging.LogRecord) -> bool:
        return record.thread != thread

    log.addFilter(is_of_another_thread)
    try:
        with (
            torch.inference_mode(False),
            torch.no_grad(),
            torch._C._DisableAutocast(),
            torch._C.DisableTorchFunction(),
            _disable_current_modes(),
        ):
            yield
    finally:
        log.removeFilter(is_of_another_thread)


def _trace(module: nn.Module, form: Form) -> tuple[list[torch.Tensor], list[_Step], torch.Tensor]:
    """The sizes are symbols with no value, so a branch on one raises."""
    shapes, held, rank = ShapeEnv(), tensors_of(module).values(), len(form.order)
    with shapes.ignore_fresh_unbacked_symbols():
        sizes = [shapes.create_unbacked_symint() for _ in range(rank - (form.width is not None))]
    for size in sizes:
        torch._check(size >= 1)
    names, shape = list(map(str, sizes)), [*sizes, form.width][:rank]
    with FakeTensorMode(shape_env=shapes):
        given = [torch.empty(shape, dtype=dtype, device=form.device) for dtype in form.dtypes]
        tensors = [torch.empty(each.shape, dtype=each.dtype, device=each.device) for each in held]
        twin, assumed = _twin_of(module, tensors), shapes.num_deferred_runtime_asserts
        before = _contents_of(twin)
        with torch.enable_grad(), torch._C._AutoDispatchBelowAutograd(), _Tracer([*given, *tensors], sizes) as tracer:
            result = type(module).forward(twin, *given)
        if _contents_of(twin) != before:
            raise Decline("it changes its own attributes")
        if not isinstance(result, torch.Tensor) or all(LOWERINGS[each.op].kind is Kind.VIEW for each in tracer.steps):
            raise Decline("it computes nothing")
        is_general = shapes.num_deferred_runtime_asserts == assumed and not shapes.guards
        is_by_rows = result.dim() == rank and list(map(str, result.shape[: len(sizes)])) == names
        is_new = not any(_share_memory(result, each) for each in (*given, *tensors))
        if not (is_general and is_by_rows and is_new):
            raise Decline("it does not map each row of its input to a row")
    return [*given, *tensors], tracer.steps, result


def _inverse(order: Sequence[int]) -> list[int]:
    return [order.index(dim) for dim in range(len(order))]


def _order_of_result(module: nn.Module, form: Form) -> list[int]:
    """A `view` that follows may rely on the stock strides. Only a real call is sure to show them."""
    shape = [*[2] * (len(form.order) - 1), form.width or 2]
    stored = (torch.ones([shape[dim] for dim in form.order], dtype=each, device=form.device) for each in form.dtypes)
    result = type(module).forward(module, *(each.permute(_inverse(form.order)) for each in stored))
    return sorted(range(result.dim()), key=lambda dim: -result.stride(dim))


def _parameter(name: str, like: torch.Tensor) -> Any:
    shape = tuple(size if isinstance(size, int) else None for size in like.shape)
    return tracer_for(name, TensorArgument(dtypes.from_torch(like.dtype), shape))


def _record(inputs: Sequence[torch.Tensor], steps: Sequence[_Step], result: torch.Tensor) -> Any:
    values = {id(each): _parameter(f"input{number}", each) for number, each in enumerate(inputs)}
    sizes = dict(zip(map(str, inputs[0].shape), values[id(inputs[0])].shape))

    def value_of(each: Any) -> Any:
        if isinstance(each, torch.SymInt):
            return sizes[str(each)]
        return values[id(each)] if isinstance(each, torch.Tensor) else each

    for op, args, kwargs, expected, _ in steps:
        made = lower(op, tree_map(value_of, args), tree_map(value_of, kwargs), expected)
        pairs = zip(expected, made) if isinstance(expected, tuple | list) else [(expected, made)]
        values.update((id(fake), value) for fake, value in pairs)
    return values[id(result)]


def kernel_for(module: nn.Module, form: Form) -> TracedKernel:
    try:
        with _plain_pytorch():
            trace, order = _trace(module, form), _order_of_result(module, form)
    except Decline:
        raise
    except Exception as error:
        raise Decline("it does not treat all rows of its input alike") from error
    code = inspect.unwrap(type(module).forward).__code__
    try:
        with recording(type(module).__name__) as session:
            session.move_to(code.co_filename, code.co_firstlineno)
            session.builder.add_result(permute(_record(*trace), order)._value)
        kernel, back = ProgramKernel(finish(session)), _inverse(order)
    except (NotLowered, Error) as error:
        raise Decline(f"it has no kernel: {getattr(error, 'message', error)}") from error
    run = kernel if order == sorted(order) else lambda *tensors: kernel(*tensors).permute(back)
    return TracedKernel(run, all(step.has_gradient for step in trace[1]))
