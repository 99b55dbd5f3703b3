"""Pictures that the notebooks draw from your own sizes and kernels."""

import collections
import itertools
import json
import tempfile
from typing import Any

import matplotlib.pyplot as plt
from matplotlib.axes import Axes
from matplotlib.patches import Rectangle

BLUE, ORANGE, GREEN, PURPLE, GREY, INK = "#a8cbee", "#f9cb8f", "#aadbb0", "#d2bfeb", "#e9ebee", "#28313b"
_PIPES = ["MTE2", "MTE1", "M", "FIX", "V", "MTE3", "S"]  # In the order in which data passes through them.
_PIPE_COLOURS = {"M": "#e08a1e", "V": "#3b9c4c", "S": "#777777", "MTE3": "#8659c4", "FIX": "#8659c4"}


def draw_tiles(shape: tuple[int, int], tile: tuple[int, int], axes: Axes | None = None) -> None:
    """A matrix cut into tiles, each labelled with its valid shape. What overhangs the matrix is hatched."""
    axes = axes or plt.subplots(figsize=(7, 3.2))[1]
    (rows, columns), (height, width) = shape, tile
    for top, left in itertools.product(range(0, rows, height), range(0, columns, width)):
        valid = [min(height, rows - top), min(width, columns - left)]
        colour = BLUE if valid == [height, width] else ORANGE
        axes.add_patch(Rectangle((left, top), width, height, fill=False, hatch="///", edgecolor="#b5bac1"))
        axes.add_patch(Rectangle((left, top), valid[1], valid[0], facecolor=colour, edgecolor=INK))
        axes.text(left + valid[1] / 2, top + valid[0] / 2, str(valid), ha="center", va="center", fontsize=8)
    axes.set(xticks=[*range(0, columns, width), columns], yticks=[*range(0, rows, height), rows])
    axes.set_title(f"{list(shape)} in tiles of {list(tile)}", fontsize=10)
    axes.autoscale()
    axes.margins(0.01)
    axes.invert_yaxis()
    axes.set_frame_on(False)


def _lanes(estimate: Any) -> dict[tuple[str, str], list[tuple[float, float]]]:
    """The start and length of each instruction, by core and pipe."""
    with tempfile.TemporaryDirectory() as folder:
        events = json.loads(estimate.save(folder).read_text())["traceEvents"]
    cores = {event["pid"]: event["args"]["name"] for event in events if event["name"] == "process_name"}
    pipes = {event["tid"]: event["args"]["name"] for event in events if event["name"] == "thread_name"}
    lanes = collections.defaultdict(list)
    for event in events:
        if event["ph"] == "X":
            lanes[cores[event["pid"]], pipes[event["tid"]]].append((event["ts"], event["dur"]))
    return lanes


def draw_swimlane(estimate: Any, cores: tuple[str, ...] = ("AIC 0", "AIV 0", "AIV 1")) -> None:
    """When each pipe of these cores is busy, by the simulator's estimate."""
    lanes = _lanes(estimate)
    shown = [(core, pipe) for core in cores for pipe in _PIPES if (core, pipe) in lanes]
    axes = plt.subplots(figsize=(9, 1.1 + 0.3 * len(shown)), layout="constrained")[1]
    for row, (core, pipe) in enumerate(shown):
        colour = _PIPE_COLOURS.get(pipe, "#3579c1")
        axes.broken_barh(lanes[core, pipe], (row - 0.35, 0.7), facecolors=colour, edgecolors="white", linewidths=0.2)
    axes.set_yticks(range(len(shown)), [f"{core}  {pipe}" for core, pipe in shown])
    axes.set_title(str(estimate), fontsize=9)
    axes.set_xlabel("Estimated microseconds")
    axes.invert_yaxis()
    axes.spines[["top", "right"]].set_visible(False)
