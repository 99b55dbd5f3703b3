"""Chooses program.json's graphs, and adds what only Python can read: the text around a kernel's lines."""

from __future__ import annotations

import json
import linecache
from collections.abc import Callable, Iterable, Iterator, Sequence

from tilewright import _core
from tilewright._toolkit.documents import Document

_CONTEXT = 4


def to_show(graphs: Sequence[_core.Graph], is_dumped: Callable[[str], bool] = lambda _: False) -> list[_core.Graph]:
    """The last graph of each stage, and the one after each pass that is dumped."""
    last = {graph.stage: graph for graph in graphs}
    last.pop(_core.Stage.Recorded, None)
    return [graph for graph in graphs if graph is last.get(graph.stage) or is_dumped(graph.after)]


def parse(text: str) -> Document:
    program: Document = json.loads(text)
    for kernel in program["kernels"]:
        kernel["excerpts"] = list(_excerpts(kernel["lines"]))
    return program


def serialise(program: Document) -> str:
    return json.dumps(program, separators=(",", ":")) + "\n"


def _excerpts(lines: Iterable[Document]) -> Iterator[Document]:
    spans: list[tuple[str, int, int]] = []
    for file, number, text in sorted((line["file"], line["number"], line["text"]) for line in lines):
        if not text or linecache.getline(file, number).strip() != text:  # The file has changed since.
            continue
        first = max(number - _CONTEXT, 1)
        if spans and spans[-1][0] == file and first <= spans[-1][2] + 1:
            first = spans.pop()[1]
        spans.append((file, first, number + _CONTEXT))
    for file, first, last in spans:
        yield {
            "file": file,
            "first": first,
            "lines": [each.rstrip() for each in linecache.getlines(file)[first - 1 : last]],
        }
