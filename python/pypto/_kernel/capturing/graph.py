"""The object that `capture` returns."""

from __future__ import annotations

import itertools
import numbers
import sys
from collections.abc import Callable, Sequence
from types import TracebackType
from typing import Any

from tilewright import KernelTypeError, UnsupportedError, _core, _npu
from tilewright._caller import announce, at_caller, fail
from tilewright._interop import arrays, npu
from tilewright._interop.tracers import refuse_tracers

from ..._session import context
from .. import cuda
from ..assumptions import CapturedAssumptions
from ..host_tensor import HostTensor
from .operator_calls import OperatorCall
from .placeholder import NumberPlaceholder
from .sizes import SizeRead
from .torch_watch import TorchWatch


class Graph:
    """The launches of one `with pypto.capture()` block. Its length is their number."""

    # For a block that runs under no tracer, and whose launches suit any sizes that its replays are given.
    _trusts_sizes = False

    def __init__(self) -> None:
        self._native = _core.CapturedGraph()
        self._assumptions = CapturedAssumptions()
        self._watch: TorchWatch | None = None
        self._size_checks: list[tuple[Callable[[Sequence[tuple[int, ...]]], None], int]] = []

    def __enter__(self) -> Graph:
        if context.active():
            fail(UnsupportedError, "a capture belongs in the code that calls kernels, not inside one")
        at_caller(self._native.begin)
        self._assumptions.begin()
        self._native.trust(self._trusts_sizes)
        if sys.modules.get("torch"):
            self._watch = TorchWatch(self._native, self._trusts_sizes)
        return self

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        watch, self._watch = self._watch, None
        succeeded = False
        try:
            uses = watch.stop() if watch else []
            if watch and kind is None:
                watch.elements.check(self._native.touches)
                self._watch_sizes(uses)
            succeeded = kind is None
        finally:
            self._native.end(succeeded)
            self._assumptions.end()

    def _watch_sizes(self, uses: Sequence[SizeRead | OperatorCall]) -> None:
        for use in uses:
            # Not kept, so that an input's memory is freed once it has been replaced.
            tensors, use.tensors = use.tensors, []
            if any(map(self._native.changes, tensors)):
                for tensor in tensors:
                    name = f"a tensor whose size is used at {use.line.file}:{use.line.number}"
                    at_caller(self._native.watch_sizes, tensor, name, use.mask)
                self._size_checks.append((use.check, len(tensors)))

    def input(self, name: str, value: Any) -> Any:
        """Names an array, an integer or a float that `replay` may replace. Pass what this returns to kernels.

        For an array that is the array itself. For a number it is a placeholder, which only a kernel can read.
        """
        if not isinstance(name, str):
            fail(KernelTypeError, f"an input's name must be a string, but got {type(name).__name__}")
        what = f"the input {name!r}"
        if not isinstance(value, numbers.Real):
            array = self._plain_array(value, what)
            at_caller(self._native.add_array_input, self, name, array)
            if self._watch:
                self._watch.note_input(array)
            return value
        number = self._as_integer(value, what) if isinstance(value, numbers.Integral) else float(value)
        placeholder = NumberPlaceholder(name, number)
        at_caller(self._native.add_number_input, name, placeholder, number)
        if self._watch:
            self._watch.note_input(number)
        return placeholder

    def output(self, *tensors: Any) -> None:
        """Has `replay` return these results of captured launches, after any that were named before."""
        for tensor in tensors:
            at_caller(self._native.add_output, self, tensor)

    def replay(self, /, **inputs: Any) -> Any:
        """Runs the launches again. The inputs that are given replace the earlier ones, from now on.

        Returns the output, a tuple if there are several, or None. The next replay may overwrite them.
        """
        if _npu.capturing_graph():
            fail(
                UnsupportedError,
                "under `tilewright run`, an NPUGraph cannot capture a replay. Call the kernels instead",
            )
        if not self._assumptions.hold():
            self._assumptions.refuse()
        outputs = at_caller(self._native.replay, self, inputs)
        return tuple(outputs) if len(outputs) > 1 else outputs[0] if outputs else None

    def _replace(self, inputs: dict[str, Any]) -> None:
        """Lets go of the inputs that these replace, with no replay."""
        at_caller(self._native.replace, self, inputs)

    def __len__(self) -> int:
        return self._native.launch_count

    def __repr__(self) -> str:
        return f"<graph of {len(self)} launch{'' if len(self) == 1 else 'es'}>"

    # The native graph calls the rest.

    def _check_sizes(self, shapes: Sequence[tuple[int, ...]]) -> None:
        rest = iter(shapes)
        for check, count in self._size_checks:
            check(list(itertools.islice(rest, count)))

    @staticmethod
    def _moved(result: Any, replacement: Any) -> Any:
        torch = sys.modules["torch"]
        with torch.inference_mode(result.is_inference()), torch.no_grad():
            return result.set_(replacement)

    @staticmethod
    def _refuse_tracers() -> None:
        refuse_tracers("a replay")

    @staticmethod
    def _plain_array(value: Any, what: str) -> Any:
        array = value._array if isinstance(value, HostTensor) else value
        if not arrays.is_instance(array, "torch", "Tensor") and not arrays.is_instance(array, "numpy", "ndarray"):
            fail(KernelTypeError, f"{what} must be a PyTorch tensor or a NumPy array, but got {type(array).__name__}")
        adapted = arrays.adapt(array, what, is_tensor=True)
        if adapted.obstacle:
            fail(UnsupportedError, f"{what} is read through a copy, which a replay would not renew: {adapted.obstacle}")
        return adapted.value

    @staticmethod
    def _as_integer(value: Any, what: str) -> int:
        if not hasattr(value, "__index__"):
            fail(KernelTypeError, f"{what} was captured as an integer, but got {value!r}")
        return arrays.as_integer(value, what)

    @staticmethod
    def _as_float(value: Any, what: str) -> float:
        if not isinstance(value, numbers.Real):
            fail(KernelTypeError, f"{what} was captured as a float, but got {value!r}")
        return float(value)

    _cuda = cuda
    _npu = npu
    _allocator = staticmethod(arrays.allocator)
    _notify = staticmethod(announce)


def capture() -> Graph:
    """`with capture() as graph:` records the kernels that this thread launches, which also run as usual.

    `graph.replay()` then runs them again in one native call. It repeats nothing else that the block did.
    """
    return Graph()
