"""Every notebook runs, and every exercise fails as it is given and passes with its answer."""

import re
import shutil
import sys

import nbformat
import pytest
from cells import ROOT, run_cell

COURSE = ROOT / "tutorials"
NOTEBOOKS = sorted(COURSE.glob("*.ipynb"))
each_notebook = pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)


def exercise_in(source):
    found = re.search(r'^with exercise\("(\w+)"\)', source, re.MULTILINE)
    return found and found[1]


def answer_to(exercise):
    return (COURSE / "answers" / f"{exercise}.py").read_text()


def code_cells(path):
    return [cell for cell in nbformat.read(path, as_version=4).cells if cell.cell_type == "code"]


@each_notebook
def test_a_notebook_and_its_answers_run(path, as_a_reader, monkeypatch, capsys):
    monkeypatch.syspath_prepend(COURSE)
    names = {"__name__": "notebook"}
    for cell in code_cells(path):
        run_cell(cell.source, path.name, names)
        printed = capsys.readouterr().out
        if exercise := exercise_in(cell.source):
            assert f"✗ {exercise}" in printed
            run_cell(answer_to(exercise), exercise, names)
            run_cell(cell.source, path.name, names)
            assert capsys.readouterr().out == f"✓ {exercise}\n"
    if pictures := sys.modules.get("matplotlib.pyplot"):
        pictures.close("all")


def test_the_course_is_whole():
    cells = [cell for path in NOTEBOOKS for cell in code_cells(path)]
    assert [sum(path.name[0] == chapter for path in NOTEBOOKS) for chapter in "1234"] == [5, 5, 6, 8]
    assert {exercise_in(cell.source) for cell in cells} - {None} == {path.stem for path in COURSE.glob("answers/*.py")}
    assert not any(cell.outputs for cell in cells), "saved outputs go stale, and hold their author's paths"
    index = (COURSE / "README.md").read_text()
    assert [path.name for path in NOTEBOOKS if path.name not in index] == []


@pytest.mark.slow
@each_notebook
def test_a_notebook_runs_in_jupyter(path, as_a_reader, tmp_path, monkeypatch):
    from nbclient import NotebookClient

    monkeypatch.delenv("MPLBACKEND")
    shutil.copytree(COURSE / "course", tmp_path / "course")
    notebook = nbformat.read(path, as_version=4)
    NotebookClient(notebook, timeout=300).execute()
    for cell in notebook.cells:
        shown = {kind for output in cell.get("outputs", []) for kind in output.get("data", {})}
        if cell.cell_type == "code" and re.search(r"draw_\w+\(", cell.source):
            assert "image/png" in shown
        if cell.cell_type == "code" and "softmax.show(" in cell.source:
            assert "text/html" in shown
