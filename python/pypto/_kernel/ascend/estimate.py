"""What the simulator's cost model says of one launch."""

from __future__ import annotations

import os
from dataclasses import dataclass, field
from pathlib import Path

from tilewright import KernelValueError, _core
from tilewright._caller import fail
from tilewright._toolkit.runs import SWIMLANE


@dataclass(frozen=True)
class Estimate:
    """The time that a launch would take on a chip. It comes from a model, and not from an NPU.

    Attributes:
        target: The chip.
        seconds: From the launch until the last core has finished.
        utilisation: For each pipe that does anything, such as "AIC.M" or "AIV.MTE2", the share of that time for which
            it is busy, as a mean over the cores of its kind.
        limiting_pipe: The pipe that is busy for longest on any one core.
        hbm_bytes: What moves between HBM and the L2 cache, which starts empty.
        workspace_bytes: The device memory that the launch needs for its temporaries.
    """

    target: str
    seconds: float
    utilisation: dict[str, float]
    limiting_pipe: str
    hbm_bytes: int
    workspace_bytes: int
    _timeline: _core.Timeline = field(repr=False, compare=False)

    @staticmethod
    def _of(target: str, timeline: _core.Timeline) -> Estimate:
        seconds, shares = timeline.microseconds / 1e6, dict(timeline.utilisation)
        return Estimate(
            target, seconds, shares, timeline.limiting_pipe, timeline.hbm_bytes, timeline.workspace_bytes, timeline
        )

    def __str__(self) -> str:
        busiest = sorted(self.utilisation.items(), key=lambda item: -item[1])[:4]
        shares = ", ".join(f"{pipe} {share:.0%}" for pipe, share in busiest)
        return f"{self.seconds * 1e6:,.1f} us on {self.target}, limited by {self.limiting_pipe} (busy: {shares})"

    def save(self, path: str | os.PathLike[str] = SWIMLANE) -> Path:
        """Writes each core's and pipe's timeline in Chrome's trace format, to a file or into a folder."""
        given = Path(path).expanduser()
        file = given / SWIMLANE if given.is_dir() else given
        try:
            file.write_text(self._timeline.swimlane(), encoding="utf-8")
        except OSError as error:
            fail(KernelValueError, f"cannot write {file}: {error.strerror}")
        return file
