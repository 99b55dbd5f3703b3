"""Each operator's estimate on Ascend, against the chip's roofline: `python -m tilewright._benchmarks.ascend_ops`."""

import argparse
import os
import statistics
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from unittest import mock

import torch

import pypto
from pypto._kernel.ascend.estimate import Estimate
from pypto._kernel.ascend.simulation import Simulation
from pypto_gym import Operator, Workload, catalog
from pypto_gym._checking import as_tuple

from .. import _core
from .ops import bytes_of
from .timing import format_seconds

CHIPS = ("ascend910b", "ascend950")


@dataclass(frozen=True)
class Outcome:
    """One call of an operator, whose launches run one after another."""

    launches: list[Estimate]
    roofline_seconds: float

    @property
    def seconds(self) -> float:
        return sum(launch.seconds for launch in self.launches)

    @property
    def share(self) -> float:
        return self.roofline_seconds / self.seconds

    @property
    def limiting_pipe(self) -> str:
        return max(self.launches, key=lambda launch: launch.seconds).limiting_pipe

    @property
    def workspace_bytes(self) -> int:
        return max(launch.workspace_bytes for launch in self.launches)


def estimate(entry: Operator, workload: Workload, chip: str) -> Outcome:
    launches = []

    def run(_: Simulation, call: _core.Call, kernel: _core.AscendExecutable) -> _core.Timeline:
        timeline = kernel.simulate(call, False)
        launches.append(Estimate._of(chip, timeline))
        call.run()  # A later launch may take its loop bounds from these values, and the CPU is quicker to give them.
        return timeline

    with (
        tempfile.TemporaryDirectory() as output,
        mock.patch.dict(os.environ, TILE_FWK_OUTPUT_DIR=output),
        mock.patch.object(Simulation, "run", run),
        torch.no_grad(),
    ):
        pypto.set_runtime_options(run_mode=pypto.RunMode.SIM, soc_version=chip)
        try:
            results = as_tuple(entry.op(*workload.arguments))
        finally:
            pypto.reset_options()
    target = _core.AscendTarget.named(chip)
    moved = workload.bytes_moved or bytes_of((*workload.arguments, *results))
    return Outcome(launches, max(moved / target.bytes_per_second, workload.flops / target.flops))


def table(entries: list[Operator]) -> Iterator[str]:
    yield "| Operator | Sizes | 910B | Of the roofline | Busiest pipe | Workspace, MB | 950 | Of the roofline |"
    yield "|---" * 8 + "|"
    shares = []
    for entry in entries:
        workload = entry.workload() if entry.workload else Workload(entry.example())
        older, newer = (estimate(entry, workload, chip) for chip in CHIPS)
        shares.append((older.share, newer.share))
        yield (
            f"| `{entry.path.removeprefix('experimental/')}` | {workload.sizes} | {format_seconds(older.seconds)} "
            f"| {older.share:.1%} | {older.limiting_pipe} | {older.workspace_bytes / 1e6:.0f} "
            f"| {format_seconds(newer.seconds)} | {newer.share:.1%} |"
        )
    yield "| Geometric mean | | | {:.1%} | | | | {:.1%} |".format(*map(statistics.geometric_mean, zip(*shares)))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("name", nargs="?", default="", help="a part of the operators' names. By default, all")
    name = parser.parse_args().name
    entries = [entry for entry in catalog() if name in entry.path]
    if not entries:
        parser.error(f"no operator has '{name}' in its name. See `tilewright ops list`")
    for line in table(entries):
        print(line, flush=True)


if __name__ == "__main__":
    main()
