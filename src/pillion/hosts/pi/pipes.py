"""JSON lines on private copies of stdio. It is light, as it runs before anything else loads."""

from __future__ import annotations

import contextlib
import json
import re
import threading
from typing import Any, BinaryIO

from pillion.hosts.stdio import take_stdio

PROTOCOL = 1
MAX_FRAME_BYTES = 64 * 1024 * 1024

_encode = json.JSONEncoder(ensure_ascii=False, allow_nan=False, separators=(",", ":")).encode


class FrameTooLarge(ValueError):
    pass


def _is_frame(data: object) -> bool:
    """A request, a reply, or the cancelling of some requests."""
    match data:
        case {"method": "cancel", "params": list(ids)}:
            return all(isinstance(id, int) for id in ids)
        case {"id": int(), "method": method}:
            return isinstance(method, str) and method not in ("", "cancel")
        case {"id": int()}:
            return True
    return False


class Pipes:
    def __init__(self, streams: tuple[BinaryIO, BinaryIO] | None = None) -> None:
        self._reader, self._writer = streams or take_stdio()
        self._writing = threading.Lock()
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
                frame: dict[str, Any] = json.loads(line.decode())
                if _is_frame(frame):
                    return frame
                fault = "is malformed"
            except RecursionError:
                fault = "is nested too deeply"
            except ValueError:
                fault = "is not JSON"
            # Whoever waits for this one must hear of it.
            if head := re.match(rb'\{"id":([1-9]\d{0,15}),"(method")?', line):
                refusal = {"id": int(head[1]), "error": f"The message {fault}."}
                if not head[2]:
                    return refusal
                self.write(refusal)

    def write(self, frame: dict[str, Any]) -> None:
        text = _encode(frame)
        try:
            data = text.encode()
        except UnicodeEncodeError:
            data = re.sub("[\ud800-\udfff]", "\ufffd", text).encode()
        if len(data) > MAX_FRAME_BYTES:
            raise FrameTooLarge(f"A message of {len(data):,} bytes is over the limit of 64 MiB.")
        with self._writing, contextlib.suppress(OSError):  # the reader notices that Pi has gone
            self._writer.write(data + b"\n")
            self._writer.flush()
