"""Each reader of our own files, on damaged ones. It gives the right answer, or an error of ours, and nothing else."""

import json
import random
import zipfile
from pathlib import Path

import numpy as np
import pytest
from mutations import damage_bytes, damage_either

import pypto
import tilewright
from pypto._kernel.tuning import winners
from tilewright import _core
from tilewright._cli import bundle
from tilewright._toolkit import documents, page

TOOLKIT_SAMPLES = Path(__file__).parents[1] / "toolkit" / "samples"


@pytest.fixture(params=[150, pytest.param(5000, marks=pytest.mark.slow)])
def fuzz(request):
    """Runs `trial(random)` with each seed. It must refuse some, or the damage is not reaching the reader."""

    def run(trial):
        refusals = 0
        for seed in range(request.param):
            try:
                refusals += trial(random.Random(seed)) is False
            except tilewright.InternalError:
                raise
            except tilewright.Error:
                refusals += 1
            except Exception as error:
                raise AssertionError(f"with the seed {seed}") from error
        assert refusals > 0

    return run


@pytest.mark.parametrize("sample", sorted(TOOLKIT_SAMPLES.glob("*/*.json")), ids=lambda p: f"{p.parent.name}/{p.name}")
def test_the_toolkits_files(fuzz, sample, tmp_path):
    whole = sample.read_bytes()

    def trial(random):
        (tmp_path / sample.name).write_bytes(damage_either(whole, random))
        assert "</html>" in page.render(documents.read_run(tmp_path), "title")

    fuzz(trial)


@pytest.mark.parametrize(("name", "damage"), [("scaled_row.json", damage_either), ("libscaled_row.so", damage_bytes)])
def test_an_exported_operator(fuzz, saved_operator, name, damage):
    whole = (saved_operator / name).read_bytes()
    x = np.arange(6, dtype=np.float32).reshape(2, 3)

    def trial(random):
        (saved_operator / name).write_bytes(damage(whole, random))
        assert tilewright.load(saved_operator)(x, 1, x.copy())["row"].tolist() == [3, 4, 5]

    fuzz(trial)


@pytest.mark.parametrize("part", ["archive", "manifest", "kernel"])
def test_a_bundle(fuzz, saved_bundle, empty_cache, tmp_path, part):
    with zipfile.ZipFile(saved_bundle) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    manifest, kernel = members
    path = tmp_path / "bundle.zip"

    def trial(random):
        if part == "archive":
            path.write_bytes(damage_bytes(saved_bundle.read_bytes(), random))
        else:
            name, damage = (manifest, damage_either) if part == "manifest" else (kernel, damage_bytes)
            with zipfile.ZipFile(path, "w") as archive:
                for member, data in (members | {name: damage(members[name], random)}).items():
                    archive.writestr(member, data)
        empty_cache.trim(0)
        bundle.add_to(empty_cache, path)
        assert all(file.read_bytes() == members[kernel] for file in empty_cache.folder.glob("*.so"))

    fuzz(trial)


def test_a_tuning_whose_checksum_holds(fuzz, empty_cache):
    key = winners.key_of(["a kernel"])
    whole = json.dumps({"version": 1, "kernel": "k", "winner": 1, "parameters": "rows=8", "seconds": 0.5}).encode()

    def trial(random):
        empty_cache.publish_tuning(key, damage_either(whole, random).decode(errors="ignore"))
        winner = winners.load(key)
        assert winner is None or type(winner) is int
        winners.save(key, "k", 2, "rows=32", 0.25)
        return winner is not None

    fuzz(trial)


@pytest.mark.filterwarnings("ignore:No C\\+\\+ compiler")
def test_an_entry_of_the_cache(fuzz, compiled, empty_cache, monkeypatch):
    def triple(x):
        return x * 3

    pypto.jit(triple)(np.ones(4, np.float32))
    [entry] = empty_cache.folder.glob("*.so")
    whole = entry.read_bytes()
    monkeypatch.setenv("TILEWRIGHT_CXX", "/nowhere/c++")  # So that a miss is interpreted, which is quicker.

    def trial(random):
        entry.write_bytes(damaged := damage_bytes(whole, random))
        hits = _core.build_counts()[1]
        assert pypto.jit(triple)(np.ones(4, np.float32)).tolist() == [3] * 4
        assert _core.build_counts()[1] - hits == (damaged == whole)
        return damaged == whole

    fuzz(trial)
