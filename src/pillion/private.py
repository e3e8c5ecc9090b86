"""Files and directories that only this user can read or have written."""

from __future__ import annotations

import os
import stat
from pathlib import Path

from pillion import atomic


def directory(path: Path, depth: int = 1) -> Path:
    """`mkdir` gives its mode only to the last part, so the last `depth` are made one by one."""
    for each in reversed([path, *path.parents][:depth]):
        each.mkdir(0o700, parents=True, exist_ok=True)
    return path


def write(path: Path, data: bytes) -> None:
    """A reader sees all of it or none, also after a power cut."""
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
