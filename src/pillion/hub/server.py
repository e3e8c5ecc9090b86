"""Running a Hub: its lock, its listening socket and its upkeep."""

from __future__ import annotations

import asyncio
import contextlib
import logging
import os
import signal
import socket
import sys
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine, Iterator
from pathlib import Path
from typing import Any

from aiohttp import web
from filelock import FileLock, Timeout

from pillion import eventloop
from pillion.errors import Failure, UsageError
from pillion.hub import accounts, retention, throttle
from pillion.hub.api import Api
from pillion.hub.call import TOKEN_LIFE, Json
from pillion.hub.links import Links
from pillion.hub.presence import Presence
from pillion.hub.settings import Settings
from pillion.hub.sqlite import open_store
from pillion.hub.store import Deleted, Event, Revoked, Store, Tx, fact
from pillion.hub.web import attach
from pillion.rooms.protocol import REQUEST_BYTES, now

log = logging.getLogger(__package__)

TICK_SECONDS = 1.0


class Hub:
    """A running Hub, from `serve`."""

    def __init__(self, store: Store, settings: Settings, url: str) -> None:
        self.store, self.settings, self.url = store, settings, url
        self._presence = Presence(settings)
        self._links = Links(store, settings, self._presence)
        self._api = Api(store, settings, self._presence, self._links)
        self._sweep_now = asyncio.Event()
        self._revoked: str | None = None
        self._followers: set[Callable[[Event], None]] = set()

    async def token(self, handle: str) -> str:
        """A new token for the account with this handle, which is made if need be."""
        return await self.store.write(lambda tx: accounts.token_for(tx, handle, "Token"))

    async def operate(
        self,
        device: str,
        name: str,
        data: Json | None = None,
        *,
        room: str | None = None,
        as_member: bool = False,
    ) -> Json:
        """Run an operation for a browser that has signed in. A refusal raises `Failure`.

        Args:
            device: From `accounts.add_browser`.
            as_member: Act as the member that `enter` gave the account, and not as an observer.
        """
        return await self._api.for_browser(device, name, data or {}, room, as_member)

    @contextlib.contextmanager
    def follow(self, hear: Callable[[Event], None]) -> Iterator[None]:
        """Call `hear` with each event of every node, whoever it concerns. It must not raise."""
        self._followers.add(hear)
        try:
            yield
        finally:
            self._followers.discard(hear)

    async def throttle(self, key: str, most: int, seconds: float) -> None:
        """Count an attempt, or raise `rate_limited` if there have been `most` in `seconds`."""

        async def attempt(tx: Tx) -> None:
            await throttle.check(tx, key, most, "Too many attempts.")
            await throttle.count(tx, key, seconds)

        await self.store.write(attempt, key)

    async def sweep(self) -> None:
        """Drop what is past its time, now. The Hub does this itself every hour."""
        # A link that stays open is a use of its token.
        self._presence.used_devices.update(each.device for each in self._links.sockets())
        await self._save_activity()
        await retention.sweep(self.store, self.settings)

    def idle_seconds(self) -> float:
        """How long it has had no request and no open link."""
        in_use = self._followers or self._links.sockets()
        return 0 if in_use else time.monotonic() - self._api.used_at

    def _publish(self, event: Event) -> None:
        self._links.publish(event)
        for hear in tuple(self._followers):
            hear(event)
        if isinstance(event, Deleted):
            self._sweep_now.set()

    async def _keep_sweeping(self) -> None:
        period = min(3600, max(TICK_SECONDS, (self.settings.retention_days or 1) * 86400 / 10))
        while True:
            self._sweep_now.clear()
            await _surviving(self.sweep)
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(period):
                    await self._sweep_now.wait()

    async def _keep_ticking(self) -> None:
        while True:
            await asyncio.sleep(TICK_SECONDS)
            await _surviving(self._notice_revocations)
            await _surviving(self._save_activity)

    async def _notice_revocations(self) -> None:
        """An admin command runs in a process of its own, and can only leave a mark."""
        mark = await self.store.read(lambda tx: fact(tx, "revoked"))
        if mark != self._revoked:
            self._publish(Revoked())
            self._revoked = mark

    async def _save_activity(self) -> None:
        presence = self._presence
        members, devices = dict(presence.active_at), set(presence.used_devices)

        async def save(tx: Tx) -> None:
            for member, at in members.items():
                sql = "UPDATE members SET active_at = ?2 WHERE id = ?1 AND active_at < ?2"
                await tx.write(sql, member, at)
            for device in devices:
                sql = "UPDATE devices SET expires_at = ?2 WHERE id = ?1"
                await tx.write(sql, device, now() + TOKEN_LIFE)

        if members or devices:
            await self.store.write(save)
            presence.used_devices -= devices
            presence.active_at = dict(presence.active_at.items() - members.items())


@contextlib.asynccontextmanager
async def serve(
    db: str | os.PathLike[str],
    settings: Settings | None = None,
    *,
    host: str = "127.0.0.1",
    port: int = 0,
    wait: float = 0,
) -> AsyncIterator[Hub]:
    """Serve a SQLite file for the length of a block. Settings come from the environment.

    Args:
        wait: Seconds to wait for another server to let go of the file.
    """
    path, settings = Path(db).expanduser().resolve(), settings or Settings.from_env()
    async with contextlib.AsyncExitStack() as stack:
        stack.enter_context(_sole_server(path, wait))
        listener = stack.enter_context(_listen(host, port))
        store = await stack.enter_async_context(open_store(path))
        shown = f"[{host}]" if ":" in host else host
        hub = Hub(store, settings, f"http://{shown}:{listener.getsockname()[1]}")
        store.publish = hub._publish
        stack.push_async_callback(_surviving, hub._save_activity)

        app = web.Application(client_max_size=REQUEST_BYTES)
        attach(app, hub)
        app.add_routes(hub._api.routes())
        runner = web.AppRunner(app, access_log=None, shutdown_timeout=5)
        await runner.setup()
        stack.push_async_callback(runner.cleanup)
        stack.push_async_callback(hub._links.close_all)
        site = web.SockSite(runner, listener, backlog=4096)
        await site.start()
        stack.push_async_callback(site.stop)

        chores = [asyncio.create_task(each) for each in (hub._keep_sweeping(), hub._keep_ticking())]
        try:
            yield hub
        finally:
            for chore in chores:
                chore.cancel()
            await asyncio.wait(chores)


def run(main: Coroutine[Any, Any, None]) -> None:
    """Give a whole process to a Hub, until it ends or is told to."""

    async def until_stopped() -> None:
        task = asyncio.ensure_future(main)
        if sys.platform != "win32":
            asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, task.cancel)
        with contextlib.suppress(asyncio.CancelledError):
            await task

    logging.basicConfig(format="%(asctime)s %(message)s")
    if sys.platform != "win32":
        import resource

        # Each link is a file, and the usual soft limit is 1,024.
        soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        with contextlib.suppress(ValueError):
            resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, min(hard, 2**20)), hard))
    eventloop.run(until_stopped())


@contextlib.contextmanager
def _sole_server(path: Path, wait: float) -> Iterator[None]:
    """Presence lives in one process's memory, so a second server would leave members deaf."""
    path.parent.mkdir(0o700, parents=True, exist_ok=True)
    try:
        held = FileLock(f"{path}.lock", mode=0o600).acquire(timeout=wait)
    except Timeout:
        raise UsageError(f"Another Hub is serving {path}. Stop it, or name another --db.") from None
    with held:
        yield


def _listen(host: str, port: int) -> socket.socket:
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        return socket.create_server((host, port), family=family)
    except OSError as error:
        cause = os.strerror(error.errno) if error.errno and error.errno > 0 else "no such address"
        raise UsageError(
            f"Cannot listen on {host} port {port}: {cause}. Name another --port or --host."
        ) from None


async def _surviving(chore: Callable[[], Awaitable[None]]) -> None:
    try:
        await chore()
    except Failure:
        pass  # the store has logged it, and the next round tries again
    except Exception:
        log.exception("The Hub's upkeep failed.")
