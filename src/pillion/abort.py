"""A request to stop. Unlike task cancellation, it reaches threads and lets work end tidily."""

from __future__ import annotations

import logging
from collections.abc import Callable

log = logging.getLogger(__name__)


class Signal:
    """A flag that is set once, with callbacks. Any thread may read it or subscribe."""

    __slots__ = ("_callbacks", "aborted")

    def __init__(self) -> None:
        self.aborted = False
        self._callbacks: dict[object, Callable[[], object]] = {}

    def abort(self) -> None:
        self.aborted = True
        for key in list(self._callbacks):
            self._fire(key)

    def subscribe(self, callback: Callable[[], object]) -> Callable[[], object]:
        """Call `callback` on abort, or now if that has happened. Returns an unsubscriber."""
        key = object()
        self._callbacks[key] = callback
        if self.aborted:
            self._fire(key)
        return lambda: self._callbacks.pop(key, None)

    def _fire(self, key: object) -> None:
        # Whoever pops the callback runs it, so it runs once even when two threads race.
        if callback := self._callbacks.pop(key, None):
            try:
                callback()
            except Exception:
                log.exception("An abort callback failed")
