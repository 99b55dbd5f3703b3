import pytest

import pypto
from pypto._kernel.toolkit import run_files
from tilewright import _caller


@pytest.fixture(autouse=True)
def in_an_empty_folder(monkeypatch, tmp_path):
    """No browser is opened, and every launch rewrites the files, however slow the machine."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(_caller, "_announced", set())
    monkeypatch.setattr(run_files, "_FREE_SECONDS", float("inf"))
    for name in ("TILE_FWK_OUTPUT_DIR", "TILEWRIGHT_INTERPRET", "BROWSER", "DISPLAY", "WAYLAND_DISPLAY"):
        monkeypatch.delenv(name, raising=False)
    yield
    pypto.reset_options()
