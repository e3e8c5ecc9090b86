"""Thinning a tool's progress, so that a tight loop cannot flood its host."""

from __future__ import annotations

import asyncio
import time
from collections import deque
from collections.abc import Callable
from typing import Any

BURST = 32
PER_SECOND = 30


class Throttle:
    """A short burst passes whole. After that the newest update wins, and the last is never lost."""

    def __init__(self, send: Callable[[Any], None]) -> None:
        self._send = send
        self._loop = asyncio.get_running_loop()
        self._waiting: deque[Any] = deque(maxlen=BURST)
        self._allowance, self._checked = float(BURST), time.monotonic()
        self._due = self._closed = False

    def push(self, update: Any) -> None:
        """Any thread may call this."""
        self._waiting.append(update)
        if not self._due and not self._closed:
            self._due = True
            self._loop.call_soon_threadsafe(self._flush)

    def close(self) -> None:
        if self._waiting:
            self._allowance += 1
            self._flush()
        self._closed = True

    def _flush(self) -> None:
        if self._closed:
            return
        now = time.monotonic()
        self._allowance = min(BURST, self._allowance + (now - self._checked) * PER_SECOND)
        self._checked = now
        if self._allowance < 1:
            self._loop.call_later(1 / PER_SECOND, self._flush)
            return
        self._due = False
        updates = [self._waiting.popleft() for _ in range(len(self._waiting))]
        for update in updates[-int(self._allowance) :]:
            self._allowance -= 1
            self._send(update)
