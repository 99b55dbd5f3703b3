"""The `tilewright` command. No test here depends on how long anything takes."""

import json
import re
import sys

import pytest
import torch

from tilewright import _core
from tilewright._benchmarks import baselines, vector
from tilewright._benchmarks.kernels.attention import causal_attention
from tilewright._benchmarks.suite import BenchmarkError
from tilewright._benchmarks.timing import Ratio, format_seconds, take_turns
from tilewright._cli import main

pytestmark = pytest.mark.usefixtures("cold_cache")


def test_demo_compiles_once_and_compares_with_what_is_installed(python):
    output, errors = python.command("demo")
    assert "def batched_softmax" in output and "(compiled)" in output and not errors
    assert 0 < float(re.search(r"^error +(\S+)", output, re.MULTILINE)[1]) < 1e-6
    assert re.search(r"^PyTorch .* a call\nspeed-up +[\d.]+x", output, re.MULTILINE)
    output, _ = python.command("demo", **python.without_torch())
    assert "(loaded from the cache)" in output and "\nNumPy " in output


def test_doctor_reports_a_healthy_machine(python):
    output, _ = python.command("doctor", OMP_NUM_THREADS=3, **python.without_torch())
    lines = dict(line.split(maxsplit=1) for line in output.splitlines())
    assert list(lines) == ["versions", "compiler", "ISA", "threads", "devices", "cache", "trial"]
    assert lines["compiler"].startswith(_core.compiler_command()[0])
    assert lines["ISA"].startswith(_core.host_isa())
    assert lines["threads"].startswith("3, from /")
    assert lines["cache"].startswith(str(python.cache))


@pytest.mark.parametrize(
    ("variable", "value", "complaint"),
    [
        ("TILEWRIGHT_CXX", "/no/such", "compiler  PROBLEM: No C++ compiler was found at '/no/such'"),
        ("TILEWRIGHT_CXX", "false", "could not compile this kernel"),
        ("TILEWRIGHT_ISA", "mmx", "ISA       PROBLEM: TILEWRIGHT_ISA is 'mmx'"),
        ("TILEWRIGHT_CACHE_DIR", "/dev/null/cache", "cache     PROBLEM: not in use"),
        ("TILEWRIGHT_INTERPRET", "1", "interpreted, as TILEWRIGHT_INTERPRET asks"),
    ],
)
def test_doctor_names_each_problem(python, variable, value, complaint):
    variables = {variable: value, "TMPDIR": python.folder} | python.without_torch()
    output, errors = python.command("doctor", status=1, **variables)
    assert complaint in output and not errors


def test_cache_shows_trims_and_clears_only_its_own_files(python):
    python.script("run(10); run(20)")
    (python.cache / "notes.txt").write_text("mine")
    assert ": 2 kernels, " in python.command("cache")[0]
    [folder] = python.cache.glob("compiled-*")
    assert python.command("cache", "path")[0] == f"{folder}\n"
    total = sum(path.stat().st_size for path in folder.glob("*.so"))
    assert ": 1 kernel, " in python.command("cache", "trim", str((total - 1) / 2**20))[0]
    (folder / "benchmarks").mkdir()
    (folder / "benchmarks" / "model.gguf").touch()
    assert ": 0 kernels, 0.0 of at most 1024 MiB" in python.command("cache", "clear")[0]
    assert [path.name for path in python.cache.rglob("*") if path.is_file()] == ["notes.txt"]


@pytest.mark.parametrize(
    ("arguments", "complaint"),
    [
        (["dance"], "invalid choice: 'dance'"),
        (["cache", "trim", "nan"], "'nan' is not a size"),
        (["bench", "matrix"], "invalid choice: 'matrix'"),
        (["bench", "--rounds", "3"], "at least 7"),
        (["bench", "--rows", "["], "not a regular expression"),
        (["bench", "vector", "--rows", "nothing"], "no row matches 'nothing'. The rows are:\n  softmax"),
        (["bench", "--eager", "--json", "/dev/null/results"], "/dev/null/results"),
    ],
)
def test_bad_arguments_are_explained(compiled, capsys, arguments, complaint):
    with pytest.raises(SystemExit) as stop:
        sys.exit(main(arguments))
    assert stop.value.code != 0
    assert complaint in capsys.readouterr().err


def test_bench_refuses_to_time_the_interpreter(interpreted, capsys):
    assert main(["bench"]) == 1
    assert "kernels would be interpreted" in capsys.readouterr().err


def test_bench_refuses_a_scalar_baseline(compiled, monkeypatch, capsys):
    from torch._inductor import cpu_vec_isa

    monkeypatch.setattr(cpu_vec_isa, "pick_vec_isa", lambda: cpu_vec_isa.invalid_vec_isa)
    assert main(["bench"]) == 1
    assert "torch.compile emits scalar code" in capsys.readouterr().err


def test_bench_writes_every_sample(compiled, tmp_path, capsys):
    path = tmp_path / "results.json"
    assert main(["bench", "--eager", "--rounds", "7", "--rows", r"Norm bf16 \[1,|warm", "--json", str(path)]) == 0
    report = json.loads(path.read_text())
    assert report["version"] == 1 and report["machine"]["isa"] == _core.host_isa()
    norm, _, launch = report["rows"]
    assert (norm["suite"], launch["suite"]) == ("vector", "overhead")
    assert {"tilewright", "copy", "eager, fresh", "fp32 eager, fresh"} <= set(norm["samples"])
    assert norm["peer_seconds"] > 0 and norm["figures"]["floor"] > 0 and not report["settings"]["compile_peers"]
    assert all(len(samples) == 7 for samples in norm["samples"].values())
    assert norm["name"] in capsys.readouterr().out


@pytest.mark.slow
def test_every_suite_runs_against_every_baseline(python):
    process = python.start("-m", "tilewright", "bench", "--rounds", "7", "--json", "results.json")
    assert process.wait(3600) == 0, process.communicate()
    rows = json.loads((python.folder / "results.json").read_text())["rows"]
    assert {row["suite"] for row in rows} == {
        "vector",
        "matmul",
        "attention",
        "assorted",
        "loops",
        "overhead",
        "front_ends",
        "ops",
    }
    assert "compile" in rows[0]["samples"]


@pytest.mark.parametrize("name", vector.ROWS)
def test_the_benchmarks_kernels_are_right(compiled, name):
    workload = vector.ROWS[name]
    assert baselines.checked_outputs(workload, workload.inputs())


@pytest.mark.parametrize("name", [name for name, workload in vector.ROWS.items() if workload.formula_into])
def test_a_baselines_two_forms_agree(name):
    workload = vector.ROWS[name]
    inputs = [tensor[:3] if tensor.dim() > 1 else tensor for tensor in workload.inputs()]
    expected = baselines.as_tuple(workload.formula(*inputs))
    outputs = [torch.zeros_like(output) for output in expected]
    workload.formula_into(*inputs, *outputs)
    assert all(map(torch.equal, outputs, expected))


def test_the_attention_kernel_is_right(compiled):
    q, k, v, y = torch.randn(4, 2, 150, 40)
    causal_attention(q, k, v, y)
    expected = torch.nn.functional.scaled_dot_product_attention(q.double(), k.double(), v.double(), is_causal=True)
    baselines.check(y, expected, 1e-5)


@pytest.mark.parametrize("wrong", [2.0001, float("nan")])
def test_a_wrong_result_is_never_timed(wrong):
    workload = baselines.Workload(lambda x, y: y.copy_(x * 2)[1].fill_(wrong), lambda: [torch.ones(3)], lambda x: x * 2)
    with pytest.raises(BenchmarkError, match=r"wrong result: element \[1\]"):
        baselines.checked_outputs(workload, workload.inputs())


def test_contenders_take_turns_and_are_compared_round_by_round():
    clock = iter(range(6)).__next__
    assert take_turns({"a": clock, "b": clock}, 3) == {"a": [0, 3, 4], "b": [1, 2, 5]}
    assert Ratio.of([2, 30, 4, 50, 1000], [2, 15, 1, 10, 10]) == Ratio(4, 2, 5)
    assert [format_seconds(s) for s in (1.234e-6, 0.9999e-3, 15)] == ["1.23 us", "1 ms", "15 s"]
