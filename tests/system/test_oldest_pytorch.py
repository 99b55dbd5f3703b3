"""The oldest PyTorch that the package accepts passes the tests of all that touches PyTorch."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
MINOR = int(re.search(r'^torch = \["torch>=2\.(\d+)"\]', (ROOT / "pyproject.toml").read_text(), re.MULTILINE)[1])
VERSION = f"2.{MINOR}.0"
SUITES = [
    "backend/test_backward.py",
    "backend/test_dynamic_shapes.py",
    "backend/test_memory.py",
    "backend/test_partitions.py",
    "gradients/test_differentiable_calls.py",
    "host_scripts",
    "launch",
    "operator_classes",
    "language/test_casts.py",
    "ops/test_catalog.py",
    "models/test_patch.py",
]


def python(*arguments, packages=None):
    # In later releases, `fullgraph` implies the second.
    old = {"PYTHONPATH": str(packages), "TORCHDYNAMO_CAPTURE_DYNAMIC_OUTPUT_SHAPE_OPS": "1"}
    variables = os.environ | (old if packages else {})
    return subprocess.run([sys.executable, *arguments], cwd=ROOT, env=variables, capture_output=True, text=True)


@pytest.fixture(scope="module")
def packages():
    """It takes 5 GB, and is kept for the next run."""
    folder = ROOT / "build" / f"torch-{VERSION}-{sys.implementation.cache_tag}"
    if not (folder / "done").exists():
        wanted = f"torch=={VERSION}", f"torchvision==0.{MINOR + 15}.0"
        installed = python("-m", "pip", "install", "--upgrade", "--no-compile", "--target", folder, *wanted)
        assert installed.returncode == 0, installed.stderr
        (folder / "done").touch()
    assert python("-c", "import torch; print(torch.__version__)", packages=folder).stdout.startswith(VERSION)
    return folder


@pytest.mark.slow
@pytest.mark.skipif(sys.version_info >= (3, 14), reason="that PyTorch has no wheel for this Python")
@pytest.mark.parametrize("suite", SUITES if sys.version_info >= (3, 11) else SUITES[:-1])
def test_it_passes(packages, suite):
    chosen = "not test_torch_compile_traces_the_stock_code"  # Its Dynamo cannot trace all of transformers.
    done = python("-m", "pytest", "-q", "-p", "no:cacheprovider", "-k", chosen, f"tests/{suite}", packages=packages)
    assert done.returncode == 0, done.stdout[-6000:] + done.stderr


def test_an_older_one_is_refused():
    script = f"import torch; torch.__version__ = '2.{MINOR - 1}.1+cpu'; import pypto_gym"
    assert f"PyTorch 2.{MINOR - 1}.1+cpu is too old: pip install 'torch>=2.{MINOR}'" in python("-c", script).stderr
