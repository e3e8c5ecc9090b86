"""Server-sent events."""

from __future__ import annotations

from pillion.models.encoding import encode
from pillion.models.failures import ProviderError, explain_body

MAX_EVENT = 32 * 2**20


class EventParser:
    """Turns chunks into each event's data. It works on bytes, so a chunk may end anywhere."""

    def __init__(self) -> None:
        self._line = bytearray()
        self._data = bytearray()
        self._name = b""
        self._after_cr = False

    def feed(self, chunk: bytes) -> list[bytes]:
        """The events that `chunk` completes. An empty chunk ends the stream."""
        if not chunk:
            chunk = b"\n\n"
        elif self._after_cr:
            chunk = chunk.removeprefix(b"\n")
        self._after_cr = chunk.endswith(b"\r")
        if b"\r" in chunk:
            chunk = chunk.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
        *lines, rest = chunk.split(b"\n")
        if lines and self._line:
            lines[0] = bytes(self._line) + lines[0]
            self._line.clear()
        self._line += rest

        events = []
        for line in lines:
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
        _bound(len(self._line) + len(self._data) - len(b"data: "))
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
