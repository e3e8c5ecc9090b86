"""A daemon's whole life: claim the name, listen, announce, and drain."""

from __future__ import annotations

import asyncio
import contextlib
import functools
import gc
import ipaddress
from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from pillion import eventloop, signals
from pillion.errors import UsageError
from pillion.extension.api import Extension
from pillion.hosts.daemon.access import Access, Grant
from pillion.hosts.daemon.daemon import Daemon
from pillion.hosts.daemon.instance import Instance, token_in
from pillion.hosts.daemon.metrics import RECORD_PERMISSION
from pillion.hosts.daemon.server import Server
from pillion.operations.approvals import RESOLVE_PERMISSION
from pillion.operations.descriptor import Json
from pillion.operations.remote.handles import daemon_name
from pillion.operations.remote.locating import checked

CLOSING, HURRIED = 30.0, 5.0
"""Seconds that lifespans and stores have to close: after the drain, and after a second signal."""


@dataclass(frozen=True, kw_only=True)
class Settings:
    """The options of `pillion serve`. Times are seconds."""

    host: str = "127.0.0.1"
    port: int = 0
    allow_hosts: Sequence[str] = ()
    allow: Sequence[str] = ()
    grants: Mapping[str, Sequence[str]] = field(default_factory=dict)
    """Further tokens: the file of each, and its permissions."""
    metrics: str | None = None
    idle: float | None = None
    drain: float = 10.0
    db: str | None = field(default=None, repr=False)
    token: str | None = field(default=None, repr=False)
    approver_token: str | None = field(default=None, repr=False)


def serve(
    extensions: list[Extension], source: str, settings: Settings, ready: Callable[[str], object]
) -> None:
    """Serve until told to stop, or idle. `ready` gets the base URL. Raises `AlreadyRunning`."""
    daemon = Daemon(extensions, settings.allow)
    instance = Instance(daemon_name(daemon.extension.name), source)
    eventloop.allow_many_connections()
    with instance.locked():
        eventloop.run(_serve(daemon, instance, settings, ready))


async def _serve(
    daemon: Daemon, instance: Instance, settings: Settings, ready: Callable[[str], object]
) -> None:
    async with listening(daemon, instance, settings) as handle:
        stop, hurry = _on_signals(settings.drain)  # first, since whoever finds it may stop it
        instance.announce(handle)
        # Calls in flight outlive the collector's usual interval, and it would scan them for ever.
        gc.freeze()
        gc.set_threshold(20_000)
        ready(handle["url"])
        waits = [stop.wait(), *([daemon.idle_for(settings.idle)] if settings.idle else [])]
        tasks = [asyncio.ensure_future(wait) for wait in waits]
        await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
        instance.withdraw()
        await daemon.drain(settings.drain, hurry)


@contextlib.asynccontextmanager
async def listening(daemon: Daemon, instance: Instance, settings: Settings) -> AsyncIterator[Json]:
    """Gives what there is to announce."""
    token, token_path = instance.token("token", checked(settings.token))
    approver, approver_path = instance.token("approver-token", checked(settings.approver_token))
    if token == approver:
        raise UsageError("The approver's token must differ from the ordinary one. Change one.")
    own = daemon.extension.permissions
    tokens = {
        token_in(Path(file)): Grant(permissions, approves=RESOLVE_PERMISSION in permissions)
        for file, permissions in settings.grants.items()
    }
    tokens[token] = Grant(None if own is None else [*own, RECORD_PERMISSION])
    tokens[approver] = Grant((), approves=True)
    host = "127.0.0.1" if settings.host == "localhost" else settings.host
    access = Access(tokens, [host, *settings.allow_hosts], public=not _is_loopback(host))
    async with (
        daemon.running(instance.state, metrics=settings.metrics, db=settings.db),
        Server(daemon, access).listening(host, settings.port) as port,
    ):
        reachable = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(host, host)
        url = f"http://[{reachable}]:{port}" if ":" in reachable else f"http://{reachable}:{port}"
        if not _is_loopback(host):
            daemon.warn(
                f"{host} is not loopback, and tokens travel in the clear. Put TLS in front."
            )
        yield {
            "host": reachable,
            "port": port,
            "url": url,
            "version": daemon.registry.version,
            "tokenPath": str(token_path),
            "approverTokenPath": str(approver_path),
        }


def _on_signals(drain: float) -> tuple[asyncio.Event, asyncio.Event]:
    """The first SIGTERM or Ctrl-C asks it to drain, and the second to wait no longer."""
    loop, first, second = asyncio.get_running_loop(), asyncio.Event(), asyncio.Event()

    def heard(event: asyncio.Event, seconds: float, number: int) -> None:
        signals.exit_within(seconds, 128 + number)  # a tool may be blocking the loop
        with contextlib.suppress(RuntimeError):  # the loop has closed
            loop.call_soon_threadsafe(event.set)

    signals.on_stop(
        functools.partial(heard, first, drain + CLOSING), functools.partial(heard, second, HURRIED)
    )
    return first, second


def _is_loopback(host: str) -> bool:
    with contextlib.suppress(ValueError):
        return ipaddress.ip_address(host).is_loopback
    return False
