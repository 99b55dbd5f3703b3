import pytest

import pypto


@pytest.fixture
def as_a_reader(compiled, monkeypatch, tmp_path):
    """In an empty folder, with no display, and leaving no option set."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MPLBACKEND", "agg")
    for variable in ("BROWSER", "DISPLAY", "WAYLAND_DISPLAY"):
        monkeypatch.delenv(variable, raising=False)
    yield
    pypto.reset_options()
