import subprocess
import sys
from pathlib import Path

import pytest


@pytest.mark.parametrize("marks", ["not slow", pytest.param("slow", marks=pytest.mark.slow)])
def test_this_folder_passes_on_the_mock(marks):
    command = [sys.executable, "-m", "pytest", "-q", "--npu=mock", "-m", marks, Path(__file__).parent]
    assert subprocess.run(command).returncode == 0
