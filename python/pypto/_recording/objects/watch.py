"""Sees what the body of a run-time loop or branch changes in Python, and can put it back."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any, NamedTuple, NoReturn

from pypto._recording.objects import values
from pypto._recording.objects.copies import Copies, Pinned
from pypto._recording.objects.places import Cell, Contents, Entry, Place, Undefined, cells_of
from pypto._recording.objects.reach import Reach
from pypto._recording.rewriting.liveness import Site
from pypto._recording.rewriting.syntax import is_generated
from pypto._session import context
from tilewright._core import ErrorKind

DEAD = Undefined("is not used by name anywhere else, so it was not kept")


class Statement(NamedTuple):
    """An `if` or a loop, in one call of its function."""

    variables: Any
    """A closure over the function's variables."""
    site: Site
    call: int
    """Numbers the calls in the order in which they start."""


class Watch:
    """The places that some statements or functions can change, and their values at the start."""

    def __init__(self, statements: Iterable[Statement] = (), roots: Iterable[object] = ()) -> None:
        self.position = context.position()
        self.statements = list(statements)
        self._sites: dict[int, Site] = {}
        reach = Reach(for_writes=True)
        for variables, site, _ in self.statements:
            cells = cells_of(variables)
            reach.mention(site.attributes)
            reach.mention(site.stored_attributes, stored=True)
            for name in sorted(site.mentioned):
                if name in cells:
                    reach.add(Cell(cells[name], name))
                    if name in site.owned:
                        self._sites.setdefault(id(cells[name]), site)
                elif name in variables.__globals__ or name in site.assigned:
                    reach.add(Entry(variables.__globals__, name))
        for root in roots:
            reach.follow(root, "a Python object")
        self.places = reach.finish()
        self.objects = reach.objects
        self.initial = {place: place.get() for place in self.places}

    def site_of(self, place: Place) -> Site | None:
        """The statement whose function owns the place as a variable."""
        return self._sites.get(id(place.holder))

    def is_dead_at_head(self, place: Place) -> bool:
        """Whether each iteration sets the variable before it reads it."""
        site = self.site_of(place)
        return site is not None and place.name in site.assigned and place.name not in site.live_at_head

    def is_exit(self, place: Place) -> bool:
        """Whether it is one of the variables through which the watched loop ends."""
        site = self.site_of(place)
        return site is self.statements[0].site and place.name in site.exits.names

    def liveness(self, *, at_head: bool) -> Callable[[Place], bool]:
        """Tells whether a place matters after the watched statement. Consumers may always go round again."""

        def is_live(place: Place) -> bool:
            site = self.site_of(place)
            if site is None or place.name in site.live_after:
                return True
            return place.name in site.live_at_head and (at_head or site is not self.statements[0].site)

        return is_live

    def changes(self, since: dict[Place, Any] | None = None) -> dict[Place, Any]:
        """The new values, with containers before the names that may hold them."""
        before = self.initial if since is None else since
        now = ((place, place.get()) for place in reversed(self.places))
        return {place: value for place, value in now if not place.same(value, before[place])}

    def restore(self) -> dict[Place, Any]:
        """Undoes the changes, and returns them."""
        changes = self.changes()
        for place in changes:
            place.set(self.initial[place])
        return changes

    def set(self, place: Place, value: Any) -> None:
        """A variable that is undefined becomes unbound, so that only its use is an error."""
        if isinstance(value, Undefined) and not isinstance(place, Cell):
            subject = f"something in {place.name}" if isinstance(place, Contents) else f"`{place.name}`"
            self.fail(
                f"{subject} {value.reason}. A run-time loop or branch is recorded once, so it can replace tensors and "
                "numbers in a Python object, but cannot add or remove items or change their types"
            )
        if isinstance(value, Undefined) and value.line is None:
            value = Undefined(value.reason, self.position[1])
        if self.site_of(place) is not None and not is_generated(place.name):
            values.name(value, place.name, self.statements[0].call)
        place.set(value)

    def pin_shared(self, copies: Copies) -> None:
        """If a rebuilt container has another name, neither it nor its copy may change from now on."""
        if not copies.sources:
            return
        reach = Reach(for_writes=True)
        for place in self.places:
            if not isinstance(place, Contents):
                reach.add(place)
        for statement in self.statements:
            reach.follow(statement.variables, "")
        reach.finish()
        sources = set(copies.sources)
        if len(sources) < len(copies.sources) or not sources.isdisjoint(reach.objects):
            context.state(Pinned).extend((snapshot, self.position) for snapshot in copies.snapshots)

    def fail(self, message: str) -> NoReturn:
        context.fail_at(self.position, ErrorKind.Unsupported, message)
