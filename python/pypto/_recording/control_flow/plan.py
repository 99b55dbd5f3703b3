"""Finds which names a run-time loop carries: it guesses, and records the body again if the guess was wrong."""

from __future__ import annotations

import collections
import enum
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from pypto._recording.control_flow import history, lifetimes
from pypto._recording.control_flow.carries import Carry
from pypto._recording.control_flow.history import PlaceKey
from pypto._recording.control_flow.merging import Merge
from pypto._recording.interface import ABSENT
from pypto._recording.objects import structure, values
from pypto._recording.objects.copies import Copies
from pypto._recording.objects.places import Contents, Place, Undefined
from pypto._recording.objects.structure import Path
from pypto._recording.objects.values import NUMBERS, Kind, kind_of, leaf_of
from pypto._recording.objects.watch import DEAD, Watch
from pypto._session import context
from tilewright import _core
from tilewright._core import Sym


class Verdict(enum.Enum):
    DONE = enum.auto()
    AGAIN = enum.auto()
    PEEL = enum.auto()


@dataclass
class Summary:
    """What a loop carries, in terms that a later recording of it can use."""

    carries: dict[PlaceKey, dict[Path, Carry]]
    seeds: dict[PlaceKey, Any] = field(default_factory=dict)
    undefined: dict[PlaceKey, Undefined] = field(default_factory=dict)
    aliases: list[tuple[int, int]] = field(default_factory=list)
    keys: dict[tuple[PlaceKey, Path | int], int] = field(default_factory=dict)
    """The builder's numbers for the leaves."""


def summary_of_first_iteration(watch: Watch) -> Summary | None:
    """Call it after that iteration. None if the changes of type that it made can be had only by peeling it."""
    summary, keys = Summary({}), history.place_keys(watch)
    for place, end in watch.changes().items():
        if watch.is_dead_at_head(place) or watch.is_exit(place):
            continue
        site = watch.site_of(place)
        promotes = site is not None and place.name in site.accumulators
        for path, old, new in structure.differences(watch.initial[place], end):
            carry = Carry.of(old, new, promotes=promotes)
            if carry is None:
                return None
            summary.carries.setdefault(keys[place], {})[path] = carry
    return summary


class Plan:
    """Each attempt is `prepare`, `begin` inside the open loop, the body, and `review`; the last one then `finish`.

    Args:
        guesses: The places that are probably carried, or what an earlier recording found.
        restarts: The places that start each iteration afresh.
        avoids_retries: Whether to settle for a slower loop, where a better one would take another attempt.
    """

    def __init__(
        self,
        watch: Watch,
        guesses: list[Place] | Summary,
        restarts: list[Place],
        *,
        may_peel: bool,
        avoids_retries: bool,
    ) -> None:
        self._watch, self._restarts, self._may_peel, self._avoids_retries = watch, restarts, may_peel, avoids_retries
        self._builder = context.session().builder
        self._place_keys = history.place_keys(watch)
        self._initial = dict(watch.initial)
        self._carries: dict[Place, dict[Path, Carry]] = collections.defaultdict(dict)
        self._uncarried = {
            place: DEAD for place in watch.places if watch.is_dead_at_head(place) and place not in restarts
        }
        self._currents: dict[Place, dict[Path, Any]] = {}
        self._followings: dict[tuple[Place, Path], Any] = {}
        self._copies = Copies()
        self._heads: dict[Place, Any] = {}
        self._given: dict[Place, Any] = {}
        self._ends: dict[Place, Any] = {}

        earlier = guesses if isinstance(guesses, Summary) else Summary({})
        self._keys = dict(earlier.keys)
        self._recall(earlier)
        for place in [] if isinstance(guesses, Summary) else guesses:
            if carry := Carry.of(self._initial[place], self._initial[place]):
                self._carries[place][()] = carry
        self._guess_strides()
        self._unconfirmed = {(place, path) for place, carries in self._carries.items() for path in carries}
        outer = {
            self._key(place, position): leaf._value
            for place, value in watch.initial.items()
            for position, leaf in enumerate(history.leaves(value))
            if kind_of(leaf) is Kind.TENSOR
        }
        self._loop = _core.Carries(outer, earlier.aliases)

    def _key(self, place: Place, leaf: Path | int) -> int:
        return self._keys.setdefault((self._place_keys[place], leaf), len(self._keys))

    def _start(self, place: Place, path: Path) -> Any:
        return structure.along(self._initial[place], path)[-1]

    def _recall(self, earlier: Summary) -> None:
        for place, key in self._place_keys.items():
            if place in self._uncarried or place in self._restarts:
                continue
            if key in earlier.undefined:
                self._uncarried[place] = earlier.undefined[key]
            if key in earlier.seeds and self._initial[place] is ABSENT:
                self._initial[place] = earlier.seeds[key]
            for path, carry in earlier.carries.get(key, {}).items():
                nodes = structure.along(self._initial[place], path)
                if len(nodes) > len(path) and (recalled := carry.recalled(nodes[-1])):
                    self._carries[place][path] = recalled

    def _guess_strides(self) -> None:
        for place, carries in self._carries.items():
            for path, carry in carries.items():
                stride = self._written_stride(place) if path == () else None
                if stride is not None or self._avoids_retries:
                    carries[path] = carry.with_stride(stride, may_retry=not self._avoids_retries)

    def _written_stride(self, place: Place) -> Sym | None:
        """For `n += 2` and `n += step`."""
        site = self._watch.site_of(place)
        step: Any = site.steps.get(place.name) if site else None
        if isinstance(step, str):
            step = next((value for each, value in self._watch.initial.items() if each.name == step), None)
        return leaf_of(step).integer if kind_of(step) is Kind.INTEGER else None

    def summary(self) -> Summary:
        keys = self._place_keys
        return Summary(
            carries={keys[place]: carries for place, carries in self._carries.items()},
            seeds={
                keys[place]: seed for place, seed in self._initial.items() if seed is not self._watch.initial[place]
            },
            undefined={keys[place]: undefined for place, undefined in self._uncarried.items() if undefined is not DEAD},
            aliases=self._loop.aliases,
            keys=self._keys,
        )

    def prepare(self) -> None:
        lifetimes.release_dropped()
        requests = [
            _core.CarryRequest(self._key(place, path), carry.type, leaf_of(self._start(place, path)))
            for place, carries in self._carries.items()
            for path, carry in carries.items()
        ]
        self._loop.prepare(self._builder, requests)

    def begin(self, index: Sym) -> None:
        leaves = iter(self._loop.begin(self._builder))
        self._currents = {place: {} for place, carries in self._carries.items() if carries}
        self._copies = Copies()
        self._heads = {**self._initial, **self._uncarried}
        for place, currents in self._currents.items():
            for path, carry in self._carries[place].items():
                start = self._start(place, path)
                current = currents[path] = carry.value(next(leaves), start)
                if kind_of(current) is Kind.TENSOR and kind_of(start) in NUMBERS:
                    current._starts_as = (start, values.compute("eq", index, 0))
                lifetimes.track(current)
            # The body gets a copy of its own, which it may change in place.
            self._heads[place] = structure.replace(self._initial[place], currents)
            given = structure.replace(self._initial[place], currents)
            self._copies.add(given, list(currents), is_source=False)
            self._watch.set(place, given)
        for place, head in self._heads.items():
            if place not in self._currents and head is not self._watch.initial[place]:
                self._watch.set(place, head)
        self._given = {place: place.get() for place in self._watch.places}

    def review(self) -> Verdict:
        """Compares what the body left with what it was given, and ends the body if the plan held."""
        self._ends = self._watch.changes(self._given)
        mutated = {id(place.holder) for place in self._ends if isinstance(place, Contents)}
        verdict = Verdict.DONE
        for place in dict.fromkeys([*self._ends, *self._currents]):
            if place in self._uncarried or place in self._restarts:
                continue
            carries, initial = dict(self._carries[place]), self._initial[place]
            undefined = self._review_place(place, mutated)
            if undefined and self._may_peel:
                return Verdict.PEEL
            if undefined:
                self._uncarried[place], self._carries[place] = undefined, {}
            if undefined or initial is not self._initial[place] or not _are_alike(carries, self._carries[place]):
                verdict = Verdict.AGAIN
        if verdict is Verdict.DONE:
            followings = [self._followings[place, path] for place, paths in self._currents.items() for path in paths]
            if not self._loop.advance(self._builder, [*map(leaf_of, followings)]):
                verdict = Verdict.AGAIN
        return verdict

    def _review_place(self, place: Place, mutated: set[int]) -> Undefined | None:
        head, end, carries = self._heads[place], place.get(), self._carries[place]
        changed = {path: (old, new) for path, old, new in structure.differences(head, end)}
        if head is ABSENT and changed and self._seed(place, end):
            return None
        unchanged = {path: (current, current) for path, current in self._currents.get(place, {}).items()}
        for path, (old, new) in {**unchanged, **changed}.items():
            self._followings[place, path] = new
            is_guess = (place, path) in self._unconfirmed
            self._unconfirmed.discard((place, path))
            is_promoted = kind_of(self._start(place, path)) is not kind_of(old)
            is_updated = is_promoted and kind_of(old) is Kind.TENSOR and old._starts_as is not None  # By `+=`.
            if is_guess and path not in changed and not (is_updated or self._avoids_retries):
                del carries[path]
                continue
            if isinstance(new, Undefined) and kind_of(old) in (Kind.MISSING, Kind.OTHER):
                return new
            carry = carries.get(path) or (None if old is None and self._may_peel else Carry.of(old, new))
            carry = carry and carry.widened(old, new, exactly=self._may_peel)
            if carry is not None and not (isinstance(new, Undefined) and self._may_peel):
                carries[path] = carry
            elif is_guess and is_promoted:
                del carries[path]  # Its type was that of an earlier recording.
            else:
                return Undefined(
                    f"is {values.describe(old)} when an iteration starts and {values.describe(new)} when it ends"
                )
        rebuilt = [
            node for value in (self._initial[place], end) for node in structure.mutable_nodes(value, list(changed))
        ]
        if any(id(getattr(node, "__dict__", node)) in mutated for node in rebuilt):
            return Undefined("is both changed in place and replaced")
        return None

    def _seed(self, place: Place, end: Any) -> bool:
        """Gives a name that is first bound in the body a start, so that its leaves can be carried."""
        if values.is_recorded(end) or isinstance(end, Undefined):
            return False
        self._initial[place] = structure.map_leaves(end, lambda leaf: ABSENT if values.is_recorded(leaf) else leaf)
        return True

    def finish(self, loop: int, entered: Sym, is_live: Callable[[Place], bool]) -> None:
        """Sets what the loop leaves behind."""
        watch, leaves = self._watch, iter(self._loop.finish(self._builder, loop))
        merge = Merge(loop, entered, is_loop=True, copies=self._copies)
        for place, paths in self._currents.items():
            finals = {}
            for path in paths:
                sources = (self._start(place, path), self._followings[place, path])
                finals[path] = self._carries[place][path].value(next(leaves), *sources)
                lifetimes.track(finals[path], *sources)
            finals |= dict.fromkeys(structure.distinct_containers(self._heads[place], place.get()))
            for value in (self._initial[place], place.get()):
                self._copies.add(value, list(finals), is_source=True)
            final = structure.replace(self._initial[place], finals)
            self._copies.add(final, list(finals), is_source=False)
            watch.set(place, final)
        for place in dict.fromkeys([*self._uncarried, *self._restarts, *self._ends]):
            if place in self._currents:
                continue
            if place not in self._ends:
                place.set(watch.initial[place])
            else:
                watch.set(place, merge(self._ends[place], watch.initial[place]) if is_live(place) else DEAD)
        watch.pin_shared(self._copies)


def _are_alike(a: dict[Path, Carry], b: dict[Path, Carry]) -> bool:
    return a.keys() == b.keys() and all(a[path].is_alike(b[path]) for path in a)
