"""What `Kernel.compile` returns for an Ascend chip."""

from __future__ import annotations

import dataclasses
import os
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from tilewright import KernelValueError, _core
from tilewright._caller import fail

from ..._options import RunMode, store
from ..compiled import Args, Compilable, CompiledKernel, Kwargs, Targets, stage_texts
from ..explanation import Explanation, gather
from . import project
from .estimate import Estimate
from .simulation import executable_for


class _Origin(NamedTuple):
    kernel: Compilable
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    key: object


def _key_of(call: _core.Call) -> object:
    """Equal for the calls that one source suits."""
    return str(call.program), call.variant, _core.ascend_examples(call, False)


@dataclass(frozen=True)
class AscendKernel(CompiledKernel):
    """A kernel as PTO-ISA source. It suits calls whose dtypes, static dims, constants and layouts are the example's.

    Attributes:
        notes: For each line, what is slow on this chip, and which suggested tiles were not used.
    """

    notes: Explanation = field(repr=False)
    _native: _core.AscendExecutable = field(repr=False, compare=False)
    _origin: _Origin = field(repr=False, compare=False)

    @staticmethod
    def _of(kernel: Compilable, name: str, _: Targets, args: Args, kwargs: Kwargs) -> AscendKernel:
        # The recording follows the tile hints only if it is for a chip, and its body may choose another.
        kernel = kernel._with_options(store.checked("runtime", {"run_mode": RunMode.SIM, "soc_version": name}))

        def build(call: _core.Call) -> AscendKernel:
            target = _core.AscendTarget.named(call.notes.chip or name)
            native, graphs = executable_for(call, target), stage_texts(call.lower(target=target))
            notes, origin = gather(kernel.__name__, native.remarks), _Origin(kernel, args, kwargs, _key_of(call))
            return AscendKernel(kernel.__name__, target.name, native.source, graphs, notes, native, origin)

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
