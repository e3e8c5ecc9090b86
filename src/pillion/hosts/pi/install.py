"""The generated package: a copy of the shim beside the record, in a folder that Pi looks in.

Pi finds it there unaided, so Pi's own settings are never written.
"""

from __future__ import annotations

import contextlib
from pathlib import Path

from pillion import atomic
from pillion.errors import UsageError
from pillion.home import read_json
from pillion.hosts.pi.launch import SHIM
from pillion.packages import Entry
from pillion.packages.record import ARCHIVES, FILE, Record

_ENTRY_POINTS = ("pillion.js", "package.json")


def write(record: Record, python: str | None) -> None:
    """Save the record, and bring the shim up to date."""
    target = record.folder
    if any(target.glob("[!.]*.*")) and not _is_ours(target):
        raise UsageError(f"{target} holds files that Pillion did not write. Move them away.")
    record.save(python)
    # Entry points last, so that a Pi which starts meanwhile finds all of the package or none.
    for name in sorted(stale_files(target), key=lambda name: name in _ENTRY_POINTS):
        if (SHIM / name).exists():
            atomic.write(target / name, (SHIM / name).read_bytes())
        else:
            (target / name).unlink()


def remove(record: Record, entry: Entry) -> None:
    """Take an entry out. After the last, only files that someone else put there are left."""
    record.remove([entry])
    record.save(record.python)
    if not record.installed:
        target = record.folder
        for file in [*(target / name for name in (*_ENTRY_POINTS, FILE)), *target.glob("*.mjs")]:
            file.unlink(missing_ok=True)
        for directory in (target / ARCHIVES, target):
            with contextlib.suppress(OSError):
                directory.rmdir()


def stale_files(target: Path) -> list[str]:
    """The files in which this copy differs from the shim."""
    names = {*_ENTRY_POINTS, *(file.name for each in (SHIM, target) for file in each.glob("*.mjs"))}
    return sorted(name for name in names if _lines(target / name) != _lines(SHIM / name))


def _is_ours(target: Path) -> bool:
    return (target / FILE).exists() or read_json(target / "package.json").get("name") == "pillion"


def _lines(file: Path) -> list[bytes] | None:
    """Git may have changed the line ends."""
    return file.read_bytes().splitlines() if file.exists() else None
