"""An operator's `forward` and `backward`, as functions of the tile language."""

from __future__ import annotations

import contextlib
import inspect
import re
import typing
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import pypto
from pypto._kernel.annotations import Parameter
from pypto._kernel.assumptions import LibraryAssumptions
from pypto._kernel.generated import TracedKernel
from pypto._recording import ResultSlot, hooks
from pypto._recording.rewriting.control_flow import HOOKS
from pypto._session import context
from pypto._types import Declaration
from tilewright import KernelTypeError, ShapeError
from tilewright._caller import Line, fail

from ._dtypes import DataType, data_type
from ._shape import Shape, assuming_equal
from ._tensor import Tensor


class Input(NamedTuple):
    name: str
    kind: type  # Tensor, int or float.
    dtype: DataType | None = None
    dims: tuple[int | None, ...] | None = None


def _annotation(parameter: inspect.Parameter, function: Callable[..., Any]) -> Any:
    if not isinstance(parameter.annotation, str):
        return parameter.annotation
    return eval(parameter.annotation, {"Tensor": Tensor, "DataType": DataType, **function.__globals__})


def _read_input(parameter: inspect.Parameter, function: Callable[..., Any], line: Line) -> Input:
    annotation, details = _annotation(parameter, function), []
    if typing.get_origin(annotation) is typing.Annotated:
        annotation, *details = typing.get_args(annotation)
    if annotation is parameter.empty:
        annotation = Tensor if parameter.default is parameter.empty else type(parameter.default)
    if annotation not in (Tensor, int, float) or parameter.kind is not parameter.POSITIONAL_OR_KEYWORD:
        fail(
            KernelTypeError,
            f"an operator's inputs are plain parameters of type Tensor, int or float, unlike `{parameter}`. Anything "
            "else can be an attribute of the operator",
            line,
        )
    dtype = next((detail for detail in details if isinstance(detail, DataType)), None)
    return Input(parameter.name, annotation, dtype, next((each for each in details if isinstance(each, tuple)), None))


def outputs_of(returned: Any) -> list[Any]:
    return list(returned) if type(returned) in (tuple, list) else [] if returned is None else [returned]


class _Open:
    def __init__(self) -> None:
        self.operators: list[object] = []


@contextlib.contextmanager
def inside(operator: object) -> Iterator[bool]:
    """Marks a method of the operator as being recorded. Gives whether one already was."""
    operators = context.state(_Open).operators if context.active() else []
    operators.append(operator)
    try:
        yield any(each is operator for each in operators[:-1])
    finally:
        operators.pop()


@dataclass(frozen=True)
class Method:
    """`run` takes the inputs, with our tensors, and returns the outputs."""

    name: str
    operator_name: str
    signature: inspect.Signature
    inputs: list[Input]
    line: Line
    run: Callable[..., Any]
    _kernels: dict[tuple[int, ...], TracedKernel] = field(default_factory=dict, init=False)
    assumptions: LibraryAssumptions = field(default_factory=LibraryAssumptions, init=False)
    """While they hold, the operator's library computes what the method does."""

    @staticmethod
    def of(operator: Any, operator_name: str, name: str, bound: Any = None) -> Method:
        bound = bound or getattr(operator, name)
        function = inspect.unwrap(getattr(bound, "__func__", bound))
        line = Line.at(function.__code__.co_filename, function.__code__.co_firstlineno)
        signature = inspect.signature(bound)
        inputs = [_read_input(parameter, function, line) for parameter in signature.parameters.values()]
        if not any(each.kind is Tensor for each in inputs):
            fail(KernelTypeError, f"`{name}` must take at least one Tensor", line)

        def run(*arguments: Any) -> Any:
            call = hooks.callee(hooks.outside(bound)) if context.active() else bound
            with inside(operator):
                return _with_inferences(operator, call, arguments, line) if name == "forward" else call(*arguments)

        return Method(name, operator_name, signature, inputs, line, run)

    @property
    def tensors(self) -> list[Input]:
        return [each for each in self.inputs if each.kind is Tensor]

    @property
    def file_name(self) -> str:
        """In snake case, where the likes of ReLU are one word."""
        words = re.findall(r"(?:[A-Z][a-z][A-Z]{2}(?![a-z])|[A-Z]+(?![a-z])|[A-Z]?[a-z]+)\d*|\d+", self.operator_name)
        return "_".join(words).lower()

    def bind(self, args: Sequence[Any], kwargs: dict[str, Any]) -> list[Any]:
        try:
            bound = self.signature.bind(*args, **kwargs)
        except TypeError as error:
            names = ", ".join(self.signature.parameters)
            fail(KernelTypeError, f"{error}: the method is {self.operator_name}.{self.name}({names})")
        bound.apply_defaults()
        return list(bound.args)

    def record_body(self, *arguments: Any) -> Any:
        """Takes and returns the language's tensors. An input that was written is returned as it is, with no copy."""
        returned = self.run(*(Tensor._wrap(each) if isinstance(each, pypto.Tensor) else each for each in arguments))

        def result(output: Any) -> Any:
            if output is None:
                return None
            if not isinstance(output, Tensor):
                text = f"`{self.name}` must return a Tensor or a tuple of them, and not a {type(output).__name__}"
                fail(KernelTypeError, text, self.line)
            value = output._recorded()
            slot = next((slot for slot, argument in enumerate(arguments) if argument is value), None)
            return ResultSlot(slot) if slot is not None and "was_written" in vars(value) else pypto.clone(value)

        return tuple(map(result, returned)) if type(returned) in (tuple, list) else result(returned)

    def kernel(self, arguments: Sequence[Any]) -> TracedKernel:
        """The kernel for arrays of these ranks, whose dims are all dynamic."""
        ranks = tuple(getattr(value, "ndim", 0) for each, value in zip(self.inputs, arguments) if each.kind is Tensor)
        if ranks not in self._kernels:
            declarations = (Declaration((pypto.DYNAMIC,) * rank) for rank in ranks)
            parameters = [
                Parameter(each.name, is_tensor=True, declaration=next(declarations))
                if each.kind is Tensor
                else Parameter(each.name, is_integer=each.kind is int)
                for each in self.inputs
            ]
            self._kernels[ranks] = TracedKernel(
                self.operator_name, parameters, self.record_body, self.line[:2], signature=self.signature
            )
        return self._kernels[ranks]

    def _kernel_for(self, args: Sequence[Any], kwargs: dict[str, Any]) -> TracedKernel:
        return self.kernel(self.bind(args, kwargs))


def _infer(method: Callable[..., Any], arguments: Sequence[Any]) -> Any:
    if not context.active():
        return method(*arguments)
    rewritten = hooks.callee(method)
    with assuming_equal(HOOKS not in getattr(getattr(rewritten, "__code__", None), "co_freevars", ())):
        return rewritten(*arguments)


def _with_inferences(operator: Any, forward: Callable[..., Any], arguments: Sequence[Any], line: Line) -> Any:
    """Runs `forward`, after the assertions of `infer_dtype` and `infer_shape`, and holds it to their answers."""
    tensors = [argument for argument in arguments if isinstance(argument, Tensor)]
    dtypes = shapes = None
    if hasattr(operator, "infer_dtype"):
        dtypes = _infer(operator.infer_dtype, [tensor.dtype for tensor in tensors])
    if hasattr(operator, "infer_shape"):
        shapes = _infer(operator.infer_shape, [tensor.shape for tensor in tensors])
    returned = forward(*arguments)
    outputs = [output for output in outputs_of(returned) if isinstance(output, Tensor)]
    is_single = isinstance(returned, Tensor)
    if dtypes is not None:
        wanted, actual = [data_type(each) for each in outputs_of(dtypes)], [output.dtype for output in outputs]
        if wanted != actual:
            fail(KernelTypeError, f"`infer_dtype` gives {wanted}, but `forward` returns {actual}", line)
    if shapes is not None:
        expected = [shapes] if is_single else list(shapes)
        agreements = [Shape(output.shape) == shape for output, shape in zip(outputs, expected)]
        if len(expected) != len(outputs) or any(agrees is False for agrees in agreements):
            fail(
                ShapeError,
                f"`infer_shape` gives {expected}, but `forward` returns {[each.shape for each in outputs]}",
                line,
            )
        for agrees in agreements:
            if agrees is not True:
                pypto.check(agrees, "`forward` returns another shape than `infer_shape` gives")
    return returned
