"""`tilewright profile`, `tilewright view`, `Kernel.show` and the quick start's example."""

import html
import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from IPython.core.interactiveshell import InteractiveShell
from IPython.utils.capture import capture_output
from toolkit_kernels import SAMPLES, profiled, read, run_folder, softmax, with_options

import pypto
import tilewright
from tilewright._cli import main
from tilewright._toolkit import documents

EXAMPLES = Path(__file__).parents[2] / "examples"
SCRIPT = """
import multiprocessing, sys
import numpy as np
import pypto

@pypto.frontend.jit
def double(x):
    return x * 2.0

@pypto.frontend.jit
def total(x):
    return pypto.sum(x, -1)

def work():
    double(np.ones((500, 500), np.float32))

if __name__ == "__main__":
    for _ in range(7):
        work()
    print(total(np.ones((2, 5), np.float32)), sys.argv[1:])
    for method in sys.argv[2:]:
        child = multiprocessing.get_context(method).Process(target=work)
        child.start()
        child.join()
        assert child.exitcode == 0
    sys.exit(3)
"""


def data_of(page):
    return json.loads(re.search(r'id="data">(.*?)</script>', page)[1])


def view(*arguments):
    return main(["view", "--no-open", *map(str, arguments)])


def test_profile_reports_each_kernel_of_an_unchanged_script(capfd):
    Path("我的 script.py").write_text(SCRIPT)
    assert main(["profile", "我的 script.py", "--flag", "fork"]) == 3
    output, errors = capfd.readouterr()
    assert "[5. 5.] ['--flag', 'fork']" in output and not errors
    assert re.search(r"^kernel +calls +time +each +GB/s +GFLOP/s +roofline +idle$", output, re.MULTILINE)
    rows = re.findall(
        r"^(\w+) +(\d+) +[\d.]+ \w+ +[\d.]+ \w+ +[\d.]+ +[\d.]+ +\d+% +\d+%\n    \S", output, re.MULTILINE
    )
    assert sorted(rows) == [("double", "7"), ("total", "1")]
    assert f"tilewright view {run_folder()}\n" in output
    assert [kernel["name"] for kernel in read("program.json")["kernels"]] == ["double", "total"]
    assert min(read("merged_swimlane.json")["otherData"]["peaks"].values()) > 1e8


@pytest.mark.slow
def test_profile_follows_spawned_children(capfd):
    Path("script.py").write_text(SCRIPT)
    assert main(["profile", "script.py", "-", "spawn"]) == 3
    assert re.findall(r"^double +(\d+)", capfd.readouterr().out, re.MULTILINE) == ["7", "1"]


def test_profile_says_when_there_is_nothing_to_report(capfd):
    assert main(["profile", "absent.py"]) == 1
    assert "there is no script absent.py" in capfd.readouterr().err
    Path("idle.py").write_text("print('hello')")
    assert main(["profile", "-m", "idle"]) == 1
    output, errors = capfd.readouterr()
    assert output == "hello\n" and "no kernel was recorded" in errors and not list(Path("output").iterdir())


def test_the_quick_start_leaves_both_files_and_view_opens_the_latest_run():
    shutil.copytree(SAMPLES / "cpu", "output/output_99999999_000000_1")
    example = EXAMPLES / "softmax.py"
    done = subprocess.run([sys.executable, example], capture_output=True, text=True, check=True, timeout=300)
    assert "✓ Softmax test passed" in done.stdout
    latest = min(Path("output").absolute().iterdir())

    browser = Path("browser").absolute()
    browser.write_text('#!/bin/sh\necho "$1" > opened\n')
    browser.chmod(0o700)
    command = [sys.executable, "-m", "tilewright", "view"]
    subprocess.run(command, env={**os.environ, "BROWSER": str(browser)}, check=True, timeout=300)
    assert Path("opened").read_text().strip() == (latest / "toolkit.html").as_uri()
    data = data_of((latest / "toolkit.html").read_text())
    assert data["program"]["kernels"][0]["id"] == data["swimlane"]["otherData"]["kernels"][0]["id"]


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_view_takes_files_as_other_tools_save_them(encoding, capsys):
    folder = Path("运行 1")
    folder.mkdir()
    originals = {file.name: json.loads(file.read_text()) for file in (SAMPLES / "cpu").iterdir()}
    for name, document in originals.items():
        (folder / name).write_text(json.dumps(document, indent=1), encoding=encoding, newline="\r\n")
    for path in (folder, folder / "program.json", folder / "merged_swimlane.json"):
        assert view(path) == 0 and capsys.readouterr().out == f"{folder}/toolkit.html\n"
        data = data_of((folder / "toolkit.html").read_text())
        assert (data["program"], data["swimlane"]) == (originals["program.json"], originals["merged_swimlane.json"])


PROGRAM = (SAMPLES / "cpu/program.json").read_bytes()
SWIMLANE = (SAMPLES / "cpu/merged_swimlane.json").read_bytes()


@pytest.mark.parametrize(
    ("contents", "cause"),
    [
        (b"", "is empty"),
        (b"\xef\xbb\xbf\r\n", "is empty"),
        ('{"format": "你'.encode()[:-1], "is truncated"),
        (b"\x89PNG\r\n\x1a\n", "is not JSON: it is not Unicode text"),
        (b"name,time\nsoftmax,3\n", "is not valid JSON: Expecting value, at line 1, column 1"),
        (PROGRAM + PROGRAM, "is not valid JSON: Extra data"),
        (b"[" * 100_000, "is nested too deeply"),
        (b'{"name": "left-pad"}', "is JSON, but not Tilewright's"),
        (b'{"format": []}', "is JSON, but not Tilewright's"),
        (b"[1, 2]", "is JSON, but not Tilewright's"),
        (b'{"traceEvents": []}', "is a trace that Tilewright did not write"),
        (PROGRAM.replace(b'"version":1', b'"version":2'), "has format version 2, and this Tilewright reads up to 1"),
        (
            PROGRAM.replace(b'"dtype"', b'"type"'),
            "is damaged: Object missing required field `dtype` - at `$.kernels[0].graphs[0].tensors[0]`",
        ),
        (PROGRAM.replace(b'"inputs":[0]', b'"inputs":[99]'), "is damaged: the tensor graph of 'softmax_kernel' uses"),
        (
            re.sub(rb'"dur":[\d.]+', b'"dur":"1"', SWIMLANE),
            "is damaged: Expected `float`, got `str` - at `$.traceEvents[4].dur`",
        ),
        (SWIMLANE.replace(b'"dur"', b'"length"'), "is damaged: a timed event needs `tid`, `ts` and `dur`"),
        (re.sub(rb'"dur":[\d.]+', b'"dur":NaN', SWIMLANE), "is not valid JSON: NaN is not a finite number"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_view_names_what_is_wrong_with_a_file(contents, cause, capsys):
    Path("file.json").write_bytes(contents)
    assert view("file.json") == 1
    assert capsys.readouterr().err.startswith(f"tilewright: file.json {cause}")
    assert not list(Path().glob("*.html"))


def test_a_file_that_is_cut_anywhere_is_called_truncated():
    for contents in (PROGRAM, SWIMLANE):
        for length in [*range(1, 130), *range(130, len(contents.rstrip()), 197)]:
            Path("cut.json").write_bytes(contents[:length])
            with pytest.raises(tilewright.KernelValueError, match="is truncated"):
                documents.read(Path("cut.json"))


def test_view_says_when_it_has_nothing_to_read_or_nowhere_to_write(capsys):
    shutil.copytree(SAMPLES / "cpu", "run")
    for arguments, complaint in [
        ([], "there is no program.json or merged_swimlane.json in"),
        (["absent"], "absent does not exist"),
        (["run", "-o", "no/page.html"], "cannot write no/page.html"),
        (["run", "-o", "run/program.json"], "the page would replace run/program.json"),
    ]:
        assert view(*arguments) == 1 and complaint in capsys.readouterr().err


def test_show_times_an_example_and_leaves_it_unchanged():
    x, y = torch.randn(300, 256), torch.zeros(300, 256)
    data = data_of(pypto.frontend.jit(softmax).show(x, y).read_text())
    [kernel], [totals] = data["program"]["kernels"], data["swimlane"]["otherData"]["kernels"]
    assert kernel["id"] == totals["id"] and totals["bytes"] == totals["calls"] * 2 * x.nbytes > 0
    assert not y.any()


def test_show_estimates_a_kernel_that_runs_on_the_simulator():
    kernel = with_options(softmax, runtime_debug_mode=2)
    data = data_of(kernel.show(*torch.ones(2, 5, 256)).read_text())
    assert data["swimlane"]["otherData"]["kernel_id"] == data["program"]["kernels"][0]["id"]
    kernel(*torch.ones(2, 5, 256))
    assert data_of(kernel.show().read_text())["program"] == data["program"]


def test_show_has_what_past_calls_made():
    kernel = pypto.frontend.jit(softmax)
    with pytest.raises(ValueError, match="'softmax' has not been called yet"):
        kernel.show()
    kernel(*torch.ones(2, 5, 256))
    data = data_of(kernel.show().read_text())
    assert len(data["program"]["kernels"]) == 1 and data["swimlane"] is None
    kernel = profiled(softmax)
    kernel(*torch.ones(2, 5, 256))
    assert data_of(kernel.show().read_text())["swimlane"]["otherData"]["kernels"][0]["calls"] == 1


def test_show_displays_inline_in_a_notebook(interpreted, monkeypatch):
    monkeypatch.setenv("IPYTHONDIR", os.getcwd())
    monkeypatch.setitem(sys.modules, "__main__", sys.modules["__main__"])  # The shell replaces it.
    shell = InteractiveShell.instance()
    shell.kernel = object()  # As a notebook's has.
    try:
        with capture_output() as captured:
            assert pypto.frontend.jit(softmax).show(*torch.ones(2, 5, 256)) is None
    finally:
        InteractiveShell.clear_instance()
    [shown] = captured.outputs
    page = html.unescape(re.fullmatch(r'<iframe [^>]*srcdoc="([^"]*)"></iframe>', shown.data["text/html"])[1])
    assert data_of(page)["program"]["kernels"][0]["name"] == "softmax" and not Path("output").exists()


def test_the_bottleneck_of_the_docs_is_a_serial_loop_and_its_cure_is_not():
    assert main(["profile", str(EXAMPLES / "bottleneck.py")]) == 0
    notes = {each["name"]: " ".join(note["text"] for note in each["notes"]) for each in read("program.json")["kernels"]}
    assert "same part of 'peak'" in notes["silu_before"] and "not parallel" not in notes["silu_after"]
