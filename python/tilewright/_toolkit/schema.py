"""What the viewer and the table rely on in each file. A key that ends in "?" may be absent, and others may be added."""

from __future__ import annotations

from typing import Any

_NUMBER = (int, float)
_SIZE = (int, str)
_LINE = {"file": str, "number": int, "text": str, "label?": str}

_OP: dict[str, Any] = {
    "id": int,
    "op": str,
    "line": int,
    "inputs": [int],
    "result?": int,
    "target?": int,
    "attributes?": str,
    "kind?": str,
    "block?": int,
    "extents?": [_SIZE],
    "trips?": _SIZE,
    "parallel?": bool,
}
_OP["regions?"] = [[_OP]]

_GRAPH = {
    "stage": str,
    "after": str,
    "parameters": [{"kind": str, "tensor?": int, "name?": str, "written?": bool}],
    "tensors": [{"symbol": str, "name": str, "dtype": str, "shape": [_SIZE]}],
    "ops": [_OP],
}

PROGRAM = {
    "kernels": [
        {
            "id": str,
            "name": str,
            "target": str,
            "lines": [_LINE],
            "notes": [{"line": int, "text": str}],
            "graphs": [_GRAPH],
            "code?": {"text": str, "lines": [int], "ops": [int]},
            "excerpts?": [{"file": str, "first": int, "lines": [str]}],
        }
    ]
}

_KERNEL_TOTALS = {
    **dict.fromkeys(["id", "name", "arguments", "hint"], str),
    **dict.fromkeys(["calls", "seconds", "best_seconds", "bytes", "flops", "idle_share", "floor_share"], _NUMBER),
    "blocks": [{"kind": str, "line": int, "runs": _NUMBER, "seconds": _NUMBER, "flops": _NUMBER}],
}

SWIMLANE = {
    "otherData": {
        "target": str,
        "lines?": [_LINE],
        "peaks?": {"bytes_per_second": _NUMBER, "flops": _NUMBER},
        "kernels?": [_KERNEL_TOTALS],
        "kernel?": str,
        "estimated_us?": _NUMBER,
        "utilisation?": dict,
    },
    "traceEvents": [{"ph": str, "name": str, "pid": int, "tid?": int, "args": dict}],
}
TIMED_EVENT = {"tid": int, "ts": _NUMBER, "dur": _NUMBER}

_WORDS: dict[Any, str] = {
    str: "text",
    int: "an integer",
    bool: "true or false",
    dict: "an object",
    list: "a list",
    _NUMBER: "a number",
    _SIZE: "a size",
}


def first_fault(value: Any, shape: Any) -> str | None:
    """The path to the first part that does not fit, and what is wrong with it."""
    kind = type(shape) if isinstance(shape, (dict, list)) else shape
    if not isinstance(value, kind):
        return f" should be {_WORDS[kind]}"
    if isinstance(shape, list):
        for position, item in enumerate(value):
            if fault := first_fault(item, shape[0]):
                return f"[{position}]{fault}"
    elif isinstance(shape, dict):
        for key, inner in shape.items():
            name = key.rstrip("?")
            if name in value:
                if fault := first_fault(value[name], inner):
                    return f".{name}{fault}"
            elif name == key:
                return f".{name} is missing"
    return None
