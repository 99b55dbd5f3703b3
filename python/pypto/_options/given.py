"""Options as a user gave them, in dicts that may still change."""

from __future__ import annotations

import copy
from collections.abc import Mapping
from typing import Any

from tilewright import _core

from . import store


class _Group:
    """The user's own dict, and its values as last checked."""

    def __init__(self, group: str, given: Mapping[str, Any]) -> None:
        self._group = group
        self._check(given)
        self.given = given if isinstance(given, dict) else dict(given)

    def _check(self, given: Mapping[str, Any]) -> None:
        self._checked = store.checked(self._group, given)
        self._seen = {key: copy.copy(value) for key, value in given.items()}

    def values(self) -> dict[str, Any]:
        if self.given != self._seen:
            self._check(self.given)
        return self._checked


class Given:
    """Users' dicts, which are kept by reference, and values that are already checked. Later ones override."""

    def __init__(self, *parts: _Group | Mapping[str, Any]) -> None:
        self._parts = parts

    @staticmethod
    def of_groups(**dicts: Mapping[str, Any] | None) -> Given:
        return Given(*(_Group(group, given) for group, given in dicts.items() if given is not None))

    def __or__(self, other: Given | Mapping[str, Any]) -> Given:
        return Given(*self._parts, *(other._parts if isinstance(other, Given) else [other]))

    def values(self) -> dict[str, Any]:
        """As they stand now."""
        parts = (part.values() if isinstance(part, _Group) else part for part in self._parts)
        return {key: value for part in parts for key, value in part.items()}

    def guards(self) -> list[_core.Guard]:
        """They hold until one of the dicts changes."""
        return [_core.Guard(_core.GuardKind.Contents, part.given) for part in self._parts if isinstance(part, _Group)]


Overrides = Given | Mapping[str, Any]
