"""The lines of a stream of server-sent events."""

from __future__ import annotations


class LineSplitter:
    """A line ends at CR, LF or both. It works on bytes, so a chunk may end anywhere."""

    def __init__(self) -> None:
        self.unfinished = bytearray()
        """The start of the next line. The caller bounds it."""
        self._after_cr = False

    def feed(self, chunk: bytes) -> list[bytes]:
        """The lines that `chunk` completes."""
        after_cr, self._after_cr = self._after_cr, chunk.endswith(b"\r")
        if after_cr:
            chunk = chunk.removeprefix(b"\n")
        if b"\r" in chunk:
            chunk = chunk.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
        *lines, rest = chunk.split(b"\n")
        if lines and self.unfinished:
            lines[0] = bytes(self.unfinished) + lines[0]
            self.unfinished.clear()
        self.unfinished += rest
        return lines
