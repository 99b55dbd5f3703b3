"""Edits an emitted source so that it breaks a rule of the chip."""

import re

import pytest

import tilewright


def edited(compiled, pattern, replacement):
    source, edits = re.subn(pattern, replacement, compiled.source)
    assert edits
    return compiled.with_source(source)


def assert_refused(compiled, arguments, pattern, replacement, match):
    with pytest.raises(tilewright.SimulationError, match=match):
        edited(compiled, pattern, replacement).simulate(*arguments)


def notes_of(compiled):
    return " ".join(note for line in compiled.notes.lines for note in line.notes)
