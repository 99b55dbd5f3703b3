"""What a graph assumes of a call's derivative. The rest is on the tape that each run makes."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from typing import NamedTuple

from ..gradients.derivative import derivative_of
from ..notes import Notes
from .interface import Interface


class Outline(NamedTuple):
    """Each has positions of leaves, and only the first for a tensor that is given twice."""

    saved: tuple[int, ...]
    """What the backward reads. If a later recording reads more, the tape keeps a copy."""
    unjoined: tuple[int, ...]
    """What is updated from values that have no gradient, such as a running mean, and so stays out of autograd."""


def outline_of(notes: Notes, interface: Interface, firsts: Mapping[int, int], wanted: Collection[int]) -> Outline:
    """`firsts` has, for the position of each tensor, the first position of that same tensor."""
    holders = {slot: firsts[position] for position, slot in interface.slots.items() if position in firsts}
    written = {firsts[position] for position in interface.written}
    earliest = {holder: slot for slot, holder in sorted(holders.items(), reverse=True) if holder in written}
    same_as = [earliest.get(holders.get(slot, -1), slot) for slot in range(len(notes.arguments))]
    aliases = tuple(-1 if earlier == slot else earlier for slot, earlier in enumerate(same_as))
    slots = tuple(sorted({same_as[slot] for slot, holder in holders.items() if holder in wanted}))
    derivative = derivative_of(notes, slots, aliases if max(aliases) >= 0 else ())
    unjoined = derivative.read.intersection(derivative.written).difference(derivative.varying, slots)
    return Outline(
        *(tuple(sorted({holders[slot] for slot in each if slot in holders})) for each in (derivative.saved, unjoined))
    )
