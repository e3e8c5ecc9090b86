"""Writing files that other processes may be reading or writing."""

from __future__ import annotations

import contextlib
import hashlib
import json
from collections.abc import Iterator
from pathlib import Path

from pillion.atomic import write
from pillion.home import home


def digest(value: object) -> str:
    return hashlib.sha256(repr(value).encode()).hexdigest()[:20]


@contextlib.contextmanager
def locked(path: Path) -> Iterator[None]:
    """Wait for the sole right to change `path`. The lock leaves no file beside it."""
    from filelock import FileLock

    with FileLock(home() / "locks" / digest(path.resolve())):
        yield


def write_json(path: Path, data: object) -> None:
    write(path, json.dumps(data, indent=2, ensure_ascii=False).encode() + b"\n")
