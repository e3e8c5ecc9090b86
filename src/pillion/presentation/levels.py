"""A large JSON value one depth at a time, which keeps the work for each member out of Python."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import chain
from typing import Any


class Level:
    """The members of some objects and arrays."""

    def __init__(self, dicts: list[dict[str, Any]], lists: list[list[Any]]) -> None:
        self.dicts, self.lists = dicts, lists
        self.members = [*chain.from_iterable(map(dict.values, dicts)), *chain.from_iterable(lists)]
        self.types = set(map(type, self.members))

    def only(self, kind: type) -> list[Any]:
        kinds = {each for each in self.types if issubclass(each, kind)}
        return [member for member in self.members if type(member) in kinds] if kinds else []


def levels(value: Any) -> Iterator[Level]:
    """The value's own members, then theirs, and so on."""
    level = Level([], [[value]])
    while (level := Level(level.only(dict), level.only(list))).members:
        yield level
