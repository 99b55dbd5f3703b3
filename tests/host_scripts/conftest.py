"""`scripts/` and `on_the_device/` need the npu device, which a process cannot give up again. So they run in others."""

import os
import subprocess
import sys

import pytest

collect_ignore = ["scripts", "on_the_device"]


@pytest.fixture
def python(tmp_path):
    """Runs Python with these arguments in an empty folder, and gives the finished process."""

    def run(*arguments, status=0, stdin="", **variables):
        inherited = {name: value for name, value in os.environ.items() if not name.startswith(("TILE_FWK", "ASCEND"))}
        done = subprocess.run(
            [sys.executable, *map(str, arguments)],
            cwd=tmp_path,
            env=inherited | {"TILEWRIGHT_INTERPRET": ""} | {name: str(value) for name, value in variables.items()},
            input=stdin,
            capture_output=True,
            text=True,
            timeout=600,
        )
        assert status in (None, done.returncode), done.stdout[-8000:] + done.stderr[-8000:]
        return done

    return run


@pytest.fixture
def run(python):
    return lambda *arguments, **options: python("-m", "tilewright", "run", *arguments, **options)
