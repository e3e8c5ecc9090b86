"""How many values some JSON holds, and how deep they nest, found without parsing it.

Three bytes of JSON can become a hundred in memory, so a limit on bytes alone bounds little.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from typing import Any

from pillion.errors import Failure

MAX_VALUES = 1_000_000
"""In one input. An object's keys count too. Also the items of a returned iterator."""
MAX_CONTAINERS = 100_000
MAX_DEPTH = 190
"""Of an output or a progress value. Parsers stop at 200, and a reply wraps it in a few more."""

_MARKS = bytes.maketrans(b"{}:", b"[],")
_REST = bytes(set(range(256)) - set(b'[]{},:"'))
_STEPS = bytes.maketrans(b"[]", b"\x01\xff")


def check_count(data: bytes) -> None:
    if len(data) > 2 * MAX_CONTAINERS:
        outline = _outline(data)
        containers = outline.count(b"[")
        if containers > MAX_CONTAINERS or containers + outline.count(b",") > MAX_VALUES:
            raise Failure(
                "request-too-large",
                f"The request has over {MAX_VALUES:,} values or {MAX_CONTAINERS:,} arrays and "
                "objects.",
                recovery="Send it in parts.",
                category="capacity",
            )


def read_items(items: Iterator[Any]) -> list[Any]:
    """A cursor may have no end, and would fill the memory before its size could be judged."""
    found = list(itertools.islice(items, MAX_VALUES + 1))
    if len(found) > MAX_VALUES:
        message = f"The response has over {MAX_VALUES:,} items."
        raise Failure("response-too-large", message, recovery="Ask for less.", category="capacity")
    return found


def too_deep(data: bytes, limit: int = MAX_DEPTH) -> bool:
    if len(data) <= 2 * limit or data.startswith(b'"') or _few_containers(data, limit):
        return False
    steps = memoryview(_outline(data).translate(_STEPS, b",")).cast("b")
    return max(itertools.accumulate(steps), default=0) > limit


def _few_containers(data: bytes, limit: int) -> bool:
    """Too few to nest too deep. `find` skips a long text far faster than any other pass."""
    count = 0
    for bracket in b"[{":
        end = 0
        while end := data.find(bracket, end) + 1:
            count += 1
            if count > limit:
                return False
    return True


def _outline(data: bytes) -> bytes:
    """The brackets and separators outside strings, as `[`, `]` and `,`."""
    if b"\\" in data:
        data = data.replace(b"\\\\", b"").replace(b'\\"', b"")
    marks = data.translate(_MARKS, _REST).replace(b'""', b"")
    outline, inside = bytearray(), 0
    for start in range(0, len(marks), 2**16):  # in pieces: a part costs far more than a byte
        parts = marks[start : start + 2**16].split(b'"')
        outline += b"".join(parts[inside::2])
        inside ^= (len(parts) - 1) % 2
    return bytes(outline)
