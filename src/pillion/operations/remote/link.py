"""Requests to a daemon that may come and go, and the rules for repeating them."""

from __future__ import annotations

import asyncio
import contextlib
import time
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Any, TypeVar

import aiohttp

from pillion.errors import Failure
from pillion.operations import wire
from pillion.operations.client import closed
from pillion.operations.descriptor import Descriptor, Json
from pillion.operations.remote import manifest
from pillion.operations.remote.locating import Endpoint, Place, Unsent
from pillion.operations.remote.transport import Cut, Garbled, Reply, exchange, new_session

T = TypeVar("T")

UNSENT = "vehicle-pre-dispatch-connection-failed"
UNKNOWN = "vehicle-mutation-outcome-unknown"

MAX_REPLY_BYTES = 64 * 1024 * 1024
TRIPS_AFTER = 3
COOL_DOWN = 10.0


@dataclass(frozen=True, slots=True)
class Known:
    """A daemon, as its manifest last described it."""

    endpoint: Endpoint
    manifest: Json
    """For the client's caller, who may change it."""
    operations: dict[tuple[str, int], Descriptor]
    receipts: tuple[str, Any] | None
    """Equal for two daemons only if a key means the same to both."""

    def describe(self, name: str, version: int) -> Descriptor:
        return self.operations.get((name, version)) or manifest.UNLISTED


class Link:
    def __init__(self, place: Place, timeout: float) -> None:
        self.place, self.timeout = place, timeout
        self.known: Known | None = None
        self._session: aiohttp.ClientSession | None = None
        self._closed = False
        self._looking = asyncio.Lock()
        self._failures, self._failed_at = 0, 0.0
        self._failed: Endpoint | None = None

    @property
    def session(self) -> aiohttp.ClientSession:
        if self._closed:
            raise closed()
        self._session = self._session or new_session()
        return self._session

    async def close(self) -> None:
        """A later request fails with `client-closed`."""
        self._closed, self.known = True, None
        if self._session:
            await self._session.close()

    async def connect(self, *, afresh: bool = False) -> Known:
        """Read the handle, the token and the manifest, unless the last reading still stands."""
        if self._closed:
            raise closed()
        before = self.known
        if before and not afresh and before.endpoint.alive:
            return before
        async with self._looking:
            if self.known is None or self.known is before:
                self.known = None
                self.known = await self._look()
            return self.known

    async def _look(self) -> Known:
        wait = self._failed_at + COOL_DOWN - time.monotonic()
        tripped = self._failures >= TRIPS_AFTER and wait > 0
        if tripped and not self._moved():
            raise self.unreachable(f"{self._failures} attempts in a row have failed", wait)
        endpoint = None
        for last in (False, True):
            try:
                endpoint = await self.place.locate(endpoint)
                known = await self._describe(endpoint)
            except (Unsent, Cut) as error:
                if last or endpoint is None or isinstance(error, Garbled):
                    self._failures += 1
                    self._failed, self._failed_at = endpoint, time.monotonic()
                    raise self._not_described(error) from None
                if not isinstance(error, Unsent):
                    endpoint = None  # it may only be busy, so it is not to be replaced
            else:
                break
        self._failures = 0
        return known

    def _moved(self) -> bool:
        """Whether another process has taken the place of the one that kept failing."""
        endpoint = self.place.peek()
        return endpoint is not None and endpoint != self._failed

    async def _describe(self, endpoint: Endpoint) -> Known:
        reply = await self.send(endpoint, "manifest", None, limit=manifest.MAX_BYTES)
        found = self.read(reply)
        operations = manifest.descriptors(found)
        keeps = wire.KEYED_DEDUP in (found.get("protocol") or {}).get("capabilities", ())
        receipts = (endpoint.token, found.get("receiptStore")) if keeps else None
        return Known(endpoint, found, operations, receipts)

    def _not_described(self, error: Exception) -> Failure:
        if isinstance(error, Garbled):
            return self.lost(error, safe=True)
        return self.unreachable(str(error))

    def send(
        self,
        endpoint: Endpoint,
        route: str,
        body: bytes | None,
        *,
        limit: int = MAX_REPLY_BYTES,
        timeout: float | None = None,
        on_progress: Callable[[Any], None] | None = None,
        secrets: set[str] | None = None,
    ) -> Awaitable[Reply]:
        return exchange(
            self.session,
            endpoint,
            route,
            body,
            limit=min(limit, MAX_REPLY_BYTES),
            timeout=timeout or self.timeout,
            on_progress=on_progress,
            secrets=set() if secrets is None else secrets,
        )

    async def deliver(self, attempt: Callable[[Known], Awaitable[T]]) -> T:
        """Make an attempt, and one more if the first provably had no effect. It may raise `Cut`."""
        with contextlib.suppress(Unsent):
            return await self._try(attempt)
        try:
            return await self._try(attempt)
        except Unsent as error:
            raise self.unreachable(str(error)) from None

    async def _try(self, attempt: Callable[[Known], Awaitable[T]]) -> T:
        known = await self.connect()
        try:
            return await attempt(known)
        except (Unsent, Cut):
            if self.known is known:
                self.known = None
            raise

    def read(self, reply: Reply) -> Any:
        """The body of a success. A refusal is a `Failure`; what is neither is a `Cut`."""
        status, data = reply
        if status == 204 or (status == 200 and isinstance(data, dict)):
            return data
        error = data.get("error") if isinstance(data, dict) else None
        if failure := wire.failure_from_wire(error):
            raise failure
        if status in (502, 503, 504):  # from a proxy, which may have passed the request on
            raise Cut(f"a gateway answered with status {status}")
        if not 400 <= status < 500:
            raise Garbled(f"its answer, of status {status}, is not the protocol's JSON")
        said = f" ({error[:200]})" if isinstance(error, str) else ""
        if status in (401, 403):
            self.known = None  # the token is read again for the next call
            message = f"{self.place.name} refused the request{said}."
            recovery = "Check the token." if status == 401 else "Check its --allow-host."
            raise Failure("unauthorized", message, recovery=recovery, category="authorization")
        if status == 404:
            message = f"{self.place.name} does not have this part of the protocol."
            raise Failure("route-not-found", message, category="not_found")
        if status == 413:
            raise Failure("request-too-large", "The request is too large.", category="capacity")
        raise Failure("invalid-input", f"The request was refused with status {status}{said}.")

    def unreachable(self, why: str, retry_after: float | None = None) -> Failure:
        return Failure(
            UNSENT,
            f"The daemon {self.place.name} cannot be reached: {why}.",
            recovery="Nothing was sent. Start it with `pillion serve`, then call again.",
            category="unavailable",
            retryable=True,
            retry_after=retry_after,
        )

    def lost(self, error: Exception, *, safe: bool) -> Failure:
        """The request may have been carried out, but there is no answer to show for it."""
        garbled = isinstance(error, Garbled)
        return Failure(
            "invalid-response" if garbled else UNKNOWN,
            f"The call to {self.place.name} failed: {error}.",
            recovery=None if safe else "Check whether it took effect before calling it again.",
            category="internal" if garbled else "unavailable",
            retryable=safe and not garbled,
            details=None if safe else {"outcome": "unknown"},
        )
