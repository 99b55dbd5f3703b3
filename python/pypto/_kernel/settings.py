"""The options that change what a call does, as they stood at the end of a recording."""

from __future__ import annotations

import difflib
import os
from collections.abc import Collection, Sequence
from dataclasses import dataclass, fields, replace

from tilewright import _npu
from tilewright._caller import announce
from tilewright._toolkit import runs

from .._options import CompStage, RunMode, chips, store


@dataclass(frozen=True)
class Settings:
    run_mode: RunMode
    soc_version: str | None
    npuarch: str | None
    max_workspace_kb: int
    compile_stage: CompStage
    compile_debug_mode: int
    runtime_debug_mode: int
    dump_pass_graph: tuple[str, ...]
    dump_by_default: bool | None
    dump_by_pass: tuple[tuple[str, bool], ...]
    check_nan: bool
    enable_pass_verify: bool
    pass_verify_save_tensor: bool
    pass_verify_save_tensor_dir: str
    pass_verify_pass_filter: tuple[str, ...]
    pass_verify_error_tol: tuple[float, float]

    @staticmethod
    def current() -> Settings:
        settings = Settings(*(store.get(field.name) for field in fields(Settings)))
        chip = _npu.simulated_chip()
        has_own_chip = settings.run_mode == RunMode.SIM and settings.soc_version
        return replace(settings, run_mode=RunMode.SIM, soc_version=chip) if chip and not has_own_chip else settings

    @property
    def chip(self) -> str | None:
        """What the simulator is, if the kernel runs on it."""
        simulates = self.run_mode == RunMode.SIM or self.runtime_debug_mode == 2
        return chips.chosen(self.soc_version, self.npuarch) if simulates else None

    @property
    def is_profiled(self) -> bool:
        return self.runtime_debug_mode == 1 or runs.is_profiled()

    @property
    def named_dumps(self) -> list[str]:
        return [*self.dump_pass_graph, *(name for name, wanted in self.dump_by_pass if wanted)]

    def dumps_around(self, pass_name: str) -> bool:
        by_default = self.compile_debug_mode == 1 or bool(self.dump_by_default) or pass_name in self.dump_pass_graph
        return dict(self.dump_by_pass).get(pass_name, by_default)

    @property
    def writes_output(self) -> bool:
        in_debug_mode = self.compile_debug_mode or self.runtime_debug_mode or self.dump_by_default or self.named_dumps
        is_asked_for = os.environ.get("TILE_FWK_OUTPUT_DIR") or _npu.is_emulated()
        return bool(in_debug_mode or self.run_mode == RunMode.SIM or is_asked_for)


def warn_of_unknown_passes(named: Collection[str], passes: Sequence[str]) -> None:
    for name in named:
        if name not in passes:
            guess = "".join(f" Did you mean {near!r}?" for near in difflib.get_close_matches(name, passes, n=1))
            announce(f"there is no pass {name!r}.{guess} The passes are: {', '.join(dict.fromkeys(passes))}")
