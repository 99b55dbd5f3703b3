import pytest

import pypto
from tilewright import _caller


@pytest.fixture(autouse=True)
def in_an_empty_folder(compiled, monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(_caller, "_announced", set())
    yield
    pypto.reset_options()


@pytest.fixture(params=["ascend910b", "ascend950"])
def chip(request):
    return request.param
