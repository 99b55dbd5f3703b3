"""Chooses the dtypes and ranks that a library has code for. With no example to go by, it tries the likely ones."""

from __future__ import annotations

import dataclasses
import inspect
import itertools
import re
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import pypto
from pypto import _recording
from pypto._kernel.calling import Calling
from pypto._kernel.export import saving
from pypto._options import store
from pypto._recording import Argument, FloatArgument, IntegerArgument, Recording, TensorArgument
from pypto._types import data_type_of
from tilewright import Error, InternalError, KernelTypeError, UnsupportedError, _core
from tilewright._caller import fail

from ._config import CompileConfig
from ._dtypes import IN_LANGUAGE, DataType, data_type, is_float
from ._methods import Method, outputs_of
from ._tensor import Tensor

_USUAL_DTYPES = (DataType.FLOAT32, DataType.FLOAT16, DataType.BFLOAT16)
_CHEAP_DTYPES = (DataType.FLOAT64, DataType.INT32, DataType.INT64)  # Worth having where one kernel serves every rank.
_GRADIENT_RULE = re.compile(r"^ *backpropagate ", re.MULTILINE)
_REFUSALS = (Error, AssertionError, IndexError, TypeError, ValueError)


class Type(NamedTuple):
    dtype: DataType
    dims: tuple[int | None, ...]  # None is any size.

    @staticmethod
    def of_rank(dtype: DataType, rank: int) -> Type:
        return Type(dtype, (None,) * rank)


Types = tuple[Type, ...]  # One for each tensor input.


class Recorded(NamedTuple):
    types: Types
    calling: Calling
    overload: _core.Overload

    def output_types(self) -> list[Type]:
        slots = self.overload.program.parameters
        outputs = [slots[output.parameter_index] for output in outputs_of(self.calling.returns) if output is not None]
        return [Type(data_type(data_type_of(each.dtype)), tuple(each.shape)) for each in outputs]


class Recorder:
    """Records one method for types that it may refuse."""

    def __init__(self, method: Method) -> None:
        self.method = method
        self.refusals: list[Exception] = []

    def _attempt(self, body: Callable[..., Any], arguments: dict[str, Argument]) -> Recording | None:
        try:
            with store.kernel_scope({}):
                recording = _recording.record_body(body, self.method.operator_name, self.method.line[:2], arguments)
        except InternalError:
            raise
        except _REFUSALS as refusal:
            self.refusals.append(refusal)
            return None
        self.method.assumptions.add(recording.reads)
        return recording

    def _numbers(self) -> dict[str, Argument]:
        defaults = {name: each.default for name, each in self.method.signature.parameters.items()}
        values = {name: 1.0 if value is inspect.Parameter.empty else value for name, value in defaults.items()}
        return {
            each.name: IntegerArgument() if each.kind is int else FloatArgument(float(values[each.name]))
            for each in self.method.inputs
            if each.kind is not Tensor
        }

    def record(self, types: Types) -> Recorded | None:
        method, numbers = self.method, self._numbers()
        tensors = (TensorArgument(IN_LANGUAGE[dtype], dims) for dtype, dims in types)
        arguments = {each.name: numbers.get(each.name) or next(tensors) for each in method.inputs}
        recording = self._attempt(method.record_body, arguments)
        if recording is None:
            return None
        for name in recording.specialised_floats:
            if method.signature.parameters[name].default is inspect.Parameter.empty:
                text = (
                    f"Python needs the value of `{name}` while compiling, so give it a default or make it an attribute"
                )
                fail(UnsupportedError, text, method.line)
        calling = Calling(method.signature, arguments, recording.specialised_floats, recording.returns, 0)
        return Recorded(types, calling, saving.completed(_core.Overload.of_program(recording.program), calling))

    def _formula(self, dtypes: Sequence[DataType], rank: int) -> str | None:
        """The inputs are the layers of one tensor, so that they are known to have one shape."""
        method, numbers = self.method, self._numbers()

        def body(layers: pypto.Tensor, *scalars: Any) -> Any:
            tensors = [pypto.cast(pypto.clone(layers[at]), IN_LANGUAGE[dtype]) for at, dtype in enumerate(dtypes)]
            remaining = {True: iter(tensors), False: iter(scalars)}
            returned = method.record_body(*(next(remaining[each.kind is Tensor]) for each in method.inputs))
            return tensors, returned

        arguments = {"_layers": TensorArgument(pypto.DT_FP32, (len(dtypes), *[None] * rank)), **numbers}
        recording = self._attempt(body, arguments)
        return None if recording is None else _core.pointwise_formula(recording.program, rank)

    def flattened(self, dtypes: Sequence[DataType]) -> list[Recorded]:
        """Code for every rank, if the method does the same at each position whatever the rank."""
        if any(each.dims is not None for each in self.method.tensors):
            return []
        refusals = list(self.refusals)
        formula = self._formula(dtypes, 1)
        is_pointwise = formula is not None and all(self._formula(dtypes, rank) == formula for rank in range(2, 8))
        flat = self.record(tuple(Type.of_rank(dtype, 1) for dtype in dtypes)) if is_pointwise else None
        self.refusals = refusals
        if flat is None:
            return []
        flat.overload.flattens = True
        if self._formula(dtypes, 0) == formula:
            return [flat]
        return [*filter(None, [self.record(tuple(Type(dtype, ()) for dtype in dtypes))]), flat]

    def function(self, recorded: Sequence[Recorded]) -> saving.Function:
        """The first decides what the function returns, and so which of the others can join it."""
        if not recorded:
            raise self.refusals[0]
        calling = recorded[0].calling
        overloads = [each.overload for each in recorded if each.calling.returns == calling.returns]
        return saving.Function(self.method.name, calling, overloads, self.method.line[:2])


def _dim_choices(method: Method, ranks: Sequence[int], are_equal: bool) -> Iterator[list[tuple[int | None, ...]]]:
    """Later inputs are like the first, or are matrices or vectors of weights. Matrices go first, as the likeliest."""
    free = sum(each.dims is None for each in method.tensors)
    for first in sorted(set(ranks), key=lambda rank: (rank != 2, rank))[: None if free else 1]:
        options = [first] if are_equal else sorted({first, 2, 1}, reverse=True)
        for others in itertools.combinations_with_replacement(options, max(free - 1, 0)):
            chosen = iter((first, *others))
            yield [(None,) * next(chosen) if each.dims is None else each.dims for each in method.tensors]


def _in_place(forward: Method) -> Method:
    def run(*arguments: Any) -> Any:
        target = next(each for each in arguments if isinstance(each, Tensor))
        returned = forward.run(*arguments)
        first, *others = outputs_of(returned)
        if first.dtype is not target.dtype:
            raise TypeError("the result does not fit its input")
        others = [each.clone() for each in others]
        target[...] = first
        return (target, *others) if others else target

    return dataclasses.replace(forward, name="forward_inplace", run=run)


def backward_sources(forward: Method, backward: Method, output_count: int) -> list[int]:
    """For each input of `backward` after the gradients, its position among the inputs of `forward`."""
    names, wanted = [each.name for each in forward.inputs], backward.inputs[output_count:]
    sources = [names.index(each.name) if each.name in names else at for at, each in enumerate(wanted)]
    kinds = [Tensor] * output_count + [forward.inputs[at].kind if at < len(names) else None for at in sources]
    if kinds != [each.kind for each in backward.inputs]:
        text = f"`backward` takes a gradient for each of the {output_count} outputs, then any of: {', '.join(names)}"
        fail(KernelTypeError, text, backward.line)
    return sources


class Overloads:
    """The functions of one operator's library."""

    def __init__(self, forward: Method, backward: Method | None, config: CompileConfig) -> None:
        self._forward, self._config = Recorder(forward), config
        self._flat: dict[tuple[DataType, ...], list[Recorded]] = {}
        for dtype in config.dtypes or _USUAL_DTYPES + _CHEAP_DTYPES:
            dtypes = tuple(each.dtype or dtype for each in forward.tensors)
            if dtypes not in self._flat and (
                (flat := self._forward.flattened(dtypes)) or config.dtypes or dtype in _USUAL_DTYPES
            ):
                self._flat[dtypes] = flat
        self.recorded = [each for dtypes, flat in self._flat.items() for each in flat or self._by_rank(dtypes)]
        self.functions = [self._forward.function(self.recorded)]
        self.details: dict[str, Any] = {"broadcasts": self._broadcasts()}
        self._add_in_place(forward)
        if backward is not None:
            self._add_backward(forward, backward)

    def _by_rank(self, dtypes: tuple[DataType, ...]) -> list[Recorded]:
        choices = _dim_choices(self._forward.method, self._config.ranks, are_equal=bool(self._flat[dtypes]))
        return list(filter(None, (self._forward.record(tuple(map(Type, dtypes, dims))) for dims in choices)))

    def for_derivation(self) -> list[Recorded]:
        """A custom backward for a part of the operator may heed shapes, even though the forward does not."""
        recorded: list[Recorded] = []
        for dtypes, flat in self._flat.items():
            has_rule = any(_GRADIENT_RULE.search(str(each.overload.program)) for each in flat)
            own = [each for each in self.recorded if tuple(dtype for dtype, _ in each.types) == dtypes]
            recorded += self._by_rank(dtypes) if has_rule else own
        return recorded

    def _writes(self) -> bool:
        given = len(self._forward.method.inputs)
        return any(slot.is_written for each in self.recorded for slot in each.overload.program.parameters[:given])

    def _broadcasts(self) -> bool:
        """Whether calling it is the same as first broadcasting its inputs together."""
        dtypes = [dtype for dtype, _ in self.recorded[0].types]
        if len(dtypes) < 2 or not all(self._flat.values()) or self._writes():
            return False
        for widest in range(len(dtypes)):
            recorded = self._forward.record(
                tuple(Type.of_rank(dtype, 1 + (at == widest)) for at, dtype in enumerate(dtypes))
            )
            if recorded is None or any(len(dims) != 2 for _, dims in recorded.output_types()):
                return False
        return True

    def _add_in_place(self, forward: Method) -> None:
        recorder = Recorder(_in_place(forward))
        if all(self._flat.values()) and not self._writes() and self.recorded[0].output_types():
            recorded = [each for dtypes in self._flat for each in recorder.flattened(dtypes)]
            self.functions += [recorder.function(recorded)] if recorded else []

    def _add_backward(self, forward: Method, backward: Method) -> None:
        sources = backward_sources(forward, backward, len(self.recorded[0].output_types()))

        def types_after(call: Recorded) -> Types:
            inputs = dict(zip((each.name for each in forward.tensors), call.types))
            saved = [inputs[forward.inputs[at].name] for at in sources if forward.inputs[at].kind is Tensor]
            return (*call.output_types(), *saved)

        recorder = Recorder(backward)
        recorded: list[Recorded] = []
        for dtypes, flat in self._flat.items():
            if any(map(is_float, dtypes)):
                everywhere = flat and recorder.flattened([dtype for dtype, _ in types_after(flat[-1])])
                recorded += everywhere or filter(
                    None, (recorder.record(types_after(each)) for each in self._by_rank(dtypes))
                )
        if not recorded and not recorder.refusals:
            return
        self.functions.append(recorder.function(recorded))
        if len(outputs_of(recorded[0].calling.returns)) != len(forward.tensors):
            text = f"`backward` must return a gradient, or None, for each of the {len(forward.tensors)} tensor inputs"
            fail(KernelTypeError, text, backward.line)
        self.details["backward_inputs"] = sources
