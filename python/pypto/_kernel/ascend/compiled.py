"""What `Kernel.compile` returns for an Ascend chip."""

from __future__ import annotations

import dataclasses
import os
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from tilewright import KernelValueError, _core

from ..._caller import fail
from ..compiled import CompiledKernel, stage_texts
from ..explanation import Explanation, gather
from . import project
from .estimate import Estimate

if TYPE_CHECKING:
    from ..kernel import Kernel


class _Origin(NamedTuple):
    kernel: Kernel
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    key: object


def _key_of(call: _core.Call) -> object:
    """Equal for the calls that one source suits. The hints that a recording follows are not in its text."""
    return call.recorded_text, call.variant, _core.ascend_examples(call, False)


@dataclass(frozen=True)
class AscendKernel(CompiledKernel):
    """A kernel as PTO-ISA source. It suits calls whose dtypes, static dims, constants and layouts are the example's.

    Attributes:
        notes: For each line, what is slow on this chip, and which suggested tiles were not used.
    """

    notes: Explanation = field(repr=False)
    _native: _core.AscendKernel = field(repr=False, compare=False)
    _origin: _Origin = field(repr=False, compare=False)

    @staticmethod
    def _for(kernel: Kernel, args: tuple[Any, ...], kwargs: dict[str, Any]) -> AscendKernel:
        def build(call: _core.Call) -> AscendKernel:
            name, chip = kernel.__name__, call.notes.chip or kernel._options["soc_version"]
            native, graphs = _core.AscendKernel(call, chip), stage_texts(call.lower(chip=chip))
            origin = _Origin(kernel, args, kwargs, _key_of(call))
            return AscendKernel(name, chip, native.source, graphs, gather(name, native.remarks), native, origin)

        return kernel._ask(build, *args, **kwargs)

    def simulate(self, /, *args: Any, **kwargs: Any) -> Any:
        """Calls the kernel on the simulator, which runs `source` and raises `SimulationError` if that breaks a rule."""

        def run(call: _core.Call) -> bool:
            self._simulate(call, computes_values=True)
            return True

        return self._origin.kernel._launch_with(run, True, *args, **kwargs)

    def estimate(self, /, *args: Any, **kwargs: Any) -> Estimate:
        """Times a call, by default the example, and changes no argument. Tensors of data may be left unfilled."""
        origin = self._origin
        if not args and not kwargs:
            args, kwargs = origin.args, origin.kwargs
        timed: Estimate = origin.kernel._ask(lambda call: self._simulate(call, computes_values=False), *args, **kwargs)
        return timed

    def with_source(self, source: str) -> AscendKernel:
        """The same kernel with an edited source, to simulate or save. Its entry must keep its name and parameters."""
        return dataclasses.replace(self, source=source, _native=self._native.with_source(source))

    def save(self, folder: str | os.PathLike[str]) -> Path:
        """Writes a CMake project for CANN and for the simulator. Its test has the example call's results on the CPU."""
        origin = self._origin
        files = origin.kernel._ask(lambda call: project.files(self._native, call), *origin.args, **origin.kwargs)
        return project.write(Path(folder).expanduser(), files)

    def _simulate(self, call: _core.Call, computes_values: bool) -> Estimate:
        if _key_of(call) != self._origin.key:
            fail(
                KernelValueError,
                f"'{self.name}' was compiled for other dtypes, static dims, constants or layouts than this call has. "
                "Compile it with these arguments",
            )
        return Estimate._of(self.target, self._native.simulate(call, computes_values))
