"""Files and directories that only this user can read or have written."""

from __future__ import annotations

import os
import stat
from pathlib import Path

from pillion import atomic


def directory(path: Path, depth: int = 1) -> Path:
    """Make a directory, of which the last `depth` parts are for this user alone."""
    for each in reversed([path, *path.parents][:depth]):  # `mkdir` gives only the last its mode
        each.mkdir(0o700, parents=True, exist_ok=True)
    return path


def write(path: Path, data: bytes) -> None:
    """Save a file for this user alone. A reader sees all of it or none, even after a crash."""
    with atomic.drafted(path, data, 0o600) as draft:
        draft.replace(path)


def read(path: Path) -> bytes:
    """The start of a file that nobody else can have written."""
    # Without O_NONBLOCK, a FIFO in its place would hang the caller.
    with os.fdopen(os.open(path, os.O_RDONLY | getattr(os, "O_NONBLOCK", 0)), "rb") as file:
        about = os.fstat(file.fileno())
        foreign = os.name == "posix" and (about.st_uid != os.getuid() or about.st_mode & 0o002)
        if foreign or not stat.S_ISREG(about.st_mode):
            raise PermissionError(f"{path} is not a private file of this user's")
        return file.read(65536)
