"""program.json: the graphs, and their ties to Python lines and generated code."""

import linecache
import os

import pytest
import torch
from toolkit_kernels import line_of, ops_in, read, run_folder, softmax, with_options

import pypto
from tilewright._toolkit import documents


def describe(function=softmax, *args, **debug_options):
    with_options(function, **{"runtime_debug_mode": 4, **debug_options})(*(args or torch.ones(2, 5, 256)))
    [kernel] = documents.read(run_folder() / "program.json")["kernels"]
    return kernel


def test_it_has_the_four_graphs_with_types_labels_and_lines(interpreted):
    kernel = describe()
    assert (read("program.json")["version"], kernel["name"], kernel["target"]) == (1, "softmax", "cpu")
    assert [graph["stage"] for graph in kernel["graphs"]] == ["tensor", "tile", "block", "execute"]
    graph = kernel["graphs"][0]
    x, y = graph["parameters"]
    assert (graph["tensors"][x["tensor"]]["name"], x["written"], y["written"]) == ("x", False, True)
    maximum = next(op for op in ops_in(graph["ops"]) if op["op"] == "reduce")
    result, line = graph["tensors"][maximum["result"]], kernel["lines"][maximum["line"]]
    assert (result["dtype"], result["shape"][1]) == ("f32", 1) and isinstance(result["shape"][0], str)
    assert (line["file"], line["number"]) == (softmax.__code__.co_filename, line_of(softmax, "amax"))
    assert (line["label"], line["text"]) == ("shift", "shifted = x - pypto.amax(x, -1, keepdim=True)")
    [excerpt] = kernel["excerpts"]
    assert excerpt["lines"][line["number"] - excerpt["first"]].strip() == line["text"]
    assert read("softmax_0/program.json") == read("program.json")


def test_each_op_owns_the_code_that_computes_it(interpreted):
    kernel = describe()
    code, graph = kernel["code"], kernel["graphs"][-1]
    assert code["text"] == (run_folder() / "softmax_0/kernel.cpp").read_text()
    rows = list(zip(code["text"].splitlines(), code["ops"], code["lines"], strict=True))
    values = [op for op in ops_in(graph["ops"]) if op["op"] in ("load", "sub", "exp", "div")]
    assert len(values) >= 6
    for op in values:
        [(text, line)] = [(text, line) for text, owner, line in rows if owner == op["id"]]
        assert f"const auto {graph['tensors'][op['result']]['symbol']} = {op['op']}" in text
        assert line == op["line"]


def test_compile_debug_mode_adds_the_graph_after_each_pass(interpreted):
    kernel = describe(compile_debug_mode=1)
    dumped = [folder.name.split("_", 2)[2] for folder in sorted(run_folder().glob("softmax_0/Pass_*"))]
    assert [graph["after"] for graph in kernel["graphs"]] == ["record", *dumped]


def test_a_compilation_that_stops_early_has_the_graphs_so_far(interpreted):
    pypto.set_host_options(compile_stage=pypto.CompStage.TILE_GRAPH)
    with pytest.warns(UserWarning, match="not run"):
        kernel = describe()
    assert [graph["stage"] for graph in kernel["graphs"]] == ["tensor", "tile"] and "code" not in kernel


def test_a_run_has_each_variant_of_each_kernel(interpreted):
    def double(x):
        return x * 2.0

    with_options(softmax, runtime_debug_mode=4)(*torch.ones(2, 5, 256))
    kernel = with_options(double, runtime_debug_mode=4)
    for x in (torch.ones(4, 4), torch.ones(4, 4).T, torch.ones(4, 4)):
        kernel(x)
    kernels = read("program.json")["kernels"]
    assert [each["name"] for each in kernels] == ["softmax", "double", "double"]
    assert len({each["id"] for each in kernels}) == 3


def test_any_text_survives(interpreted, tmp_path):
    label = '"\\\n</script>你好'
    path = tmp_path / os.fsdecode(b"caf\xe9.py")
    path.write_text(f"def 加(x):\n    pypto.set_semantic_label({label!r})\n    return x + 1.0\n", encoding="utf-8")
    scope = {"pypto": pypto}
    linecache.checkcache()
    exec(compile(path.read_bytes(), str(path), "exec"), scope)
    kernel = describe(scope["加"], torch.ones(3))
    assert kernel["name"] == "加" and label in [line.get("label") for line in kernel["lines"]]


def test_a_simulated_run_ties_its_swimlane_to_its_program():
    kernel = describe(runtime_debug_mode=2)
    swimlane = documents.read(run_folder() / "merged_swimlane.json")
    assert (kernel["target"], kernel["id"]) == ("ascend910b", swimlane["otherData"]["kernel_id"])
    details = next(event["args"] for event in swimlane["traceEvents"] if event["name"] == "TEXP")
    row = details["generated_line"] - 1
    assert "TEXP" in kernel["code"]["text"].splitlines()[row]
    line = swimlane["otherData"]["lines"][details["origin"]]
    assert line == kernel["lines"][kernel["code"]["lines"][row]] and line["number"] == line_of(softmax, "pypto.exp")
