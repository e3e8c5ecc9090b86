"""Replacing a file so that a reader sees all of it or none, also after a power cut."""

from __future__ import annotations

import contextlib
import errno
import os
from collections.abc import Iterator
from pathlib import Path


def write(path: Path, data: bytes) -> None:
    """Save over a person's file, or what it links to. It keeps its mode and its owner."""
    import shutil  # a launch only reads

    path = Path(os.path.realpath(path))
    try:
        before = path.stat()
    except FileNotFoundError:
        before = None
        path.parent.mkdir(parents=True, exist_ok=True)
    if before and not os.access(path, os.W_OK):  # a rename would not ask
        raise PermissionError(errno.EACCES, "The file is read-only", str(path))
    with drafted(path, data, 0o600 if before else 0o666) as draft:
        if before:
            if hasattr(os, "chown"):
                with contextlib.suppress(OSError):
                    os.chown(draft, -1, before.st_gid)
                    os.chown(draft, before.st_uid, -1)
            shutil.copystat(path, draft)
            os.utime(draft)
        draft.replace(path)


@contextlib.contextmanager
def drafted(beside: Path, data: bytes, mode: int) -> Iterator[Path]:
    """A new file that is on disk, and has had `mode` from the start. Rename it to keep it."""
    draft = beside.with_name(f".pillion-{os.urandom(6).hex()}.tmp")
    try:
        with open(draft, "xb", opener=lambda name, flags: os.open(name, flags, mode)) as stream:
            stream.write(data)
            stream.flush()
            os.fsync(stream.fileno())
        yield draft
    finally:
        draft.unlink(missing_ok=True)
