"""The object that `jit` makes of a function."""

from __future__ import annotations

import functools
import inspect
import operator
import os
import sys
import types
import weakref
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, NoReturn, SupportsIndex, TypeVar, overload

from tilewright import KernelTypeError, KernelValueError, UnsupportedError, _core

from .._caller import announce, calling_line, fail, warn
from .._options import RunMode, store
from .._recording import hooks
from .._session import context
from . import arrays, cuda, pickling, reloading
from .annotations import Parameter, read_parameters
from .arguments import Described, as_integer, subject
from .ascend.compiled import AscendKernel
from .assumptions import Assumptions
from .compiled import CompiledKernel, CpuKernel
from .explanation import Explanation, gather
from .gradients import guard_gradients
from .host_tensor import HostTensor
from .plan import Plan, make_plan
from .skipping import Skipped, skip
from .toolkit import showing

Options = Mapping[str, Any] | None

_MANY_RECORDINGS = 64

_Answer = TypeVar("_Answer")
_Function = TypeVar("_Function", bound=Callable[..., Any])


def untraced(function: _Function) -> _Function:
    """Under torch.compile, PyTorch would otherwise try to trace it."""
    return sys.modules["torch"].compiler.disable(function) if "torch._dynamo" in sys.modules else function


class Kernel(_core.Launcher):
    """A function that `jit` compiles. Call it as you would the function."""

    __name__: str
    __qualname__: str
    __wrapped__: Callable[..., Any]

    def __init__(self, function: Callable[..., Any], options: Mapping[str, Any]) -> None:
        functools.update_wrapper(self, function)
        self._options = options
        self._redefine()

    def _set_up(self, signature: inspect.Signature, parameters: list[Parameter]) -> None:
        self.__signature__ = signature
        self._parameters = parameters
        self._recordings = 0
        self._latest_assumptions: Callable[[], Assumptions | None] = lambda: None
        reloading.follow_reloads(type(self))
        for name in ("_identity_carrier", "_state_carrier"):
            vars(self).pop(name, None)  # A decorator may have copied another kernel's.
        integers = {parameter.name for parameter in self._parameters if parameter.is_integer}
        written = inspect.unwrap(self.__wrapped__)
        guards = [_core.Guard(_core.GuardKind.Function, written)] if inspect.isfunction(written) else []
        super().__init__(self.__signature__, integers, guards)  # type: ignore[no-untyped-call]

    if TYPE_CHECKING:

        def __call__(self, *args: Any, **kwargs: Any) -> Any: ...

    @overload
    def compile(self, /, *example_args: Any, target: Literal["cpu"] = ..., **example_kwargs: Any) -> CpuKernel: ...
    @overload
    def compile(self, /, *example_args: Any, target: str, **example_kwargs: Any) -> Any: ...
    def compile(self, /, *example_args: Any, target: str = "cpu", **example_kwargs: Any) -> CompiledKernel:
        """Compiles the kernel for a call with these arguments, without running it.

        For "cpu", such a call then only launches. For an Ascend chip, such as "ascend910b" or "ascend950", the result
        can simulate, estimate and save the kernel. For "cuda", or one architecture such as "sm_90", it has the cubins.
        """
        self._refuse_nested("compiled")
        if target == "cpu":
            build = functools.partial(CpuKernel._of, self.__name__, target)
            return self._ask(build, *example_args, **example_kwargs)
        if cuda.architectures_of(str(target)):
            build_for_gpu = functools.partial(cuda.CudaKernel._of, self.__name__, target)
            return self._ask(build_for_gpu, *example_args, **example_kwargs)
        options = store.checked("runtime", {"run_mode": RunMode.SIM, "soc_version": str(target)})
        return AscendKernel._for(self._with_options(options), example_args, example_kwargs)

    def explain(self, /, *example_args: Any, **example_kwargs: Any) -> Explanation:
        """For each line, the tiles chosen for such a call, and what is not fused, vectorised or parallel, and why.

        Nothing is compiled or run.
        """
        self._refuse_nested("explained")
        return gather(
            self.__name__, self._ask(lambda call: call.lower()[-1].explain(), *example_args, **example_kwargs)
        )

    def show(self, /, *example_args: Any, **example_kwargs: Any) -> Path | None:
        """Shows the kernel in the Toolkit: inline in a notebook, and otherwise in a page whose path it returns.

        With example arguments it also times such a call, and changes no argument. Without, it shows what the calls so
        far have compiled, and the latest one's swimlane if a debug mode recorded that.
        """
        self._refuse_nested("shown")
        if example_args or example_kwargs:
            documents = self._ask(showing.of_example, *example_args, **example_kwargs)
        else:
            documents = showing.of_past_calls(self.__name__, self._recorded())
        return showing.display(self.__name__, documents)

    def _refuse_nested(self, done: str) -> None:
        if context.active():
            fail(UnsupportedError, f"'{self.__name__}' cannot be {done} while another kernel is being recorded")

    def _ask(self, question: Callable[[_core.Call], _Answer], /, *args: Any, **kwargs: Any) -> _Answer:
        """The call is prepared, but not run."""
        answers = []

        def action(call: _core.Call) -> bool:
            answers.append(question(call))
            return False

        self._launch_with(action, False, *args, **kwargs)
        return answers[0]

    def _with_options(self, options: Mapping[str, Any]) -> Kernel:
        return Kernel(self.__wrapped__, {**self._options, **options})

    def __repr__(self) -> str:
        return f"<kernel {self.__module__}.{self.__qualname__}>"

    def __setattr__(self, name: str, value: Any) -> None:
        is_definition = name in ("__code__", "__defaults__", "__kwdefaults__")
        object.__setattr__(self.__wrapped__ if is_definition else self, name, value)

    def __copy__(self) -> Kernel:
        return self

    def __deepcopy__(self, _: object) -> Kernel:
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        return pickling.find, (self._identity_carrier,), self._state_carrier

    def __reduce_ex__(self, protocol: SupportsIndex) -> str | tuple[Any, ...]:
        # The older protocols would find an attribute of the kernel by pickling the kernel.
        is_named = operator.index(protocol) < 4 and pickling.has_global_name(self)
        return self.__qualname__ if is_named else self.__reduce__()

    def __setstate__(self, carrier: Callable[[], Any]) -> None:
        if (state := pickling.state_in(carrier)) is not None:
            self._restore(state)

    @functools.cached_property
    def _identity_carrier(self) -> Callable[[], Any]:
        return pickling.identity_carrier(self, "_identity_carrier")

    @functools.cached_property
    def _state_carrier(self) -> Callable[[], Any]:
        return pickling.state_carrier(self, "_state_carrier")

    def _attributes(self) -> dict[str, Any]:
        """Those that it has from its function, or from the user."""
        return {name: value for name, value in vars(self).items() if name.endswith("__") or not name.startswith("_")}

    def _portable_state(self) -> dict[str, Any]:
        """The parameters go as they were read, since the names in an annotation may not reach the receiver."""
        return {**self._attributes(), "_options": self._options, "_parameters": self._parameters}

    def _restore(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._set_up(self.__signature__, self._parameters)

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        """A kernel in a class is a method only if its first parameter is `self`."""
        is_method = instance is not None and next(iter(self.__signature__.parameters), None) == "self"
        return types.MethodType(self, instance) if is_method else self

    # The native launch calls the rest, when it meets something that it cannot handle alone.

    def _redefine(self) -> None:
        """The function is new, or has been given other code or defaults, as by IPython's %autoreload."""
        signature = inspect.signature(self.__wrapped__)
        self._set_up(signature, read_parameters(self.__wrapped__, signature))

    def _choose(self, /, *args: Any, **kwargs: Any) -> dict[str, Any] | None:
        """Constants for the parameters that callers leave out, which hold for calls of about this size."""
        return None

    def _specialise(
        self, described: Sequence[Described], static_dims: Sequence[tuple[int, int]], choice: dict[str, Any] | None
    ) -> Plan | None:
        if context.active():
            return None
        self._recordings += 1
        if self._recordings == _MANY_RECORDINGS:
            warn(f"the kernel '{self.__name__}' has been recorded {_MANY_RECORDINGS} times, {self._why_recorded()}")
        parameters = [*self._parameters, *map(Parameter, choice or {})]
        described = [*described, *((_core.ArgumentKind.Constant, value) for value in (choice or {}).values())]
        plan = untraced(make_plan)(self.__wrapped__, parameters, self._options, described, static_dims)
        self._latest_assumptions = weakref.ref(plan.assumptions)
        return plan

    def _why_recorded(self) -> str:
        latest = self._latest_assumptions()
        if place := latest and latest.first_change():
            return f"lately because what it reads at {place} has changed. Pass that as an argument"
        return (
            "for other shapes or constants. Mark the dims that vary as DYNAMIC, and the integers that vary as "
            "SymbolicScalar"
        )

    def _inline(self, /, *args: Any, **kwargs: Any) -> Any:
        return hooks.callee(self.__wrapped__)(*args, **kwargs)

    def _skipped(self, /, *args: Any, **kwargs: Any) -> Skipped:
        return skip(self, args, kwargs)

    def _adapt(self, index: int, value: Any) -> arrays.Adapted:
        parameter = self._parameters[index]
        what = subject(self.__name__, parameter)
        if context.active():
            return arrays.Adapted(value, is_array=False)
        if parameter.is_integer:
            absent = value is None and parameter.accepts_none
            return arrays.Adapted(None if absent else as_integer(value, what), is_array=False)
        if isinstance(value, HostTensor):
            return arrays.adapt(value._array, what, is_tensor=True)._replace(marks=value._marks)
        return arrays.adapt(value, what, parameter.is_tensor)

    def _guard_gradients(self, tensors: Sequence[tuple[int, Any, bool]]) -> Callable[[Any], Any]:
        named = [(self._parameters[index].name, tensor, written) for index, tensor, written in tensors]
        return guard_gradients(self.__name__, named)

    def _refuse_call(self, /, *args: Any, **kwargs: Any) -> NoReturn:
        reason = "wrong arguments"
        try:
            self.__signature__.bind(*args, **kwargs)
        except TypeError as error:
            reason = str(error)
        parameters = [each.replace(annotation=each.empty) for each in self.__signature__.parameters.values()]
        given = f"{len(args)} by position" + (f", and {', '.join(kwargs)} by name" if kwargs else "")
        fail(
            KernelTypeError, f"{reason}: the kernel is {self.__name__}{inspect.Signature(parameters)}, and got {given}"
        )

    def _refuse_array(self, index: int, value: object) -> NoReturn:
        array = value._array if isinstance(value, HostTensor) else value
        arrays.refuse_unreadable(array, subject(self.__name__, self._parameters[index]))

    def _refuse_write(self, index: int, obstacle: str | None) -> NoReturn:
        reason = obstacle or "it is read-only. Pass a writable array, such as a copy"
        name = self._parameters[index].name
        fail(KernelValueError, f"the kernel '{self.__name__}' writes the argument '{name}', but {reason}")

    @staticmethod
    def _calling_line() -> tuple[bytes, int, bytes]:
        file, number, text = calling_line()
        return os.fsencode(file), number, text.encode(errors="replace")

    _cuda = cuda
    _allocator = staticmethod(arrays.allocator)
    _exporter = staticmethod(arrays.exporter)
    _notify = staticmethod(announce)


@overload
def jit(function: Callable[..., Any], /) -> Kernel: ...
@overload
def jit(
    *,
    host_options: Options = None,
    runtime_options: Options = None,
    codegen_options: Options = None,
    pass_options: Options = None,
    verify_options: Options = None,
    debug_options: Options = None,
) -> Callable[[Callable[..., Any]], Kernel]: ...
def jit(
    function: Callable[..., Any] | None = None,
    /,
    *,
    host_options: Options = None,
    runtime_options: Options = None,
    codegen_options: Options = None,
    pass_options: Options = None,
    verify_options: Options = None,
    debug_options: Options = None,
) -> Kernel | Callable[[Callable[..., Any]], Kernel]:
    """Makes a function a kernel: `@jit`, or `@jit(runtime_options={...})`.

    The first call runs the body to record it, then compiles it. Later calls only launch, unless a dtype, a static dim,
    a constant argument or a captured value has changed. Each dict takes the keys of the matching `set_*_options`.
    """
    options = {
        **store.checked("host", host_options),
        **store.checked("runtime", runtime_options),
        **store.checked("codegen", codegen_options),
        **store.checked("pass", pass_options),
        **store.checked("verify", verify_options),
        **store.checked("debug", debug_options),
    }

    def decorate(function: Callable[..., Any]) -> Kernel:
        if isinstance(function, Kernel):
            return Kernel(function.__wrapped__, {**function._options, **options})
        if not inspect.isfunction(function):
            fail(KernelTypeError, f"jit takes a function made by def or lambda, and options by name, not {function!r}")
        return Kernel(function, options)

    return decorate if function is None else decorate(function)
