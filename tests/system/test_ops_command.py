"""`tilewright ops` and `bench ops`, and choosing the operators' tests."""

import json
from pathlib import Path

import pytest

from tilewright._cli import main

ROOT = Path(__file__).parents[2]


@pytest.fixture
def elsewhere(tmp_path, monkeypatch):
    folder = tmp_path / "a folder"
    folder.mkdir()
    monkeypatch.chdir(folder)
    return folder


@pytest.mark.parametrize(("name", "count"), [([], 79), (["glm_v4_5"], 7), (["norm"], 5), (["applyadamwv2"], 1)])
def test_list_takes_a_model_a_family_or_a_name(name, count, capsys):
    assert main(["ops", "list", *name]) == 0
    _, *rows = capsys.readouterr().out.splitlines()
    assert len(rows) == count and all("pypto_gym.ops." in row for row in rows)


def test_an_unknown_name_gets_a_suggestion(capsys):
    assert main(["ops", "check", "rms_nrom"]) == 1
    assert "Did you mean 'rms_norm'?" in capsys.readouterr().err


def test_a_new_operator_is_checked_timed_and_tested_outside_the_repository(compiled, elsewhere, python, capsys):
    assert main(["ops", "new", "my_op"]) == 0
    assert main(["ops", "check", "my_op"]) == 0
    assert main(["bench", "ops", "my_op", "--eager", "--rounds", "7", "--json", "results.json"]) == 0
    [row] = json.loads(Path("results.json").read_text())["rows"]
    assert row["name"] == "custom/my_op" and len(row["samples"]["tilewright"]) == 7
    assert "5 passed" in python.finish(python.start("-m", "pytest", "-q", str(elsewhere / "my_op")))[0]

    reference = Path("my_op/reference.py")
    reference.write_text(reference.read_text().replace("softmax(-1)", "softmax(0)"))
    assert main(["ops", "check", "my_op"]) == 1
    assert "FAILED  custom/my_op: result 0 is wrong" in capsys.readouterr().out
    assert main(["bench", "ops", "my_op", "--eager"]) == 1
    assert "result 0 is wrong" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("name", "message"), [("taken", "exists already"), ("a-b", "cannot name"), ("def", "cannot name")]
)
def test_new_overwrites_nothing_and_takes_only_identifiers(elsewhere, name, message, capsys):
    (elsewhere / "taken").mkdir()
    assert main(["ops", "new", name]) == 1
    assert message in capsys.readouterr().err
    assert [path.name for path in elsewhere.rglob("*")] == ["taken"]


def test_a_file_with_no_operators_is_named(elsewhere, capsys):
    Path("empty.py").touch()
    assert main(["ops", "check", "empty.py"]) == 1
    assert "empty.py has no list named OPERATORS" in capsys.readouterr().err


def test_without_pytorch_it_says_what_to_install(python):
    assert "pip install torch" in python.command("ops", "list", status=1, **python.without_torch())[1]


def test_tests_are_chosen_by_model_device_and_machine(python):
    (python.folder / "test_marks.py").write_text(
        "import os, pytest\n"
        "pytestmark = pytest.mark.model('mine')\n"
        "@pytest.mark.soc('cpu', '910')\ndef test_here(): assert os.environ['TILE_FWK_DEVICE_ID'] == '0'\n"
        "@pytest.mark.soc('950')\ndef test_elsewhere(): assert False\n"
        "@pytest.mark.world_size(9999)\ndef test_large(): assert False\n"
    )
    (python.folder / "test_other.py").write_text("def test_other(): assert False\n")
    command = "-m", "pytest", "-q", "-c", str(ROOT / "pyproject.toml"), "-p", "no:cacheprovider", str(python.folder)
    chosen = python.start(*command, "--model", "mine", "--forked", "--device", "0", TILE_FWK_DEVICE_ID=3)
    assert "1 passed, 2 skipped, 1 deselected" in python.finish(chosen)[0]
    assert "no device '3'" in python.finish(python.start(*command, TILE_FWK_DEVICE_ID=3), status=4)[1]
