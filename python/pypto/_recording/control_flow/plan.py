"""Decides what a run-time loop carries, by recording its body until the guess is right."""

from __future__ import annotations

import collections
import dataclasses
import enum
from collections.abc import Callable
from typing import Any

from pypto._recording.control_flow import lifetimes
from pypto._recording.control_flow.carries import Carry, Form, form_of, informed, widened
from pypto._recording.control_flow.merging import Merge
from pypto._recording.interface import ABSENT
from pypto._recording.objects import structure, values
from pypto._recording.objects.copies import Copies
from pypto._recording.objects.places import Contents, Lost, Place
from pypto._recording.objects.structure import Path
from pypto._recording.objects.values import Kind, kind_of
from pypto._recording.objects.watch import DEAD, Watch
from pypto._session import context
from tilewright import _core
from tilewright._core import Sym


class Verdict(enum.Enum):
    DONE = enum.auto()
    AGAIN = enum.auto()
    PEEL = enum.auto()


class _SettledForms(dict[tuple[int, bool], dict[str, Form]]):
    """What each loop carried when it was last recorded."""


class Plan:
    """Each attempt is `prepare`, `begin` inside the open loop, the body, and `review`; the last one then `finish`.

    Args:
        guesses: The places that are probably carried, which usually spares an attempt.
        restarts: Those that start each iteration afresh.
    """

    def __init__(self, watch: Watch, guesses: list[Place], restarts: list[Place], *, may_peel: bool) -> None:
        self._watch, self._restarts, self._may_peel = watch, restarts, may_peel
        self._initial = dict(watch.initial)
        self._forms: dict[Place, dict[Path, Form]] = collections.defaultdict(dict)
        self._uncarried: dict[Place, Lost] = {}
        self._keys: dict[tuple[Place, Path], int] = {}
        self._tensors = _core.CarriedTensors()
        self._carries: dict[Place, dict[Path, Carry]] = {}
        self._copies = Copies()
        self._heads: dict[Place, Any] = {}
        self._given: dict[Place, Any] = {}
        self._ends: dict[Place, Any] = {}
        # A loop inside another is recorded once for each of the outer one's attempts, and must not start from scratch.
        self._memory_key = (id(watch.statements[0].site), may_peel)
        earlier = context.state(_SettledForms).get(self._memory_key)
        if earlier is not None:
            guesses = [place for place in watch.places if place.name in earlier and place not in restarts]
        self._guesses = set(guesses)
        for place in guesses:
            initial = self._initial[place]
            if form := form_of(initial, initial):
                self._forms[place][()] = informed(form, earlier[place.name]) if earlier else form
        for place in watch.places:
            site = watch.site_of(place)
            if site and place.name in site.assigned - site.live_at_head and place not in restarts:
                self._uncarried[place], self._forms[place] = DEAD, {}

    def _each_carry(self) -> list[Carry]:
        return [carry for carries in self._carries.values() for carry in carries.values()]

    def prepare(self) -> None:
        lifetimes.release_dropped()
        self._carries = {place: {} for place, forms in self._forms.items() if forms}
        for place, carries in self._carries.items():
            for path, form in self._forms[place].items():
                key = self._keys.setdefault((place, path), len(self._keys))
                carries[path] = Carry(form, structure.along(self._initial[place], path)[-1], key)

    def begin(self, number: Sym) -> None:
        carries = self._each_carry()
        requests = [carry.request for carry in carries if carry.request]
        handles = iter(self._tensors.begin(context.session().builder, requests))
        for carry in carries:
            carry.begin(number, next(handles) if carry.request else None)
        self._copies = Copies()
        self._heads = {**self._initial, **self._uncarried}
        for place, leaves in self._carries.items():
            current = {path: carry.current for path, carry in leaves.items()}
            # The body gets a copy of its own, which it may change in place.
            self._heads[place] = structure.replace(self._initial[place], current)
            given = structure.replace(self._initial[place], current)
            self._copies.add(given, list(current), is_source=False)
            place.set(given)
        for place, head in self._heads.items():
            if place not in self._carries and head is not self._watch.initial[place]:
                self._watch.set(place, head)
        self._given = {place: place.get() for place in self._watch.places}

    def review(self) -> Verdict:
        """Compares what the body left with what it was given, and ends the body if the plan held."""
        self._ends = self._watch.changes(self._given)
        mutated = {id(place.holder) for place in self._ends if isinstance(place, Contents)}
        verdict = Verdict.DONE
        for place in [*self._ends, *(place for place in self._carries if place not in self._ends)]:
            if place in self._uncarried or place in self._restarts:
                continue
            before = (dict(self._forms[place]), self._initial[place])
            lost = self._review_place(place, mutated)
            if lost and self._may_peel:
                return Verdict.PEEL
            if lost:
                self._uncarried[place], self._forms[place] = lost, {}
            if lost or before[0] != self._forms[place] or before[1] is not self._initial[place]:
                verdict = Verdict.AGAIN
        if verdict is Verdict.DONE:
            handles = [handle for carry in self._each_carry() if (handle := carry.advance()) is not None]
            if not self._tensors.advance(context.session().builder, handles):
                verdict = Verdict.AGAIN
        return verdict

    def _review_place(self, place: Place, mutated: set[int]) -> Lost | None:
        head, end = self._heads[place], place.get()
        forms, carries = self._forms[place], self._carries.get(place, {})
        changed = {path: (old, new) for path, old, new in structure.differences(head, end)}
        if not changed and place in self._guesses:
            self._guesses.remove(place)
            forms.clear()
        if head is ABSENT and changed and self._seed(place, end):
            return None
        for path, (old, new) in changed.items():
            if isinstance(new, Lost) and kind_of(old) in (Kind.MISSING, Kind.OTHER):
                return new
            form = forms.get(path) or (None if old is None and self._may_peel else form_of(old, new))
            form = form and widened(form, old, new, may_peel=self._may_peel)
            if form is None or (isinstance(new, Lost) and self._may_peel):
                return Lost(
                    f"is {values.describe(old)} when an iteration starts and {values.describe(new)} when it ends"
                )
            forms[path] = form
        for path, carry in carries.items():
            carry.following = changed[path][1] if path in changed else carry.current
            if path in forms and path not in changed:
                forms[path] = widened(carry.form, carry.current, carry.current, may_peel=False) or carry.form
        rebuilt = [
            node for value in (self._initial[place], end) for node in structure.mutable_nodes(value, list(changed))
        ]
        if any(id(getattr(node, "__dict__", node)) in mutated for node in rebuilt):
            return Lost("is both changed in place and replaced")
        return None

    def _seed(self, place: Place, end: Any) -> bool:
        """Gives a name that is first bound in the body a start, so that its leaves can be carried."""
        if values.is_recorded(end) or isinstance(end, Lost):
            return False
        self._initial[place] = structure.map_leaves(end, lambda leaf: ABSENT if values.is_recorded(leaf) else leaf)
        return True

    def finish(self, loop: int, trips: Sym, entered: Sym, is_live: Callable[[Place], bool]) -> None:
        """Sets what the loop leaves behind."""
        watch = self._watch
        context.state(_SettledForms)[self._memory_key] = {
            place.name: dataclasses.replace(forms[()], model=None)
            for place, forms in self._forms.items()
            if () in forms
        }
        handles = iter(self._tensors.finish(context.session().builder, loop))
        merge = Merge(loop, entered, is_loop=True, copies=self._copies)
        for place, carries in self._carries.items():
            finals = {
                path: carry.finish(loop, trips, next(handles) if carry.request else None)
                for path, carry in carries.items()
            }
            finals |= dict.fromkeys(structure.distinct_containers(self._heads[place], place.get()))
            for value in (self._initial[place], place.get()):
                self._copies.add(value, list(finals), is_source=True)
            final = structure.replace(self._initial[place], finals)
            self._copies.add(final, list(finals), is_source=False)
            watch.set(place, final)
        for place in dict.fromkeys([*self._uncarried, *self._restarts, *self._ends]):
            if place in self._carries:
                continue
            if place not in self._ends:
                place.set(watch.initial[place])
            else:
                watch.set(place, merge(self._ends[place], watch.initial[place]) if is_live(place) else DEAD)
        watch.pin_shared(self._copies)
