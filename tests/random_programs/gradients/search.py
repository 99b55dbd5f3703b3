"""Checks the gradients of the programs of a range of seeds, and describes those that fail."""

from collections import Counter

from ..search import CULPRITS, describe
from ..shrinking import shrink
from ..trial import Failure
from . import statements
from .functions import retyped
from .trial import WITHOUT_FP64, GradientTrial, cases_for

GRADIENT_CULPRITS = CULPRITS | {"interpreter": "on the interpreter"}


class GradientSearch:
    def __init__(self, engine, shrink_seconds, fp32=False):
        self.engine, self.shrink_seconds, self.fp32 = engine, shrink_seconds, fp32 or engine in WITHOUT_FP64
        self.checked = Counter()  # Programs that passed with a gradient that is not zero.
        self.skipped = Counter()  # The others that did not fail, by the reason of their first case.
        self.primitives = Counter()  # For each, the checked programs in which a gradient passes through it.

    @staticmethod
    def generate(seed):
        return retyped(statements.generate(seed)[0], "DOUBLE")

    def try_seed(self, seed):
        """A description of the failure, or None."""
        program, sizes = statements.generate(seed)
        trial, cases = GradientTrial(program), cases_for(seed, sizes, self.fp32)
        try:
            for case in cases:
                trial.check(case, self.engine)
        except Failure as failure:
            small, least = shrink(program, failure, self.shrink_seconds, GradientTrial)
            shown = retyped(small, "FP32" if least.case.fp32 else "DOUBLE", kept=["DOUBLE"])
            return describe(seed, shown, least, GRADIENT_CULPRITS)
        if not trial.counts["checked"]:
            self.skipped[next(iter(trial.counts))] += 1
            return None
        self.checked["in all"] += 1
        self.checked["to the second order"] += bool(trial.counts["second derivatives"])
        self.checked["with a small tape"] += bool(cases[0].tape_bytes)
        self.primitives.update(trial.primitives)
        return None

    def summary(self):
        tables = {"Checked": self.checked, "Skipped": self.skipped, "Through": dict(sorted(self.primitives.items()))}
        return "".join(
            f"\n  {title}: {', '.join(f'{what} {count}' for what, count in table.items()) or 'none'}"
            for title, table in tables.items()
        )
