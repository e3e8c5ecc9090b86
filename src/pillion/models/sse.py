"""Server-sent events."""

from __future__ import annotations

from pillion.lines import LineSplitter
from pillion.models.encoding import encode
from pillion.models.failures import ProviderError, explain_body

MAX_EVENT = 32 * 2**20


class EventParser:
    """Turns chunks into each event's data."""

    def __init__(self) -> None:
        self._lines = LineSplitter()
        self._data = bytearray()
        self._name = b""

    def feed(self, chunk: bytes) -> list[bytes]:
        """The events that `chunk` completes. An empty chunk ends the stream."""
        events = []
        for line in self._lines.feed(chunk or b"\n\n"):
            if not line:
                if data := self._take():
                    events.append(data)
            elif line.startswith((b"data:", b"\xef\xbb\xbfdata:")):
                self._data += line.partition(b":")[2]
                self._data += b"\n"
            elif line.startswith(b"event:"):
                self._name = line[6:].strip()
            elif line.startswith((b"error:", b'{"error"')) and line.endswith(b"}"):
                # Not the standard, but llama.cpp and some gateways do it.
                self._name = b"error"
                self._data += line.removeprefix(b"error:")
        _bound(len(self._lines.unfinished) + len(self._data) - len(b"data: "))
        return events

    def _take(self) -> bytes:
        """The finished event's data. An error says in its data that it is one."""
        name, data = self._name, bytes(self._data).strip()
        _bound(len(data))
        self._name = b""
        self._data.clear()
        if name == b"error" and b'"error"' not in data:
            return encode({"error": explain_body(data) or "no reason was given"})
        filler = data == b"null" or (name == b"ping" and not data.startswith(b"{"))
        return b"" if filler else data


def _bound(size: int) -> None:
    if size > MAX_EVENT:
        raise ProviderError(f"The provider sent an event of over {MAX_EVENT >> 20} MiB")
