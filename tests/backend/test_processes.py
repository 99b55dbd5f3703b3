"""A script that never imports Tilewright, run twice."""

import subprocess
import sys

import pytest

SCRIPT = """
import sys, torch
torch.manual_seed(0)
function = lambda x, w: (x @ w).relu().sum(-1)
x, w = torch.randn(5, 7), torch.randn(7, 3)
torch.testing.assert_close(torch.compile(function, backend="tilewright")(x, w), function(x, w))
print("compiler runs:", sys.modules["tilewright"]._core.build_counts()[0])
"""


@pytest.mark.slow
def test_a_second_process_runs_no_compiler_and_a_third_is_profiled(tmp_path, monkeypatch):
    def output(*command):
        done = subprocess.run([sys.executable, *command, "script.py"], cwd=tmp_path, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return done.stdout

    monkeypatch.delenv("TILEWRIGHT_INTERPRET", raising=False)
    (tmp_path / "script.py").write_text(SCRIPT)
    assert "compiler runs:" in output()
    assert "compiler runs: 0\n" in output()
    assert "mm_relu_sum" in output("-m", "tilewright", "profile")
