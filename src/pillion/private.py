"""Files and directories that only this user can read or have written."""

from __future__ import annotations

import os
import stat
import tempfile
from pathlib import Path


def directory(path: Path, depth: int = 1) -> Path:
    """`mkdir` gives its mode only to the last part, so the last `depth` are made one by one."""
    for each in reversed([path, *path.parents][:depth]):
        each.mkdir(0o700, parents=True, exist_ok=True)
    return path


def write(path: Path, data: bytes) -> None:
    """A reader sees all of it or none, also after a power cut."""
    descriptor, draft = tempfile.mkstemp(".tmp", ".", path.parent)  # mode 0600 from the start
    try:
        with os.fdopen(descriptor, "wb") as file:
            file.write(data)
            file.flush()
            os.fsync(descriptor)
        Path(draft).replace(path)
    finally:
        Path(draft).unlink(missing_ok=True)


def read(path: Path) -> bytes:
    """The start of a file that nobody else can have written."""
    # Without O_NONBLOCK, a FIFO in its place would hang the caller.
    with os.fdopen(os.open(path, os.O_RDONLY | getattr(os, "O_NONBLOCK", 0)), "rb") as file:
        about = os.fstat(file.fileno())
        foreign = os.name == "posix" and (about.st_uid != os.getuid() or about.st_mode & 0o002)
        if foreign or not stat.S_ISREG(about.st_mode):
            raise PermissionError(f"{path} is not a private file of this user's")
        return file.read(65536)
