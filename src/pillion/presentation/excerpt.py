"""The start of a value's JSON, without building all of it.

Indenting multiplies the size of a deep value by its depth, so the whole is only ever counted.
Strings lose their terminal escapes, which JSON would otherwise spell out.
"""

from __future__ import annotations

import re
import sys
from typing import Any

from pydantic_core import to_json

from pillion.presentation.blocks import without_image_data
from pillion.presentation.levels import levels
from pillion.presentation.text import strip_ansi

_SMALL = 65536
_C1 = re.compile(b"\xc2[\x9b\x9d]")


def excerpt(value: Any, at_least: int, *, indent: int | None = 2) -> str:
    """JSON without image data: all of it, or more than `at_least` bytes that are right so far."""
    return to_json(_Pruner(at_least, images=False).copy(value), indent=indent).decode()


def measured(value: Any, at_least: int, *, images: bool) -> tuple[str, int]:
    """Like `excerpt`, with the exact size in bytes of the whole indented JSON."""
    compact = to_json(value)
    if not isinstance(value, (dict, list, str)):
        return compact.decode(), len(compact)
    escapes = b"\\u001b" in compact or (not compact.isascii() and _C1.search(compact))
    if escapes or (not images and b'"mimeType"' in compact):
        value = _Pruner(sys.maxsize, images).copy(value)
        compact = to_json(value)
    if len(compact) <= _SMALL:
        whole = to_json(value, indent=2)
        return whole.decode(), len(whole)
    start = to_json(_Pruner(at_least, images).copy(value), indent=2)
    return start.decode(), len(compact) + _whitespace(value)


class _Pruner:
    """Copies a value until the copy's JSON is sure to be longer than `room`."""

    def __init__(self, room: int, images: bool) -> None:
        self._room = room
        self._images = images

    def copy(self, value: Any) -> Any:
        self._room -= 1
        if isinstance(value, str):
            return self._take(strip_ansi(value))
        if isinstance(value, list):
            items = []
            for item in value:
                if self._room < 0:
                    break
                items.append(self.copy(item))
            return items
        if isinstance(value, dict):
            fields = {}
            for key, item in (value if self._images else without_image_data(value)).items():
                if self._room < 0:
                    break
                self._room -= len(key)
                fields[key] = self.copy(item)
            return fields
        return value

    def _take(self, text: str) -> str:
        text = text[: max(self._room + 1, 0)]
        self._room -= len(text)
        return text


def _whitespace(value: Any) -> int:
    """The bytes that indenting by two adds to compact JSON."""
    size = 0
    for depth, level in enumerate(levels(value)):
        filled = sum(map(bool, level.dicts)) + sum(map(bool, level.lists))
        size += filled * (1 + 2 * depth)  # the line of each closing bracket
        size += len(level.members) * (3 + 2 * depth)  # the line of each member
        size += sum(map(len, level.dicts))  # after each colon
    return size
