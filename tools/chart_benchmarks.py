"""Draws docs/performance.svg from files that `tilewright bench --json` wrote. Needs matplotlib."""

import argparse
import json
from pathlib import Path
from typing import Any

import matplotlib.pyplot as plt

SUITES = ("vector", "attention", "assorted", "matmul")
OURS, BASELINE, ROOFLINE = "#2a6fbb", "#d9822b", "#555555"


def draw(rows: list[dict[str, Any]], path: Path) -> None:
    """Each row's speeds, as multiples of its baseline's."""
    plt.rcParams.update({"font.size": 8, "svg.fonttype": "none", "svg.hashsalt": "tilewright"})
    figure, panels = plt.subplots(1, 2, figsize=(11, 7), layout="constrained")
    for axes, suites in zip(panels, (SUITES[:-1], SUITES[-1:])):
        shown = [row for suite in suites for row in rows if row["suite"] == suite and row["speedup"]]
        for position, row in enumerate(shown):
            low, median, high = (row["speedup"][key] for key in ("low", "median", "high"))
            spread = [[median - low], [high - median]]
            axes.barh(position, median - 1, left=1, xerr=spread, color=OURS, error_kw={"lw": 0.6}, label="Tilewright")
            if "floor" in row["figures"]:
                axes.plot(median / row["figures"]["floor"], position, "D", color=ROOFLINE, ms=3, label="roofline")
        axes.axvline(1, color=BASELINE, label="the fastest PyTorch")
        axes.set_yticks(range(len(shown)), [row["name"] for row in shown])
        axes.set(xscale="log", xlim=(0.7, 40), ylim=(len(shown) - 0.4, -0.6), xlabel="speed, relative to the baseline")
        axes.set_xticks([1, 2, 4, 8, 16, 32], ["1x", "2x", "4x", "8x", "16x", "32x"])
        axes.minorticks_off()
        axes.grid(axis="x", alpha=0.3)
    handles, labels = panels[0].get_legend_handles_labels()
    legend = dict(zip(labels, handles))
    figure.legend(legend.values(), legend.keys(), loc="outside upper center", ncols=3, frameon=False)
    figure.savefig(path, metadata={"Date": None, "Creator": None} if path.suffix == ".svg" else None)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("results", type=Path, nargs="+")
    parser.add_argument("--output", type=Path, default=Path("docs/performance.svg"))
    options = parser.parse_args()
    draw([row for file in options.results for row in json.loads(file.read_text())["rows"]], options.output)


if __name__ == "__main__":
    main()
