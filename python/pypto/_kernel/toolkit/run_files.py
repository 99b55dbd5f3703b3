"""Keeps a run's program.json and merged_swimlane.json up to date."""

from __future__ import annotations

import atexit
import functools
import math
import os
import sys
import threading
import time
from pathlib import Path

from tilewright import Error, ToolchainError, _core
from tilewright._toolkit import runs
from tilewright._toolkit.documents import Document, merge_programs

from .. import output
from . import programs

# Files are rewritten after every launch until that has taken this long in all, and then so as to take this share.
_FREE_SECONDS = 1.0
_SHARE_OF_TIME = 0.05

# Kept here and not by the kernels, some of which outlive the interpreter. nanobind would report that as a leak.
_profiles: dict[Path, _core.Profile] = {}


@functools.cache
def _peaks_with(threads: int) -> tuple[float, float]:
    try:
        return _core.measure_peaks()
    except ToolchainError:  # The kernels came from the cache.
        return math.inf, math.inf


def peaks() -> tuple[float, float]:
    """Bytes and operations a second."""
    return _peaks_with(_core.thread_count())


class RunFiles:
    def __init__(self, folder: Path) -> None:
        _profiles.setdefault(folder, _core.Profile())
        self._folder = folder
        self._process = os.getpid()
        self._lock = threading.RLock()
        self._programs: list[Document] = []
        self._kernel_folders: dict[Path, str] = {}
        self._programs_taken = self._programs_written = self._launches_written = 0
        self._spent = self._next_save = 0.0
        atexit.register(self._save_at_exit)

    @property
    def profile(self) -> _core.Profile:
        return _profiles[self._folder]

    def add(self, program: Document, folder: Path) -> None:
        """The kernel's own folder gets its program, and later its latest launch."""
        output.write(folder / runs.PROGRAM, programs.serialise(program))
        with self._lock:
            self._programs.append(program)
            self._kernel_folders[folder] = program["kernels"][0]["id"]
        self.save_if_cheap()

    def save_if_cheap(self) -> None:
        if self._spent < _FREE_SECONDS or time.monotonic() >= self._next_save:
            self._save()

    def _save(self) -> None:
        with self._lock:
            launches = self.profile.launch_count
            rates = peaks() if launches != self._launches_written else None
            start = time.monotonic()
            self._save_program()
            if rates:
                self._save_swimlanes(rates)
                self._launches_written = launches
            end = time.monotonic()
            self._spent += end - start
            self._next_save = end + (end - start) / _SHARE_OF_TIME

    def _save_program(self) -> None:
        profiled = self.profile.programs(self._programs_taken)
        self._programs_taken += len(profiled)
        # One that a debug mode added may also have the passes.
        known = set(self._kernel_folders.values())
        self._programs += [each for each in map(programs.parse, profiled) if each["kernels"][0]["id"] not in known]
        if len(self._programs) != self._programs_written:
            output.write(self._folder / runs.PROGRAM, programs.serialise(merge_programs(self._programs)))
            self._programs_written = len(self._programs)

    def _save_swimlanes(self, rates: tuple[float, float]) -> None:
        output.write(self._folder / runs.SWIMLANE, self.profile.swimlane(rates))
        for folder, kernel_id in self._kernel_folders.items():
            if self.profile.has_launch_of(kernel_id):
                output.write(folder / runs.SWIMLANE, self.profile.swimlane(rates, kernel_id))

    def _save_at_exit(self) -> None:
        try:
            if self._process == os.getpid():
                self._save()
        except Error as error:
            print(f"tilewright: {error.message}", file=sys.stderr)


_by_folder: dict[Path, RunFiles] = {}


def current() -> RunFiles:
    folder = runs.current()
    if folder not in _by_folder:
        _by_folder.setdefault(folder, RunFiles(folder))
    return _by_folder[folder]
