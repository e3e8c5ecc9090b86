"""A call's server-sent events."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from typing import Any

from pillion.lines import LineSplitter
from pillion.operations import marks, wire

_OURS = (b"progress", b"result", b"error")


class EventReader:
    """Secrets that the daemon lists are added to `secrets`, before their event is given."""

    def __init__(self, limit: int, secrets: set[str]) -> None:
        self._limit, self._secrets = limit, secrets
        self._lines, self._data, self._event = LineSplitter(), bytearray(), b""

    def feed(self, chunk: bytes) -> Iterator[tuple[str, Any]]:
        """The name and value of each event that `chunk` completes. A `ValueError` says what is
        wrong with the stream."""
        for line in self._lines.feed(chunk):
            self._check(len(line))
            if line := line.removeprefix(b"\xef\xbb\xbf"):
                self._read_field(line)
                continue
            event, data, self._event, self._data = self._event, self._data, b"", bytearray()
            if event in _OURS:
                yield event.decode(), _value(bytes(data))
        self._check(len(self._lines.unfinished))

    def _read_field(self, line: bytes) -> None:
        name, _, value = line.partition(b":")
        if name == b"data":
            self._data += value
            self._data += b"\n"
        elif name == b"event":
            self._event = value.strip()
        elif name == b"secrets":
            with contextlib.suppress(ValueError):
                marks.collect({"secrets": wire.loads(value)}, self._secrets)

    def _check(self, more: int) -> None:
        if len(self._data) + more > self._limit:
            raise ValueError(f"its answer is over {self._limit:,} bytes")


def _value(data: bytes) -> Any:
    try:
        return wire.loads(data)
    except ValueError:
        raise ValueError("an event of its stream is not JSON") from None
