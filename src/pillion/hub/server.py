"""Running a Hub: its listening socket, its health and its upkeep."""

from __future__ import annotations

import asyncio
import contextlib
import gc
import logging
import os
import signal
import socket
import sys
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine, Iterator
from functools import partial
from typing import Any

from aiohttp import web
from aiohttp.http import HttpProcessingError
from aiohttp.typedefs import Handler

from pillion import eventloop
from pillion.errors import Failure, UsageError
from pillion.hub import accounts, connector, presence, retention, throttle, transfer
from pillion.hub.api import Api
from pillion.hub.call import TOKEN_LIFE, WEBSITE, Claims, Json, is_conversation, is_room
from pillion.hub.database import Db, open_store, sole_server
from pillion.hub.fast_path import FIRST_SECONDS, IDLE_SECONDS
from pillion.hub.links import Links
from pillion.hub.operations import Operations
from pillion.hub.presence import Presence
from pillion.hub.settings import Settings
from pillion.hub.store import Deleted, Event, Revoked, Store, Tx, fact
from pillion.hub.web import attach
from pillion.rooms.protocol import REQUEST_BYTES, failure, now

log = logging.getLogger(__package__)

# aiohttp would quote a malformed request, token and all.
_http_log = log.getChild("http")
_http_log.addFilter(lambda r: not (r.exc_info and isinstance(r.exc_info[1], HttpProcessingError)))

TICK_SECONDS = 1.0
READY_SECONDS = 2.0
FINISH_SECONDS = 5.0


class Hub:
    """A running Hub, from `serve`."""

    def __init__(self, store: Store, settings: Settings, url: str) -> None:
        self.store, self.settings, self.url = store, settings, url
        self._presence = Presence(settings)
        self._links = Links(store, self._presence)
        self._operations = Operations(store, settings, self._presence)
        self._api = Api(store, settings, self._operations, self._links)
        self._sweep_now = asyncio.Event()
        self._revoked: str | None = None
        self._draining = False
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
        chat: str = "",
    ) -> Json:
        """Run an operation for a browser that has signed in. A refusal raises `Failure`.

        Args:
            device: From `accounts.add_browser`.
            as_member: Act as the member that `enter` gave the account, and not as an observer.
            chat: Act as this conversation of the remote connector.
        """
        if room is not None and not is_room(room):
            raise failure("not_in_room", "That room does not exist.")
        if chat and not is_conversation(chat):
            raise failure("not_in_room", "This conversation is not a member of that room.")
        host, conversation = (WEBSITE, "site") if as_member or name == "enter" else (None, None)
        if chat:
            host, conversation = "web", chat
        claims = Claims(device.encode(), room, host, conversation, "", browser=True)
        return await self._operations.run(name, claims, data or {})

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
        self._presence.used_devices.update(each.who.device for each in self._links.sockets())
        await self._save_activity()
        await retention.sweep(self.store, self.settings)

    def idle_seconds(self) -> float:
        """How long it has had no request and no open link."""
        in_use = self._followers or self._links.sockets()
        return 0 if in_use else time.monotonic() - self._operations.used_at

    def _publish(self, event: Event) -> None:
        self._links.publish(event)
        for hear in tuple(self._followers):
            try:
                hear(event)
            except Exception:  # or the rest of a commit's mail would wake nobody
                log.exception("A follower of the Hub's events failed.")
        if isinstance(event, Deleted):
            self._sweep_now.set()

    def _routes(self) -> list[web.RouteDef]:
        async def health(_: web.Request) -> web.Response:
            return web.json_response({"ok": True, "now": now()}, headers=uncached)

        async def ready(_: web.Request) -> web.Response:
            ok = await self._ready()
            return web.json_response({"ok": ok}, status=200 if ok else 503, headers=uncached)

        async def metrics(_: web.Request) -> web.Response:
            return self._operations.metrics.page(
                ready=("Whether this node is fit for traffic.", await self._ready()),
                links=("Open links and watchers.", len(self._links.sockets())),
            )

        uncached = {"Cache-Control": "no-store"}
        own = [web.get(f"/{page.__name__}", page) for page in (health, ready, metrics)]
        return own + self._api.routes()

    @contextlib.asynccontextmanager
    async def _serving(self, app: web.Application, listener: socket.socket) -> AsyncIterator[None]:
        runner = web.AppRunner(
            app,
            access_log=None,
            logger=_http_log,
            shutdown_timeout=FINISH_SECONDS,
            keepalive_timeout=IDLE_SECONDS,
        )
        await runner.setup()
        assert runner.server
        fast_path = self._api.fast_path(runner.server)
        server = await asyncio.get_running_loop().create_server(
            fast_path, sock=listener, backlog=4096
        )
        try:
            yield
        finally:
            server.close()
            closing = asyncio.create_task(fast_path.close(FINISH_SECONDS))
            await self._links.close_all()
            await runner.cleanup()
            await closing

    async def _ready(self) -> bool:
        with contextlib.suppress(Failure, TimeoutError):
            async with asyncio.timeout(READY_SECONDS):
                await self.store.read(lambda tx: fact(tx, "id"))
            return self.store.node is not None and not self._draining
        return False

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
            await _surviving(partial(presence.forget_absent_nodes, self.store))
            await _surviving(self._save_activity)
            self._links.retry_records()

    async def _notice_revocations(self) -> None:
        """On SQLite, an admin command in a process of its own can only leave a mark."""
        mark = await self.store.read(lambda tx: fact(tx, "revoked"))
        if mark != self._revoked:
            self._publish(Revoked())
            self._revoked = mark

    async def _save_activity(self) -> None:
        await self._presence.save(self.store, now() + TOKEN_LIFE)


@contextlib.asynccontextmanager
async def serve(
    db: Db,
    settings: Settings | None = None,
    *,
    host: str = "127.0.0.1",
    port: int = 0,
    wait: float = 0,
) -> AsyncIterator[Hub]:
    """Serve a Hub for the length of a block. Settings come from the environment.

    Args:
        db: A SQLite file, or a postgresql:// URL, which other nodes may be serving too.
        wait: Seconds to wait for another server to let go of the file.
    """
    settings = settings or Settings.from_env()
    async with contextlib.AsyncExitStack() as stack:
        stack.enter_context(sole_server(db, wait))
        listener = stack.enter_context(_listen(host, port))
        store = await stack.enter_async_context(open_store(db))
        await store.write(transfer.resume)
        shown = f"[{host}]" if ":" in host else host
        hub = Hub(store, settings, f"http://{shown}:{listener.getsockname()[1]}")
        await stack.enter_async_context(store.listening(hub._publish))
        await presence.forget_absent_nodes(store)
        stack.push_async_callback(_surviving, hub._save_activity)

        app = web.Application(client_max_size=REQUEST_BYTES, middlewares=[_drop_if_stalled])
        attach(app, hub)
        connector.attach(app, hub)
        app.add_routes(hub._routes())
        await stack.enter_async_context(hub._serving(app, listener))

        chores = [asyncio.create_task(each) for each in (hub._keep_sweeping(), hub._keep_ticking())]
        stack.push_async_callback(asyncio.wait, chores)
        for chore in chores:
            stack.callback(chore.cancel)
        try:
            yield hub
        finally:
            hub._draining = True
            await asyncio.sleep(settings.drain_seconds)  # for a load balancer to notice


def run(main: Coroutine[Any, Any, None]) -> None:
    """Give a whole process to a Hub, until it ends or is told to."""

    async def until_stopped() -> None:
        task = asyncio.ensure_future(main)
        if sys.platform != "win32":
            asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, task.cancel)
        with contextlib.suppress(asyncio.CancelledError):
            await task

    logging.basicConfig(format="%(asctime)s %(message)s")
    eventloop.allow_many_connections()
    # Requests that wait for a commit outlive the collector's usual interval.
    gc.freeze()
    gc.set_threshold(20_000)
    eventloop.run(until_stopped())


def _listen(host: str, port: int) -> socket.socket:
    if not host:  # as an unset variable gives. To a socket it means every address
        raise UsageError("--host is empty. Name an address, such as 0.0.0.0 for all of them.")
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        return socket.create_server((host, port), family=family)
    except (OSError, TypeError) as error:  # the latter, if the name cannot be encoded
        number = getattr(error, "errno", None) or 0
        cause = os.strerror(number) if number > 0 else "no such address"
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


@web.middleware
async def _drop_if_stalled(request: web.Request, handler: Handler) -> web.StreamResponse:
    """aiohttp would wait for the rest of a body for ever."""
    if request.transport and not request.content.is_eof():
        timer = asyncio.get_running_loop().call_later(FIRST_SECONDS, request.transport.abort)
        request.content.on_eof(timer.cancel)
    return await handler(request)
