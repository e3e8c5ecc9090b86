"""JSON lines on private copies of stdio. It is light, as it runs before anything else loads."""

from __future__ import annotations

import contextlib
import json
import os
import re
import sys
import threading
from pathlib import Path
from typing import Any

PROTOCOL = 1
MAX_FRAME_BYTES = 64 * 1024 * 1024
MAX_LOG_BYTES = 5 * 1024 * 1024


class FrameTooLarge(ValueError):
    pass


class Pipes:
    def __init__(self) -> None:
        # Extensions and their children get the null device to read, and stderr to write.
        self._reader = os.fdopen(os.dup(0), "rb")
        self._writer = os.fdopen(os.dup(1), "wb")
        self._writing = threading.Lock()
        null = os.open(os.devnull, os.O_RDONLY)
        os.dup2(null, 0)
        os.close(null)
        os.dup2(2, 1)
        self._writer.write(b"\n")  # ends any line that the interpreter's start-up printed

    def read(self) -> dict[str, Any] | None:
        """The next frame, or None once Pi has gone."""
        while True:
            try:
                line = self._reader.readline()
            except OSError:
                return None
            if not line.endswith(b"\n"):
                return None
            try:
                frame: dict[str, Any] = json.loads(line)
            except (ValueError, RecursionError):
                if head := re.match(rb'\{"id":(\d+),"(method)?', line):
                    refusal = {"id": int(head[1]), "error": "The message is nested too deeply."}
                    if not head[2]:
                        return refusal
                    self.write(refusal)
            else:
                return frame

    def write(self, frame: dict[str, Any]) -> None:
        text = json.dumps(frame, ensure_ascii=False, allow_nan=False, separators=(",", ":"))
        data = text.encode(errors="replace")
        if len(data) > MAX_FRAME_BYTES:
            raise FrameTooLarge(f"A message of {len(data):,} bytes is over the limit of 64 MiB.")
        with self._writing, contextlib.suppress(OSError):  # the reader notices that Pi has gone
            self._writer.write(data + b"\n")
            self._writer.flush()


def print_to(log: Path) -> Path | None:
    """Send stdout and stderr to the log. If it cannot be opened, Pi goes on draining them."""
    try:
        log.parent.mkdir(parents=True, exist_ok=True, mode=0o700)
        with contextlib.suppress(OSError):
            if log.stat().st_size > MAX_LOG_BYTES:
                log.replace(log.with_suffix(".old.log"))
        file = os.open(log, os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o600)
    except OSError:
        return None
    for stream in (sys.stdout, sys.stderr):
        os.dup2(file, stream.fileno())
        stream.reconfigure(  # type: ignore[union-attr]
            line_buffering=True, encoding="utf-8", errors="backslashreplace"
        )
    os.close(file)
    return log
