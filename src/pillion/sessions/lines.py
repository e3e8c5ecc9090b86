"""A file of JSON lines that crashes and other writers may have touched."""

from __future__ import annotations

import json
import os
from collections.abc import Iterable, Iterator
from pathlib import Path

from pydantic_core import from_json

from pillion.errors import UsageError
from pillion.events import Json
from pillion.operations import extent
from pillion.operations.values import encode, well_formed

MAX_DEPTH = 240
"""Of a line's nesting. A call's arguments may take 200 of that, and pydantic stops at 255."""


def read(path: Path) -> Iterator[tuple[int, Json | None]]:
    """Each line that is not blank, with its number. A damaged one is None."""
    with path.open("rb", buffering=2**18) as file:
        for number, line in enumerate(file, 1):
            if not line.isspace():
                yield number, parse(line)


def parse(line: bytes) -> Json | None:
    try:
        record = from_json(line, allow_inf_nan=False, cache_strings="keys")
    except ValueError:
        # The slow way takes a BOM, bad UTF-8, half a surrogate pair, NaN and deep nesting.
        try:
            loose = json.loads(line.decode("utf-8-sig", "replace"), parse_constant=lambda _: None)
            record = json.loads(well_formed(json.dumps(loose, ensure_ascii=False)))
        except (ValueError, RecursionError):
            return None
        if extent.too_deep(line, MAX_DEPTH):
            return None
    return record if isinstance(record, dict) else None


def append(path: Path, records: Iterable[Json]) -> None:
    """Once this returns, each record is a whole line of the file.

    There is no lock, since Pi would not heed it. The system places each appending write whole,
    so the one danger is landing on the end of a line that a dying writer tore.
    """
    data = b"".join(map(_line, records))
    with open(path, "a+b", buffering=0, opener=_private) as file:

        def starts_line(position: int) -> bool:
            file.seek(max(position - 1, 0))
            return position == 0 or file.read(1) == b"\n"

        while True:
            text = data if starts_line(file.seek(0, os.SEEK_END)) else b"\n" + data
            # A full disk takes a part, and raises at the next attempt.
            whole = file.write(text) == len(text)
            if whole and starts_line(file.tell() - len(data)):
                return


def _line(record: Json) -> bytes:
    line = encode(record)
    if extent.too_deep(line, MAX_DEPTH):
        raise UsageError(f"An entry may be nested {MAX_DEPTH} deep at most. Store it flatter.")
    return line + b"\n"


def _private(path: str, flags: int) -> int:
    return os.open(path, flags, 0o600)
