"""The primitives of a recorded program on the paths from an argument that requires grad to an output that gets one."""

import re
from typing import NamedTuple

STOPS = {"floor", "ceil", "trunc", "rint", "floor_div", "detach"}  # A gradient reaches them, and goes no further.
NAME = r"\b\w+_\d+\b"


class Edge(NamedTuple):
    primitive: str
    sources: list[str]
    target: str


def edges(text):
    ruled = None
    for line in text.splitlines():
        code = line.split("#")[0]
        combiner = "".join(re.findall(r" (?:Sum|Prod|Max|Min)\b", code)).lower()
        if match := re.match(r" +(\w+): (?:f|bf)\d+.*? = (\w+)(.*)", code):
            target, primitive, sources = match[1], match[2], re.findall(NAME, match[3])
            if primitive == "cotangent":
                ruled = sources[0]
            yield Edge(primitive + combiner, sources, target)
        elif match := re.match(r" +(store|assign) (\w+) <- (\w+)", code):
            yield Edge(match[1] + combiner, [match[3]], match[2])
        elif match := re.match(r" +backpropagate \w+, (\w+)", code):
            yield from (Edge(primitive, [match[1]], ruled) for primitive in ("cotangent", "backpropagate"))


def closure(start, links):
    reached = set(start)
    while more := {after for before, after in links if before in reached} - reached:
        reached |= more
    return reached


def primitives_on_paths(text, wanted, seeded):
    """Those are the names of parameters, with "result" for the result. The order of statements is ignored."""
    parameters = re.findall(r"^ +(?:argument|result) ((\w+)_\d+): [fb]f?\d", text, re.MULTILINE)
    graph = list(edges(text))
    links = [(source, edge.target) for edge in graph if edge.primitive not in STOPS for source in edge.sources]
    varying = closure([name for name, given in parameters if given in wanted], links)
    needed = closure([name for name, given in parameters if given in seeded], [link[::-1] for link in links])
    return {edge.primitive for edge in graph if edge.target in needed and varying.intersection(edge.sources)}
