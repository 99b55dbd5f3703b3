"""Decides whether a call such as `torch.arange(8)` gives one of PyTorch's tensors or one of the kernel's.

It gives PyTorch's, so that a body can compute constants with all of PyTorch. If the kernel then needs that tensor, or
one computed from it, the recording starts again, and this time the call gives the kernel's.
"""

from __future__ import annotations

from collections.abc import Iterable

from pypto._session import context
from pypto._session.attempt import Site, StartAgain
from tilewright._caller import user_frame


def _current_site() -> Site:
    frame = user_frame()
    return frame.f_code, frame.f_lasti


class Factories:
    """What one recording knows of the calls that make tensors from nothing."""

    def __init__(self) -> None:
        self._attempt = context.session().attempt
        self._recorded = self._attempt.recorded_factories
        self._origins: dict[int, tuple[object, frozenset[Site]]] = {}

    def is_recorded_here(self) -> bool:
        return bool(self._recorded) and _current_site() in self._recorded

    def _sites_of(self, tensors: Iterable[object]) -> frozenset[Site]:
        return frozenset().union(*(self._origins[id(each)][1] for each in tensors if id(each) in self._origins))

    def note(self, operands: list[object], results: list[object]) -> None:
        """PyTorch has computed some of its own tensors from others, or from none."""
        if results and (sites := self._sites_of(operands) if operands else frozenset([_current_site()])):
            self._origins.update({id(each): (each, sites) for each in results})

    def need(self, tensors: Iterable[object]) -> None:
        """Returns only if no other recording would have the kernel's tensors in place of these."""
        if sites := self._sites_of(tensors) - self._recorded:
            raise StartAgain(self._attempt._replace(recorded_factories=self._recorded | sites))

    def need_all(self) -> None:
        """For a value that differs between two paths, which the kernel's tensors can and PyTorch's cannot."""
        self.need([tensor for tensor, _ in self._origins.values()])


def need(*tensors: object) -> None:
    if context.active():
        context.state(Factories).need(tensors)
