"""Draws the files in images/. From tutorials/: python -m course.figures"""

import itertools
from collections.abc import Callable
from pathlib import Path

import matplotlib.pyplot as plt
import torch
from matplotlib.axes import Axes
from matplotlib.patches import FancyBboxPatch, Rectangle

import pypto

from .pictures import BLUE, GREEN, GREY, INK, ORANGE, PURPLE, draw_swimlane, draw_tiles

FIGURES: list[Callable[[], None]] = []


def figure(draw: Callable[[], None]) -> Callable[[], None]:
    FIGURES.append(draw)
    return draw


class Sketch:
    """Boxes, arrows and grids on squared paper, with y going down."""

    def __init__(self, width: float, height: float) -> None:
        self.axes: Axes = plt.subplots(figsize=(width * 0.6, height * 0.6), layout="constrained")[1]
        self.axes.set(xlim=(0, width), ylim=(height, 0), aspect="equal")
        self.axes.axis("off")

    def text(self, x: float, y: float, text: str, align: str = "center") -> None:
        self.axes.text(x, y, text, ha=align, va="center", fontsize=9, color=INK)

    def box(self, x: float, y: float, width: float, text: str, colour: str, height: float = 0.8) -> FancyBboxPatch:
        corner = (x - width / 2, y - height / 2)
        box = FancyBboxPatch(corner, width, height, "round,pad=0,rounding_size=0.1", fc=colour, ec=INK, lw=0.6)
        self.axes.add_patch(box)
        self.text(x, y, text)
        return box

    def arrow(self, start: FancyBboxPatch, end: FancyBboxPatch, bend: float = 0) -> None:
        tail, head = ((b.get_x() + b.get_width() / 2, b.get_y() + b.get_height() / 2) for b in (start, end))
        style = {"arrowstyle": "-|>", "color": INK, "patchA": start, "patchB": end}
        self.axes.annotate("", head, tail, arrowprops=style | {"connectionstyle": f"arc3,rad={bend}"})

    def chain(self, *boxes: FancyBboxPatch) -> None:
        for start, end in itertools.pairwise(boxes):
            self.arrow(start, end)

    def grid(self, x: float, y: float, rows: str, title: str, cell: float = 0.5) -> None:
        """`rows` has a word for each row, and a colour's initial for each cell."""
        colours = {"b": BLUE, "o": ORANGE, "g": GREEN, "p": PURPLE, ".": GREY}
        for row, word in enumerate(rows.split()):
            for column, letter in enumerate(word):
                corner = (x + column * cell, y + row * cell)
                self.axes.add_patch(Rectangle(corner, cell, cell, fc=colours[letter], ec=INK, lw=0.5))
        self.text(x + len(rows.split()[0]) * cell / 2, y - 0.35, title)


@figure
def stack() -> None:
    sketch = Sketch(14, 6.8)
    sketch.box(8.2, 0.6, 11, "Your model, in PyTorch", PURPLE)
    sketch.box(8.2, 1.6, 11, "A kernel, in PyPTO's tile language", GREEN)
    sketch.box(8.2, 2.6, 11, "Tilewright: tiling, fusion, scheduling", GREEN)
    columns = [
        ["PTO-ISA C++", "CANN: bisheng, runtime", "An Ascend NPU"],
        ["PTO-ISA C++", "g++ or clang++", "The simulator"],
        ["SIMD C++", "g++ or clang++", "Your CPU"],
    ]
    for column, layers in enumerate(columns):
        for row, text in enumerate(layers):
            sketch.box(4.45 + 3.75 * column, 3.6 + row, 3.5, text, BLUE if column else GREY)
    for row, name in enumerate(["Framework", "Language", "Tile compiler", "Source", "Toolchain", "Machine"]):
        sketch.text(0.2, 0.6 + row, name, "left")
    sketch.text(10, 6.4, "This course runs here")


@figure
def chip() -> None:
    sketch = Sketch(15, 6.6)
    sketch.box(8.7, 1.6, 12, "", "white", 3)
    sketch.box(8.7, 4.9, 12, "", "white", 3)
    sketch.text(2.9, 0.45, "A cube core (AIC)", "left")
    sketch.text(2.9, 3.75, "A vector core (AIV), of which each cube core has two", "left")
    sketch.box(1.1, 3.25, 1.8, "Global\nmemory:\nHBM and L2", PURPLE, 6.3)
    cube_port, vector_port = (sketch.box(1.1, y, 1.8, "", "none", 0.8) for y in (1.6, 5))
    for port in (cube_port, vector_port):
        port.set_edgecolor("none")
    l1, unit = sketch.box(4.7, 1.6, 1.6, "L1\n512 KiB", BLUE), sketch.box(10.6, 1.6, 1.6, "Cube unit\npipe M", ORANGE)
    sums, ub = sketch.box(13.2, 1.6, 1.6, "L0C\n128 KiB", BLUE), sketch.box(6, 5, 2.2, "UB\n192 KiB", BLUE, 1.2)
    for y, name in ((1.05, "L0A"), (2.05, "L0B")):
        sketch.chain(l1, sketch.box(7.8, y, 1.6, f"{name}\n64 KiB", BLUE), unit)
    sketch.chain(cube_port, l1)
    sketch.chain(unit, sums)
    sketch.axes.plot([13.2, 13.2, 3], [2, 2.8, 2.8], color=INK, lw=1)
    sketch.axes.annotate("", (2, 2.8), (3.1, 2.8), arrowprops={"arrowstyle": "-|>", "color": INK})
    vector = sketch.box(10.6, 5, 2, "Vector unit\npipe V", GREEN, 1.2)
    for start, end in ((vector_port, ub), (ub, vector_port), (ub, vector), (vector, ub)):
        sketch.arrow(start, end, -0.15)
    for x, y, pipe in [
        (3.3, 1.3, "MTE2"),
        (6.2, 1.6, "MTE1"),
        (12, 2.55, "FIX"),
        (3.6, 4.4, "MTE2"),
        (3.6, 5.6, "MTE3"),
    ]:
        sketch.text(x, y, pipe)


@figure
def fusion() -> None:
    sketch = Sketch(15, 4.2)
    steps = ["x", "* 2", "temporary", "+ 1", "temporary", "relu", "y"]
    sketch.text(0.3, 0.3, "Three kernels: six trips to or from memory", "left")
    sketch.chain(*(sketch.box(1.1 + 2.1 * i, 1.1, 1.6, s, GREEN if i % 2 else PURPLE) for i, s in enumerate(steps)))
    sketch.text(0.3, 2.5, "One fused kernel: two trips", "left")
    fused = sketch.box(7.4, 3.3, 10, "relu(x * 2 + 1), a tile at a time", GREEN)
    sketch.chain(sketch.box(1.1, 3.3, 1.6, "x", PURPLE), fused, sketch.box(13.7, 3.3, 1.6, "y", PURPLE))


@figure
def first_call() -> None:
    sketch = Sketch(15, 2.8)
    steps = [
        ("Check the\narguments", BLUE),
        ("Record: Python\nruns the body", ORANGE),
        ("Compile, or read\nthe cache", ORANGE),
    ]
    first = [sketch.box(3.6 + 3.2 * i, 0.7, 2.6, text, colour, 1) for i, (text, colour) in enumerate(steps)]
    sketch.chain(*first, sketch.box(13.2, 0.7, 2.6, "Launch", GREEN, 1))
    sketch.chain(sketch.box(3.6, 2.1, 2.6, steps[0][0], BLUE, 1), sketch.box(13.2, 2.1, 2.6, "Launch", GREEN, 1))
    sketch.text(0.2, 0.7, "First call", "left")
    sketch.text(0.2, 2.1, "Later calls", "left")


@figure
def mpmd() -> None:
    sketch = Sketch(15, 3.4)
    sketch.grid(1.6, 0.9, "ooogggbbbb ooo...bbbb ooo...bbbb", "SPMD: one program at a time", 0.6)
    sketch.grid(8.6, 0.9, "ooogggbb.. ooobbbbb.. ooobbbbb..", "MPMD: each core takes what is ready", 0.6)
    for core in range(3):
        sketch.text(0.2, 1.2 + 0.6 * core, f"Core {core}", "left")
    sketch.text(7.5, 3.1, "Time runs to the right. A colour is a program, and grey is idle.")


@figure
def softmax_graph() -> None:
    sketch = Sketch(15, 3.6)
    for x, width, name in [(3.1, 2, "Block 0"), (7.4, 6.2, "Block 1"), (11.7, 2, "Block 2")]:
        sketch.box(x, 1.8, width, "", GREY, 3.3)
        sketch.text(x, 3.15, name)
    names = ["x", "amax", "sub", "exp", "sum", "div", "y"]
    colours = [PURPLE, ORANGE, GREEN, GREEN, ORANGE, GREEN, PURPLE]
    boxes = [sketch.box(0.95 + 2.15 * i, 2, 1.3, name, colour) for i, (name, colour) in enumerate(zip(names, colours))]
    sketch.chain(*boxes)
    sketch.arrow(boxes[0], boxes[2], -0.55)
    sketch.arrow(boxes[3], boxes[5], -0.55)


@figure
def graphs() -> None:
    sketch = Sketch(15, 1.8)
    stages = ["Tensor graph\nwhat is computed", "Tile graph\nhow it is split", "Block graph\nwhat is fused"]
    stages += ["Execute graph\nwho runs it"]
    boxes = [sketch.box(1.6 + 3.3 * i, 0.9, 2.7, stage, BLUE, 1.2) for i, stage in enumerate(stages)]
    sketch.chain(*boxes, sketch.box(14.1, 0.9, 1.3, "C++", GREEN, 1.2))


@figure
def tiles() -> None:
    draw_tiles((40, 112), (16, 32))


@figure
def matmul() -> None:
    sketch = Sketch(14, 4.4)
    sketch.grid(0.6, 1, "... bbb ... ...", "A [M, K]", 0.7)
    sketch.grid(4.4, 1.35, "..g.. ..g.. ..g..", "B [K, N]", 0.7)
    sketch.grid(9.8, 1, "..... ..o.. ..... .....", "C [M, N]", 0.7)
    sketch.text(3.55, 2.4, "@")
    sketch.text(8.85, 2.4, "=")
    sketch.text(7, 4.15, "Each square is a tile. One tile of C sums a row of A's tiles times a column of B's.")


@figure
def reductions() -> None:
    sketch = Sketch(14, 3.6)
    sketch.grid(0.5, 0.9, "bbbbb ooooo ggggg", "x [3, 5]")
    sketch.grid(4.6, 0.9, "b o g", "sum(x, 1, keepdim=True)")
    sketch.grid(7.5, 0.9, "bogpb bogpb bogpb", "x [3, 5]")
    sketch.grid(11, 1.4, "bogpb", "sum(x, 0, keepdim=True)")
    sketch.text(7, 3.1, "The elements of one row, or of one column, become one element.")


@figure
def windows() -> None:
    sketch = Sketch(15, 3.6)
    sketch.grid(0.5, 0.9, "...... ..bbb. ..bbb. ......", "view(x, [2, 3], [1, 2])")
    sketch.grid(4.9, 0.9, "bbb bbb", "The window")
    sketch.grid(7.9, 0.9, "oo oo oo", "Transposed")
    sketch.grid(10.9, 0.9, "...... oo.... oo.... oo....", "assemble(t, [1, 0], y)")


@figure
def attention() -> None:
    sketch = Sketch(12, 5)
    sketch.grid(1.6, 0.9, "o..... bo.... bbo... gggo.. bbbbo. bbbbbo", "Tiles of keys", 0.6)
    sketch.text(0.8, 2.7, "Tiles of\nqueries")
    legend = [(GREEN, "One query tile's walk over the keys"), (BLUE, "Wholly visible")]
    for row, (colour, text) in enumerate([*legend, (ORANGE, "On the diagonal: masked"), (GREY, "Never computed")]):
        sketch.box(6.3, 1.5 + 0.8 * row, 0.5, "", colour, 0.5)
        sketch.text(6.8, 1.5 + 0.8 * row, text, "left")


@figure
def transformer() -> None:
    sketch = Sketch(16, 2.8)
    steps = ["x", "Norm,\nQ K V", "Attention", "Project,\nadd", "Norm,\nSwiGLU", "Project,\nadd", "y"]
    boxes = [sketch.box(1 + 2.3 * i, 2, 1.7, s, GREEN if 0 < i < 6 else PURPLE, 1) for i, s in enumerate(steps)]
    sketch.chain(*boxes)
    sketch.arrow(boxes[0], boxes[3], -0.42)
    sketch.arrow(boxes[3], boxes[5], -0.6)


@figure
def vector_swimlane() -> None:
    @pypto.jit
    def gate(x: pypto.Tensor) -> pypto.Tensor:
        return x * pypto.sigmoid(x)

    draw_swimlane(gate.compile(torch.empty(2048, 1024), target="ascend910b").estimate())


@figure
def mixed_swimlane() -> None:
    @pypto.jit
    def mixed(a: pypto.Tensor, b: pypto.Tensor, x: pypto.Tensor) -> tuple[pypto.Tensor, pypto.Tensor]:
        return a @ b, pypto.exp(x)

    a = torch.empty(1024, 1024, dtype=torch.float16)
    draw_swimlane(mixed.compile(a, a, torch.empty(4096, 1024), target="ascend910b").estimate())


def main() -> None:
    for draw in FIGURES:
        draw()
        plt.savefig(Path(__file__).parents[1] / "images" / f"{draw.__name__}.png", dpi=100, metadata={"Software": None})
        plt.close()


if __name__ == "__main__":
    main()
