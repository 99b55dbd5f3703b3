"""Whole models against llama.cpp, on the same GGUF file."""

import dataclasses
import itertools
import os
import pickle
import statistics
import subprocess
import sys
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import torch

from pypto_gym import models

from . import generation, gguf_files, llama_cpp_baseline, perplexity, serving, start_up
from .generation import OURS, PREFILL, PROMPT, THEIRS, TOKEN, Race, Samples
from .suite import BenchmarkError, Row, Settings
from .timing import Ratio

_SIZES = {"Qwen3-0.6B": "Qwen3-0.6B", "Qwen3-1.7B": "Qwen3-1.7B", "Qwen3-MoE": "Qwen3-30B-A3B, 4 of 48 layers"}
_TRAINED = {f"SmolLM2-{size}": f"HuggingFaceTB/SmolLM2-{size}-Instruct" for size in ("135M", "360M")}
_FOUR_BITS = ("Q4_0", "Q4_K_M")
_QUANTISED = (*_FOUR_BITS, "Q8_0")
_LONG_CONTEXT = 4096

_PHASES = {"a token": TOKEN, "prefill": PREFILL}
_LONG, _SERVING, _PERPLEXITY = "a token after 4096", "8 requests at once", "perplexity"
_MEMORY, _START, _WITHOUT_VNNI = "peak memory", "first token, warm", "prefill without VNNI"


class _File(NamedTuple):
    title: str
    kind: str | None
    """None for a user's file, for which there are no targets."""
    make: Callable[[], Path]


def _race_row(name: str, samples: Samples, least: float | None, tokens: int, least_share: float = 0.0) -> Row:
    (baseline,) = (each for each in samples if each.startswith(THEIRS))
    seconds, speedup = statistics.median(samples[OURS]), Ratio.of(samples[baseline], samples[OURS])
    figures = {"tokens/s": tokens / seconds}
    if generation.ROOFLINE in samples:
        figures["roofline"] = generation.share_of_bandwidth(samples)
    target = f">= {least}x" + f", roofline {least_share:.0%}" * bool(least_share) if least else "(no target)"
    met = not least or (speedup.median >= least and figures.get("roofline", 0.0) >= least_share)
    return Row(name, seconds, target, met, baseline, statistics.median(samples[baseline]), speedup, figures, samples)


class _Measurer:
    """Makes the rows of one file."""

    def __init__(self, file: _File, rounds: int, loading: dict[str, Any]) -> None:
        self._title, self._kind, self._path, self._rounds = file.title, file.kind, file.make(), rounds
        self._model = models.load(self._path, **loading)
        models.patch(self._model)

    def rows(self, measures: list[str]) -> Iterator[Row]:
        if phases := {each: _PHASES[each] for each in measures if each in _PHASES}:
            samples = Race(self._model, self._path, PROMPT).run(list(phases.values()), self._rounds)
            yield from (self._phase(f"{self._title}: {each}", phase, samples[phase]) for each, phase in phases.items())
        others = {_LONG: self._long, _SERVING: self._serving, _PERPLEXITY: self._perplexity}
        others |= {_MEMORY: self._memory, _START: self._start}
        yield from (others[each](f"{self._title}: {each}") for each in measures if each in others)

    def _phase(self, name: str, phase: int, samples: Samples) -> Row:
        if phase == PREFILL:
            least = 1.5 if llama_cpp_baseline.has_integer_dot_products() else 1.2
            return _race_row(name, samples, least if self._kind in _QUANTISED else None, PROMPT)
        if self._kind in _FOUR_BITS:
            return _race_row(name, samples, 1.4, 1, least_share=0.75)
        return _race_row(name, samples, 1.15 if self._kind else None, 1)

    def _long(self, name: str) -> Row:
        if self._model.config.max_position_embeddings < _LONG_CONTEXT + generation.NEW_TOKENS:
            return Row.left_out(name, "the model's context is shorter")
        samples = Race(self._model, self._path, _LONG_CONTEXT).run([TOKEN], self._rounds)[TOKEN]
        return _race_row(name, samples, 1.5 if self._kind else None, 1)

    def _serving(self, name: str) -> Row:
        if obstacle := serving.obstacle():
            return Row.left_out(name, obstacle)
        return _race_row(name, serving.race(self._path, self._rounds), 1.5 if self._kind else None, serving.TOKENS)

    def _perplexity(self, name: str) -> Row:
        tokenizer = models.load_tokenizer(_TRAINED.get(self._title.split()[0], self._path))
        ours, theirs = perplexity.perplexities(self._model, tokenizer, self._path)
        figures = {OURS: ours, THEIRS: theirs, "% more": 100 * (ours / theirs - 1)}
        return Row(name, None, "within 1%", abs(ours / theirs - 1) <= 0.01, THEIRS, figures=figures)

    def _memory(self, name: str) -> Row:
        sizes = start_up.peak_memory(self._model, self._path)
        allowed = 1.15 * (sizes["file"] + sizes["cache"])
        figures = {"GB": sizes["peak"], "allowed": allowed, "for importing transformers": sizes[start_up.IMPORTING]}
        figures = {label: size / 1e9 for label, size in figures.items()}
        return Row(name, None, "file, cache, 15%", sizes["peak"] <= allowed, figures=figures)

    def _start(self, name: str) -> Row:
        samples = start_up.first_token(self._model, self._path, self._rounds)
        ours, theirs = samples[OURS], samples[start_up.IMPORTING]
        more = statistics.median(one - other for one, other in zip(ours, theirs))
        baseline = start_up.IMPORTING, statistics.median(theirs), None
        return Row(name, statistics.median(ours), "<= 1 s more", more <= 1, *baseline, {"s more": more}, samples)


class Suite:
    """The project's table, or the rows of a user's file.

    `avx2_library` is the folder of a llama.cpp that was built without VNNI and AVX-512.
    """

    def __init__(self, source: Path | None = None, avx2_library: Path | None = None, **loading: Any) -> None:
        self._avx2_library, self._loading = avx2_library, loading
        self._rows: dict[str, tuple[_File, str]] = {}
        self.ROWS_ON_REQUEST: list[str] = []
        if source:
            self._add(_File(source.name, None, lambda: source), *_PHASES, _LONG, _SERVING, _PERPLEXITY, _MEMORY, _START)
        else:
            self._add_table()
        self.ROWS = list(self._rows)

    def _add(self, file: _File, *measures: str, on_request: bool = False) -> None:
        rows = {f"{file.title}: {measure}": (file, measure) for measure in measures}
        self._rows |= rows
        self.ROWS_ON_REQUEST += rows if on_request else ()

    def _add_table(self) -> None:
        """The rows that take minutes each run by default only for the first model."""
        for (number, (model, sizes)), kind in itertools.product(enumerate(_SIZES.items()), (*_QUANTISED, "bf16")):
            file = _File(f"{model} {kind}", kind, partial(gguf_files.random_file, sizes, kind))
            self._add(file, *_PHASES)
            if kind in _QUANTISED and llama_cpp_baseline.has_integer_dot_products():
                self._add(file, _WITHOUT_VNNI, on_request=number > 0)
            if kind == "Q4_K_M":
                self._add(file, _MEMORY)
                self._add(file, _LONG, _SERVING, _START, on_request=number > 0)
        for (model, source), kind in itertools.product(_TRAINED.items(), _QUANTISED):
            self._add(_File(f"{model} {kind}", kind, partial(gguf_files.trained_file, source, kind)), _PERPLEXITY)

    def run(self, names: list[str], settings: Settings) -> Iterator[Row]:
        if obstacle := llama_cpp_baseline.obstacle():
            raise BenchmarkError(f"this suite compares with llama.cpp: {obstacle}")
        llama_cpp_baseline.require_fair_pairing()
        apart = [name for name in names if self._rows[name][1] == _WITHOUT_VNNI]
        here = [self._rows[name] for name in names if name not in apart]
        with torch.no_grad():
            for file, rows in itertools.groupby(here, lambda row: row[0]):
                yield from _Measurer(file, settings.rounds, self._loading).rows([measure for _, measure in rows])
        yield from self._without_vnni(apart, settings)

    def _without_vnni(self, names: list[str], settings: Settings) -> list[Row]:
        """A process has one instruction set and one llama.cpp, so another runs these rows."""
        if not names or not self._avx2_library:
            return [Row.left_out(name, "give --llama-cpp-avx2") for name in names]
        task = [name.replace(_WITHOUT_VNNI, "prefill") for name in names], settings, self._loading
        variables = {"TILEWRIGHT_ISA": "avx2", "LLAMA_CPP_LIB_PATH": str(self._avx2_library.absolute())}
        done = subprocess.run(
            [sys.executable, "-m", __name__], input=pickle.dumps(task), env=os.environ | variables, capture_output=True
        )
        if done.returncode != 0:
            raise BenchmarkError(done.stderr.decode(errors="replace").strip().rpartition("\n")[2])
        return [dataclasses.replace(row, name=name) for name, row in zip(names, pickle.loads(done.stdout))]


if __name__ == "__main__":
    names, settings, loading = pickle.load(sys.stdin.buffer)
    pickle.dump(list(Suite(**loading).run(names, settings)), sys.stdout.buffer)
