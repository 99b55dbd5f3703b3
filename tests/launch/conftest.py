import pytest

import pypto
from tilewright import _caller


@pytest.fixture(autouse=True)
def default_options(monkeypatch, tmp_path):
    """Each test starts in an empty folder, with default options and nothing announced."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(_caller, "_announced", set())
    for name in ("TILE_FWK_OUTPUT_DIR", "ASCEND_WORK_PATH"):
        monkeypatch.delenv(name, raising=False)
    pypto.reset_options()
    yield
    pypto.reset_options()
