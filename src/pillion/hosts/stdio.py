"""Keeping a protocol's stdio away from extensions. It is light, as it runs before they load."""

from __future__ import annotations

import contextlib
import os
import sys
import threading
import time
from pathlib import Path
from typing import BinaryIO

MAX_LOG_BYTES = 5 * 1024 * 1024
LOG_CHECKED_EVERY = 5.0


def take_stdio() -> tuple[BinaryIO, BinaryIO]:
    """Private copies of stdin and stdout. All other code reads nothing, and writes to stderr."""
    null = os.open(os.devnull, os.O_RDONLY)  # first, so that it stands in for a closed stdin
    reader, writer = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    if os.dup2(null, 0) != null:
        os.close(null)
    os.dup2(2, 1)
    return reader, writer


def print_to(log: Path) -> Path | None:
    """Send stdout and stderr to the log. If it cannot be opened, they stay as they are."""
    try:
        log.parent.mkdir(parents=True, exist_ok=True, mode=0o700)
        file = os.open(log, os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o600)
    except OSError:
        return None
    for stream in (sys.stdout, sys.stderr):
        os.dup2(file, stream.fileno())
        stream.reconfigure(  # type: ignore[union-attr]
            line_buffering=True, encoding="utf-8", errors="backslashreplace"
        )
    os.close(file)
    _set_aside_if_full(log)
    threading.Thread(target=_keep_small, args=[log.absolute()], name="log", daemon=True).start()
    return log


def _keep_small(log: Path) -> None:
    while True:
        time.sleep(LOG_CHECKED_EVERY)
        _set_aside_if_full(log)


def _set_aside_if_full(log: Path) -> None:
    """Copied and emptied, not renamed: other processes have it open, and go on appending."""
    with contextlib.suppress(OSError), log.open("r+b") as file:
        if file.seek(0, os.SEEK_END) > MAX_LOG_BYTES:
            file.seek(-MAX_LOG_BYTES, os.SEEK_END)
            newest = file.read()
            file.truncate(0)
            old = log.with_suffix(".old.log")
            old.touch(0o600)
            old.write_bytes(newest)
