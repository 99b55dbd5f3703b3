"""Files that are damaged, foreign or in the way."""

import json
import os
import shutil
from pathlib import Path

import pytest
import torch
from export_kernels import softmax

import pypto
import tilewright
from helpers import assert_close, raises_at
from tilewright import _core
from tilewright._export import description


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    return softmax.compile(torch.empty(4, 9)).save(tmp_path_factory.mktemp("saved"))


@pytest.fixture
def folder(saved, tmp_path):
    return Path(shutil.copytree(saved, tmp_path / "copy"))


@pytest.fixture
def nothing_loads(monkeypatch):
    monkeypatch.setattr(_core, "LoadedLibrary", lambda *_: pytest.fail("code was loaded"))


def test_a_folder_may_start_with_a_tilde(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    x = torch.randn(4, 9)
    assert softmax.compile(x).save("~/saved") == tmp_path / "saved"
    assert_close(tilewright.load("~/saved")(x), x.double().softmax(-1))


def contents_of(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def redescribe(folder, **changes):
    """As if another export had written it, so the checksum holds."""
    described = json.loads((folder / "softmax.json").read_text()) | changes
    (folder / "softmax.json").write_text(json.dumps(described | {"checksum": description._checksum(described)}))


@pytest.mark.parametrize(
    "resave",
    [
        lambda text: text.replace("\n", "\r\n").encode("utf-8-sig"),
        lambda text: text.encode("utf-16"),
        lambda text: json.dumps(json.loads(text), sort_keys=True).encode(),
    ],
)
def test_a_description_that_an_editor_saved_loads(folder, resave):
    path = folder / "softmax.json"
    path.write_bytes(resave(path.read_text()))
    assert_close(tilewright.load(folder)(torch.zeros(1, 9)), torch.full([1, 9], 1 / 9))


@pytest.mark.parametrize(
    ("file", "damage", "message"),
    [
        ("softmax.json", lambda data: b"", "damaged: it is empty"),
        ("softmax.json", lambda data: data[:200], "is damaged"),
        ("softmax.json", lambda data: b"\xff" + data, "is damaged"),
        ("softmax.json", lambda data: b"[1]", "not the description of an exported operator"),
        ("softmax.json", lambda data: data.replace(b"float32", b"float64"), "checksum does not match"),
        ("softmax.json", lambda data: data.replace(b'"version": 1', b'"version": 2'), "version 2.*Upgrade"),
        ("libsoftmax.so", lambda data: data[:-1], "describes another library"),
    ],
)
def test_damage_is_refused_before_any_code_is_loaded(folder, nothing_loads, file, damage, message):
    (folder / file).write_bytes(damage((folder / file).read_bytes()))
    with raises_at(ValueError, "tilewright.load", match=message):
        tilewright.load(folder)


@pytest.mark.parametrize("changes", [{"machine": "riscv64"}, {"isas": ["avx1024"]}])
def test_another_processors_library_is_refused(folder, nothing_loads, changes):
    redescribe(folder, **changes)
    with pytest.raises(NotImplementedError, match="was built for .*(riscv64|avx1024).*but this processor"):
        tilewright.load(folder)


def test_a_name_in_a_description_is_no_path(folder, nothing_loads):
    redescribe(folder, name="../softmax")
    with pytest.raises(ValueError, match="cannot name an operator"):
        tilewright.load(folder)


def test_missing_files_and_several_operators(folder, tmp_path):
    pypto.frontend.jit(lambda x: -x).compile(torch.ones(2)).save(folder, name="negate")
    with pytest.raises(ValueError, match="these operators: negate, softmax"):
        tilewright.load(folder)
    assert tilewright.load(folder, "negate")(torch.ones(2)).tolist() == [-1, -1]
    (folder / "libsoftmax.so").unlink()
    with pytest.raises(ValueError, match="cannot read .*libsoftmax.so"):
        tilewright.load(folder, "softmax")
    with pytest.raises(ValueError, match="has no exported operator"):
        tilewright.load(tmp_path)
    with pytest.raises(ValueError, match="there is no folder"):
        tilewright.load(tmp_path / "absent")


@pytest.mark.parametrize("name", ["", "../up", "a b", "x;touch y", "-rf", "1st", "算子", "a\n#error", "a" * 101])
def test_a_name_that_is_not_plain_is_refused(tmp_path, name):
    with pytest.raises(ValueError, match="cannot name an operator"):
        softmax.compile(torch.empty(4, 9)).save(tmp_path / "out", name=name)
    assert not list(tmp_path.iterdir())


def test_parameters_and_messages_stay_text(tmp_path):
    @pypto.frontend.jit
    def awkward(double, 输入, result, errno: pypto.SymbolicScalar):
        pypto.check(errno > 0, '"); abort(); /* ??/ \\')
        return double + 输入 + result

    x = torch.ones(2)
    loaded = tilewright.load(awkward.compile(x, x, x, 1).save(tmp_path))
    assert loaded(x, 输入=x, result=x, errno=1).tolist() == [3, 3]
    with pytest.raises(tilewright.CheckError) as caught:
        loaded(x, x, x, 0)
    assert ': "); abort(); /* ??/ \\\n' in caught.value.message


def test_a_failed_export_leaves_the_previous_one_whole(folder, monkeypatch):
    before = contents_of(folder)
    other = softmax.compile(torch.empty(4, 10))
    with pytest.raises(ValueError, match="'sse9' is no ISA.*avx2"):
        other.save(folder, isas=["sse9"])
    with monkeypatch.context() as patch, pytest.raises(tilewright.ToolchainError):
        patch.setenv("TILEWRIGHT_CXX", shutil.which("false"))
        other.save(folder)

    def replace(source, target, real=os.replace):
        if str(target).endswith(".json"):
            raise OSError(28, "No space left on device")
        real(source, target)

    with monkeypatch.context() as patch, pytest.raises(ValueError, match="No space left"):
        patch.setattr(os, "replace", replace)
        other.save(folder)
    assert contents_of(folder) == before


def test_a_users_own_file_is_not_replaced(tmp_path):
    (tmp_path / "softmax.h").write_text("// Mine.\n")
    with pytest.raises(ValueError, match="softmax.h is not from an earlier export"):
        softmax.compile(torch.empty(4, 9)).save(tmp_path)
    assert contents_of(tmp_path) == {"softmax.h": b"// Mine.\n"}
