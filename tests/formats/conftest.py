import json
import platform
import zipfile
from pathlib import Path

import pytest

from tilewright import _core
from tilewright._cli import host


@pytest.fixture
def samples():
    return Path(__file__).with_name("samples")


@pytest.fixture
def empty_cache(monkeypatch, tmp_path):
    monkeypatch.setenv("TILEWRIGHT_CACHE_DIR", str(tmp_path / "cache"))
    return _core.Cache()


@pytest.fixture
def saved_operator(samples, tmp_path):
    """The folder of an export for the baseline ISA, whose kernel is

    def scaled_row(x: Matrix, row: pypto.SymbolicScalar, out: Matrix, factor: float = 2.0, negated=False):
        out[:] = x * factor
        return {"row": -x[row] if negated else x[row], "label": "sample"}
    """
    library, version = platform.libc_ver()
    if platform.machine() != "x86_64" or library != "glibc" or tuple(map(int, version.split("."))) < (2, 36):
        pytest.skip("the sample is for x86-64, with glibc 2.36 or later")
    with zipfile.ZipFile(samples / "operator_v1.zip") as archive:
        archive.extractall(tmp_path / "operator")
    return tmp_path / "operator"


@pytest.fixture
def saved_bundle(samples, monkeypatch):
    """A bundle serves only the build that made it, so this build poses as that one."""
    with zipfile.ZipFile(samples / "bundle_v1.zip") as archive:
        manifest = json.loads(archive.read("bundle.json"))
    monkeypatch.setattr(_core, "tilelib_digest", lambda: manifest["library"])
    monkeypatch.setattr(host, "version", lambda package: manifest["tilewright"])
    return samples / "bundle_v1.zip"
