"""A request in progress: its waits, hooks and abort signal."""

from __future__ import annotations

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial
from typing import Any, TypeVar

from pillion.models.failures import LOCAL, ProviderError
from pillion.models.protocol import Request
from pillion.models.reply import Reply

T = TypeVar("T")
Secret = str | Callable[[], str]


class Aborted(Exception):
    """The request's signal was set."""


class Call:
    """Each wait goes through this, so that the abort signal can end it."""

    def __init__(self, request: Request, reply: Reply) -> None:
        self.request = request
        self.reply = reply
        self.secrets: list[str] = []
        """Values to keep out of error messages."""
        self._loop = asyncio.get_running_loop()
        self._timeout: asyncio.Timeout | None = None
        self._unsubscribe = request.signal.subscribe(self._on_abort) if request.signal else None

    def close(self) -> None:
        if self._unsubscribe:
            self._unsubscribe()

    def check(self) -> None:
        if self.request.signal and self.request.signal.aborted:
            raise Aborted

    async def wait(self, start: Callable[[], Awaitable[T]], seconds: float | None = None) -> T:
        """Await `start()`. Raises `Aborted`, or `TimeoutError` after `seconds`."""
        self.check()
        try:
            async with asyncio.timeout(seconds) as self._timeout:
                return await start()
        except TimeoutError:
            self.check()
            raise
        finally:
            self._timeout = None

    async def hook(self, name: str, *arguments: object) -> Any:
        if (hook := getattr(self.request, name)) is None:
            return None
        try:
            return await self.wait(lambda: hook(*arguments))
        except Aborted:
            raise
        except Exception as error:
            raise ProviderError(LOCAL, f"{name} raised {type(error).__name__}: {error}") from None

    async def reveal(self, secret: Secret) -> str:
        """A key or a header's value, which from now on is kept out of errors."""
        if not isinstance(secret, str):
            secret = await self.wait(partial(asyncio.to_thread, secret))
        value = secret.strip()
        self.secrets += (value, value.removeprefix("Bearer ").removeprefix("Basic "))
        return value

    def _on_abort(self) -> None:
        with suppress(RuntimeError):  # The loop has closed, so nothing is waiting.
            self._loop.call_soon_threadsafe(self._interrupt)

    def _interrupt(self) -> None:
        if self._timeout and not self._timeout.expired():
            self._timeout.reschedule(0)
