"""A command's output: its end in memory and, once it is long, all of it in a file."""

from __future__ import annotations

import contextlib
import io
import os
import tempfile
import threading
from typing import Any

from pillion.bundled.coding.bounds import MAX_BYTES, MAX_LINES, size

KEPT = 1 << 20
"""Calling code gets this much, which is more than the model reads."""
MAX_SAVED = 1 << 30


class Output:
    """One thread may `add` while another reads."""

    def __init__(self) -> None:
        self.size = 0
        self._ends = 0
        self._kept = bytearray()
        self._file: io.BufferedWriter | None = None
        self._path: str | None = None
        self._problem = ""
        self._closed = False
        self._lock = threading.Lock()

    def add(self, chunk: bytes) -> None:
        with self._lock:
            if self._closed:
                return
            self.size += len(chunk)
            self._ends += chunk.count(b"\n")
            self._kept += chunk
            if self._file or self.size > MAX_BYTES or self._lines > MAX_LINES:
                self._save(chunk)
            del self._kept[:-KEPT]

    def close(self) -> None:
        with self._lock, contextlib.suppress(OSError):  # `_save` has met it already
            self._closed = True
            if self._file:
                self._file.close()

    def tail(self, count: int) -> str:
        """At most `count` bytes from the end, from the start of a line if there is one."""
        with self._lock:
            data = self._kept[-count - 1 :].decode(errors="replace").encode()
        if len(data) <= count and self.size <= count:
            return data.decode()
        start = data.find(b"\n", -count - 1, -1) + 1
        return (data[start:] if start else data[-count:]).decode(errors="ignore")

    def text(self) -> str:
        """What the model reads."""
        whole = self.tail(MAX_BYTES)
        lines = whole.removesuffix("\n").split("\n")[-MAX_LINES:]
        text, total = "\n".join(lines), self._lines
        if total <= MAX_LINES and self._kept.decode(errors="replace") == whole:
            return whole
        if not self._file:  # bytes that are not UTF-8 grew when they were replaced
            self._save(b"")
            self.close()
        if len(lines) == 1 and len(whole.encode()) > MAX_BYTES - 4:
            extent = f"the last {size(MAX_BYTES)} of line {total}"
        else:
            extent = f"lines {total - len(lines) + 1}-{total} of {total}"
            extent += f" ({size(MAX_BYTES)} limit)" if len(lines) < MAX_LINES else ""
        return f"{text}\n\n[Showing {extent}. {self._problem or f'Full output: {self._path}'}]"

    def fields(self) -> dict[str, Any]:
        """What calling code gets."""
        fields = {"output": self.tail(KEPT), "truncated": self.size > KEPT}
        return fields | ({"full_output_path": self._path} if self._path else {})

    @property
    def _lines(self) -> int:
        return self._ends + (self.size > 0 and not self._kept.endswith(b"\n"))

    def _save(self, chunk: bytes) -> None:
        if self._problem:
            return
        try:
            if self._file is None:
                descriptor, self._path = tempfile.mkstemp(".log", "pillion-bash-")
                self._file, chunk = os.fdopen(descriptor, "wb"), bytes(self._kept)
            self._file.write(chunk)
            self._file.flush()
        except OSError as error:
            self._problem = f"The full output could not be saved: {error.strerror}"
        if self.size > MAX_SAVED:
            self._problem = f"Its first {size(MAX_SAVED)}: {self._path}"
