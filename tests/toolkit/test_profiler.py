"""What the profiler records and counts. No test here depends on how long anything takes."""

import collections
import itertools
import json
import threading
from pathlib import Path

import pytest
import torch
from toolkit_kernels import Rows, line_of, ops_in, profiled, read, softmax

import pypto
import tilewright
from helpers import assert_close
from pypto._kernel.toolkit import run_files

ROUNDING = 0.0025


@pytest.fixture(autouse=True)
def three_threads(monkeypatch):
    """More than the machine may have, with made-up peaks, which are slow to measure."""
    monkeypatch.setattr(run_files, "peaks", lambda: (1e10, 1e11))
    before = torch.get_num_threads()
    torch.set_num_threads(3)
    yield
    torch.set_num_threads(before)


def events(category):
    return [event for event in read("merged_swimlane.json")["traceEvents"] if event.get("cat") == category]


def totals():
    [kernel] = read("merged_swimlane.json")["otherData"]["kernels"]
    return kernel


def hint_with(peaks):
    return json.loads(run_files.current().profile.swimlane(peaks))["otherData"]["kernels"][0]["hint"]


def check_timeline():
    """Tasks lie in their launch, follow each other on a lane, and start after what they waited for."""
    launches = {event["args"]["launch"]: event for event in events("launch")}
    tasks = {(event["args"]["launch"], event["args"]["id"]): event for event in events("task")}
    lanes = collections.defaultdict(list)
    for (number, position), task in tasks.items():
        launch = launches[number]
        assert launch["ts"] - ROUNDING <= task["ts"] <= launch["ts"] + launch["dur"] - task["dur"] + ROUNDING
        assert ("after" in task["args"]) == (position > 0)
        if position > 0:
            before = tasks[number, task["args"]["after"]]
            assert before["ts"] + before["dur"] <= task["ts"] + ROUNDING
        lanes[task["pid"], task["tid"]].append(task)
    for lane in lanes.values():
        assert all(a["ts"] + a["dur"] <= b["ts"] + ROUNDING for a, b in itertools.pairwise(lane))
    return list(tasks.values())


def test_tasks_cover_every_iteration_and_results_keep_their_bits():
    x, y, plain = torch.randn(3000, 256), torch.empty(3000, 256), torch.empty(3000, 256)
    profiled(softmax)(x, y)
    pypto.frontend.jit(softmax)(x, plain)
    assert torch.equal(y, plain)

    tasks, kernel = check_timeline(), totals()
    claims = sorted({tuple(task["args"]["iterations"]) for task in tasks if "iterations" in task["args"]})
    runs = [block["runs"] for block in kernel["blocks"]]
    assert claims[0][0] == 0 and all(a[1] == b[0] for a, b in itertools.pairwise(claims))
    assert runs == [claims[-1][1]] * 3 and sum(task["args"].get("runs", 0) for task in tasks) == sum(runs)
    names = [event["args"]["name"] for event in read("merged_swimlane.json")["traceEvents"] if event["ph"] == "M"]
    assert names == ["CPU", "Launches", "Worker 0", "Worker 1", "Worker 2"]

    busy = sum(task["dur"] for task in tasks) / 1e6
    assert kernel["idle_share"] == pytest.approx(1 - busy / 3 / kernel["seconds"], abs=1e-3)
    assert 0 < sum(block["seconds"] for block in kernel["blocks"]) <= busy * 1.001
    # A maximum, a difference, an exponential, a sum and a quotient.
    assert (kernel["bytes"], kernel["flops"]) == (2 * x.nbytes, 5 * x.numel())
    assert kernel["floor_share"] == pytest.approx(2 * x.nbytes / 1e10 / kernel["seconds"])

    [program] = read("program.json")["kernels"]
    blocks = [op for op in ops_in(program["graphs"][-1]["ops"]) if op["op"] == "block"]
    lines = read("merged_swimlane.json")["otherData"]["lines"]
    assert program["id"] == kernel["id"]
    assert [program["lines"][op["line"]] for op in blocks] == [lines[block["line"]] for block in kernel["blocks"]]


def test_a_plain_kernel_has_no_trace_of_the_profiler():
    source = pypto.frontend.jit(softmax).compile(*torch.ones(2, 4, 256)).source
    assert "trac" not in source.lower().replace(softmax.__code__.co_filename.lower(), "")
    assert not Path("output").exists()


def test_the_panels_of_a_matmul_are_tasks_of_its_block():
    def matmul(a, b):
        return pypto.matmul(a, b, pypto.DT_FP32)

    a, b = torch.randn(300, 200), torch.randn(200, 500)
    assert_close(profiled(matmul)(a, b), a.double() @ b.double())
    shared = [task for task in check_timeline() if "iterations" in task["args"]]
    assert len(shared) > 1 and {task["name"] for task in shared} == {"block 0 matmul"}
    assert (totals()["flops"], totals()["bytes"]) == (2 * 300 * 200 * 500, 4 * (300 * 200 + 200 * 500 + 300 * 500))


def test_loops_whose_bounds_come_from_data_count_only_what_they_touch():
    def ragged(starts: pypto.Tensor([pypto.DYNAMIC], pypto.DT_INT32), x: Rows, y: Rows):
        for part in pypto.loop(starts.shape[0] - 1):
            y[starts[part] : starts[part + 1]] = pypto.tanh(x[starts[part] : starts[part + 1]])

    starts = torch.tensor([0, 1, 900, 910, 910, 2500, 2600], dtype=torch.int32)
    x, y = torch.randn(4000, 256), torch.zeros(4000, 256)
    profiled(ragged)(starts, x, y)
    assert_close(y[:2600], x[:2600].double().tanh())
    check_timeline()
    assert (totals()["bytes"], totals()["flops"]) == (2 * 2600 * 256 * 4, 2600 * 256)


def test_gathered_rows_count_and_the_rest_of_the_table_does_not():
    def look_up(table: Rows, rows: pypto.Tensor([pypto.DYNAMIC], pypto.DT_INT32)):
        return pypto.index_select(table, 0, rows)

    profiled(look_up)(torch.randn(5000, 256), torch.arange(10, dtype=torch.int32))
    assert totals()["bytes"] == 10 * 4 + 2 * 10 * 256 * 4


def test_a_million_short_runs_are_counted_but_not_listed():
    def accumulate(x: pypto.Tensor([pypto.DYNAMIC, 8]), total):
        for row in pypto.loop(x.shape[0]):
            total[:] = total * 0.5 + x[row : row + 1]

    x = torch.ones(1_000_000, 8)
    profiled(accumulate)(x, torch.zeros(1, 8))
    tasks = check_timeline()
    assert sum(task["args"].get("runs", 0) for task in tasks) == totals()["blocks"][0]["runs"] == 1_000_000
    assert len(tasks) < 10_000
    # Only one of the three threads can work.
    assert totals()["idle_share"] == pytest.approx(2 / 3)
    assert f"test_profiler.py:{line_of(accumulate, 'for row')} is not parallel" in hint_with((1e15, 1e15))


def test_hints_name_what_limits_a_kernel():
    def double(x, y):
        y[:] = x * 2.0

    profiled(double)(torch.randn(2000, 1536)[:, ::3], torch.zeros(2000, 512))
    memory, arithmetic = (totals()[work] / totals()["seconds"] for work in ("bytes", "flops"))
    assert hint_with((memory / 0.9, 1e15)).startswith("Bound by memory")
    assert hint_with((1e15, arithmetic / 0.9)).startswith("Bound by arithmetic")
    assert hint_with((memory / 3, 1e15)).startswith("Runs from the cache")
    assert f"test_profiler.py:{line_of(double, 'y[:]')}, which is not vectorised: 'x'" in hint_with((1e15, 1e15))


def test_replays_and_other_threads_are_recorded_and_failures_are_not():
    @profiled
    def checked(x: Rows, y: Rows):
        pypto.check(x.shape[0] > 1, "too few rows")
        y[:] = x + 1.0

    x, y = torch.zeros(2, 400, 256)
    with pypto.capture() as graph:
        checked(x, y)
    graph.replay()
    callers = [threading.Thread(target=checked, args=(x, torch.empty_like(x))) for _ in range(2)]
    for step in (threading.Thread.start, threading.Thread.join):
        for caller in callers:
            step(caller)
    with pytest.raises(tilewright.CheckError, match="too few rows"):
        checked(x[:1], y[:1])
    checked(x[:7], y[:7])
    check_timeline()
    assert totals()["calls"] == len(events("launch")) == 5 and len({event["pid"] for event in events("launch")}) > 1
    latest = [event for event in read("checked_0/merged_swimlane.json")["traceEvents"] if event.get("cat") == "launch"]
    assert [event["args"]["arguments"] for event in latest] == ["f32[7, 256], f32[7, 256]"]

    # The tasks of old launches make room, and their totals stay.
    with pypto.capture() as small:
        checked(x[:2], y[:2])
    for _ in range(60_000):
        small.replay()
    run_files.current().save_if_cheap()
    swimlane = read("merged_swimlane.json")
    assert swimlane["otherData"]["kernels"][0]["calls"] == 60_006 and 99_000 < len(swimlane["traceEvents"]) < 100_100


def test_tuning_and_verifying_are_not_calls():
    def scale(x, factor: int):
        return x * float(factor)

    pypto.set_verify_options(enable_pass_verify=True)
    with pytest.warns(tilewright.KernelWarning, match="also runs"):
        pypto.autotune({"factor": [2, 3]})(profiled(scale))(torch.ones(8))
    assert sum(kernel["calls"] for kernel in read("merged_swimlane.json")["otherData"]["kernels"]) == 1


def test_an_interpreted_kernel_says_that_it_leaves_no_swimlane(interpreted):
    with pytest.warns(tilewright.KernelWarning, match="leaves no swimlane, since it is interpreted"):
        profiled(softmax)(*torch.ones(2, 4, 256))
    assert not list(Path().rglob("merged_swimlane.json"))
