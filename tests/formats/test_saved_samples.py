"""Files that earlier versions wrote. A new format gets a new sample, and an old sample is never replaced.

The Toolkit's are in tests/toolkit/samples, and a tuning is in tests/launch/samples.
"""

import json
import shutil

import numpy as np
import pytest

import pypto
import tilewright
from tilewright._cli import main


def test_an_exported_operator_loads_and_runs(saved_operator):
    operator = tilewright.load(saved_operator)
    x, out = np.arange(35, dtype=np.float32).reshape(5, 7), np.zeros((5, 7), np.float32)
    result = operator(x, 3, out)
    assert (result["row"].tolist(), result["label"], out.tolist()) == (x[3].tolist(), "sample", (2 * x).tolist())
    with pytest.raises(tilewright.KernelIndexError, match="sample.py:6"):
        operator(x, 5, out, factor=0.5)


def test_a_bundle_is_added(saved_bundle, empty_cache):
    assert main(["cache", "add", str(saved_bundle)]) == 0
    assert len(list(empty_cache.folder.glob("*.so"))) == 1


def test_a_bundle_of_an_earlier_build_is_known_for_what_it_is(saved_bundle, empty_cache, monkeypatch, capsys):
    monkeypatch.setattr(tilewright._core, "tilelib_digest", lambda: "later")
    assert main(["cache", "add", str(saved_bundle)]) == 1
    assert "was made by another build" in capsys.readouterr().err


def test_a_bundle_whose_flags_are_damaged_is_refused(saved_bundle, empty_cache, tmp_path, capsys):
    contents = bytearray(saved_bundle.read_bytes())
    contents[contents.index(b"PK\x01\x02") + 8] |= 1  # The first member now seems to be encrypted.
    (tmp_path / "bundle.zip").write_bytes(contents)
    assert main(["cache", "add", str(tmp_path / "bundle.zip")]) == 1
    assert "is damaged" in capsys.readouterr().err


def test_an_ascend_project_can_be_saved_over(samples, compiled, tmp_path):
    @pypto.jit
    def halve(x):
        return x / 2

    shutil.copy(samples / "ascend_project_v1.json", tmp_path / "tilewright.json")
    (tmp_path / "kernel.cpp").write_text("// The earlier kernel.")
    project = halve.compile(np.ones(8, np.float32), target="ascend910b")
    project.save(tmp_path)
    assert (tmp_path / "kernel.cpp").read_text() == project.source
    fields = [
        json.loads(file.read_text()) for file in (samples / "ascend_project_v1.json", tmp_path / "tilewright.json")
    ]
    assert fields[0].keys() <= fields[1].keys()
