"""The cost model, its swimlane, and `RunMode.SIM`. The estimates are computed, so no test here depends on a clock."""

import collections
import itertools
import json
import re
from pathlib import Path

import pytest
import torch
from ascend_kernels import Rows, gemm, layer, softmax

import pypto
import tilewright
from helpers import assert_close, raises_at
from tilewright._benchmarks import ascend as published


@pytest.mark.parametrize(("size", "microseconds"), published.GEMM_MICROSECONDS.items())
def test_a_gemm_is_within_a_fifth_of_its_published_time(size, microseconds):
    assert published.estimate_gemm(size).seconds * 1e6 == pytest.approx(microseconds, rel=0.2)


def test_the_limiting_pipe_follows_the_kernel():
    x = torch.empty(16384, 2048)
    copy = pypto.frontend.jit(lambda x: x + 1.0).compile(x, target="ascend910b").estimate()
    assert copy.limiting_pipe in ("AIV.MTE2", "AIV.MTE3")
    assert copy.hbm_bytes == 2 * x.nbytes
    assert copy.seconds == pytest.approx(copy.hbm_bytes / 1.6e12, rel=0.15)
    assert (
        pypto.frontend.jit(lambda x: pypto.erfc(x)).compile(x, target="ascend910b").estimate().limiting_pipe == "AIV.V"
    )
    square = gemm.compile(*torch.empty(3, 2048, 2048), target="ascend950").estimate()
    assert square.limiting_pipe == "AIC.M"
    assert 0.7 < square.utilisation["AIC.M"] < 1


def test_chips_differ_by_their_data():
    x = torch.empty(16384, 1024)
    slow, fast = (softmax.compile(x, target=chip).estimate().seconds for chip in ("ascend910b4", "ascend910b1"))
    assert slow > 1.5 * fast


def test_double_buffering_lets_pipes_overlap():
    estimate = softmax.compile(torch.empty(65536, 256), target="ascend950dt_9581").estimate()
    # Pipes that took turns would be busy for at most the whole time, taken together.
    assert sum(estimate.utilisation[f"AIV.{pipe}"] for pipe in ("MTE2", "V", "MTE3")) > 1.2


def test_an_estimate_changes_nothing_and_follows_computed_loop_bounds():
    @pypto.frontend.jit
    def repeat(counts, x):
        for _ in pypto.loop(pypto.sum(counts, 0, True)[0]):
            x[:] = x * 2.0

    x = torch.ones(64)
    compiled = repeat.compile(torch.ones(4, dtype=torch.int32), x, target="ascend910b")
    short, long = (compiled.estimate(torch.full([4], count, dtype=torch.int32), x).seconds for count in (1, 100))
    assert long > 5 * short
    assert x.tolist() == [1] * 64


def test_the_swimlane_has_a_lane_for_each_core_and_pipe(tmp_path):
    estimate = layer.compile(torch.empty(2048, 256), torch.empty(256, 512), 2.0, target="ascend910b").estimate()
    trace = json.loads(estimate.save(tmp_path).read_text())
    assert (trace["version"], trace["otherData"]["limiting_pipe"]) == (1, estimate.limiting_pipe)
    cores = [event["args"]["name"] for event in trace["traceEvents"] if event["name"] == "process_name"]
    assert sorted(cores) == sorted([f"AIC {n}" for n in range(24)] + [f"AIV {n}" for n in range(48)])
    lanes = collections.defaultdict(list)
    for event in trace["traceEvents"]:
        if event["ph"] == "X":
            lanes[event["pid"], event["tid"]].append(event)
    for lane in lanes.values():
        assert all(a["ts"] + a["dur"] <= b["ts"] + 0.002 for a, b in itertools.pairwise(lane))
        assert lane[-1]["ts"] + lane[-1]["dur"] <= estimate.seconds * 1e6 + 0.002
    matmuls = [event for lane in lanes.values() for event in lane if event["name"].startswith("TMATMUL")]
    assert {event["args"]["line"] for event in matmuls} == {layer.__wrapped__.__code__.co_firstlineno + 2}


def test_the_swimlane_of_a_long_run_stays_small(tmp_path):
    events = json.loads(published.estimate_gemm(6144).save(tmp_path).read_text())["traceEvents"]
    assert 10_000 < len(events) < 101_000


def test_the_simulator_mode_computes_and_leaves_a_swimlane(capsys):
    x = torch.randn(300, 70)
    simulated = pypto.frontend.jit(runtime_options={"run_mode": pypto.RunMode.SIM})(softmax)
    for _ in range(2):
        assert_close(simulated(x), x.double().softmax(-1))
    assert len(re.findall(r"softmax: an estimated .* us on ascend910b, limited by", capsys.readouterr().err)) == 1
    [run] = Path("output").iterdir()
    assert json.loads((run / "merged_swimlane.json").read_text())["otherData"]["kernel"] == "softmax"
    assert "TROWMAX" in (run / "softmax_0/kernel.cpp").read_text()


def test_the_simulator_mode_refuses_only_if_a_chip_is_named():
    @pypto.frontend.jit(runtime_options={"run_mode": pypto.RunMode.SIM})
    def sine(x):
        return pypto.sin(x)

    x = torch.ones(3).double()
    with pytest.warns(tilewright.KernelWarning, match="runs on the CPU, and not on the simulator.*has no FP64"):
        assert_close(sine(x), x.sin())
    pypto.set_runtime_options(soc_version="Ascend950")
    with raises_at(NotImplementedError, "pypto.sin(x)", match="ascend950 has no FP64"):
        sine(x)
    with raises_at(NotImplementedError, "310", match="no target 'ascend310'.*'ascend910b'"):
        pypto.set_runtime_options(soc_version="ascend310")


def test_tuning_ranks_tile_shapes_by_the_estimate():
    @pypto.autotune({"rows": [1, 16, 512]})
    @pypto.frontend.jit
    def tuned(x: Rows, rows: int):
        pypto.set_vec_tile_shapes(rows, 64)
        return pypto.exp(x)

    x = torch.randn(1024, 64)
    whole = pypto.frontend.jit(tuned.__wrapped__)
    seconds = {rows: whole.compile(x, rows, target="ascend910b").estimate().seconds for rows in (1, 16, 512)}
    assert min(seconds, key=seconds.get) == 16
    assert tuned.compile(x, target="ascend910b").estimate().seconds == seconds[16]
    pypto.set_runtime_options(run_mode=pypto.RunMode.SIM)
    assert tuned.best(x) == {"rows": 16}
    assert_close(tuned(x), x.double().exp())
