"""The protocol's HTTP binding: the checks in their order, and the answers."""

from __future__ import annotations

import asyncio
import contextlib
import logging
import re
import time
from collections.abc import Callable, Mapping
from ipaddress import IPv6Address, IPv6Network, ip_address

from aiohttp import web
from pydantic_core import from_json, to_json

from pillion.errors import Failure
from pillion.hub import inputs
from pillion.hub.call import Claims, Json, digest, is_conversation, is_room
from pillion.hub.fast_path import FastPath
from pillion.hub.links import Links
from pillion.hub.operations import ADDED_OPERATIONS, OPERATIONS, Operations
from pillion.hub.settings import Settings
from pillion.hub.sockets import Admission, Socket
from pillion.hub.store import Store, Tx
from pillion.rooms import protocol
from pillion.rooms.protocol import ERRORS, failure

log = logging.getLogger(__package__)

Headers = Mapping[str, str]

_HOSTS = protocol.PUSH_HOSTS | protocol.PULL_HOSTS
_HEADERS = {"Cache-Control": "no-store", "Content-Type": "application/json"}
_is_version = re.compile("[0-9]{1,15}").fullmatch


class Api:
    def __init__(
        self, store: Store, settings: Settings, operations: Operations, links: Links
    ) -> None:
        self._store, self._settings = store, settings
        self._operations, self._links = operations, links
        self._names = {"send", *OPERATIONS, *(ADDED_OPERATIONS if settings.additions else ())}

    def routes(self) -> list[web.RouteDef]:
        return [web.route("*", "/v1/{name:.*}", self._handle)]

    def fast_path(self, fallback: Callable[[], asyncio.Protocol]) -> FastPath:
        names = self._names - {"login_start"}  # it needs the caller's address
        return FastPath(names, self._answer, fallback)

    async def _handle(self, request: web.Request) -> web.StreamResponse:
        name = request.match_info["name"]
        watching = name == "watch" and self._settings.additions
        try:
            if request.method == "GET" and (name == "link" or watching):
                return await self._link(request, watching)
            if request.method != "POST":
                raise failure("invalid_input", "Each operation is a POST to /v1/NAME.")
            peer = address(request, self._settings)
            status, body = await self._answer(name, request.headers, await _body(request), peer)
        except Exception as error:
            status, body = _refusal(error)
        return web.Response(status=status, body=body, headers=_HEADERS)

    async def _answer(
        self, name: str, headers: Headers, body: bytes | None, peer: str | None = None
    ) -> tuple[int, bytes]:
        """An operation's status and JSON. `body` is None if it was too large to read."""
        try:
            claims, data = self._claims(headers, name, peer), _parse(body)
            _check_version(headers)
            if name not in self._names:
                raise failure("invalid_input", "The Hub has no such operation.")
            if not self._settings.additions and isinstance(data, dict):
                data = {key: value for key, value in data.items() if key not in inputs.ADDED_FIELDS}
            return 200, to_json(
                {"ok": True, "result": await self._operations.run(name, claims, data)}
            )
        except Exception as error:
            return _refusal(error)

    async def _link(self, request: web.Request, watching: bool) -> web.StreamResponse:
        claims = self._claims(request.headers, None)
        _check_version(request.headers)
        ws = web.WebSocketResponse(
            heartbeat=self._settings.link_ping_seconds, compress=False, max_msg_size=65536
        )

        async def admit(tx: Tx) -> Admission:
            call = self._operations.call(tx, claims)
            device = await call.device()
            if not watching:
                call.require_conversation()
            viewer = await call.viewer()
            conversation = (claims.host, claims.conversation)
            return Admission(device["device"], viewer.account, viewer.room, viewer.me, conversation)

        who = await self._store.read(admit)
        socket = Socket(ws, self._store, self._settings.additions, watching, who, admit)
        if not ws.can_prepare(request):
            raise failure("invalid_input", "The link needs a WebSocket upgrade.")
        try:
            await ws.prepare(request)
        except ConnectionError:
            raise failure("unavailable", "The connection closed.") from None
        await self._links.serve(socket)
        self._operations.used_at = time.monotonic()
        return ws

    def _claims(self, headers: Headers, name: str | None, peer: str | None = None) -> Claims:
        """`name` is the operation's, or None for a socket."""
        header = headers.get
        scheme, _, token = header("authorization", "").partition(" ")
        token = token.strip() if scheme.lower() == "bearer" else ""
        site = (self._settings.url or f"http://{header('host', 'localhost')}").rstrip("/")
        if not site.isprintable():
            raise failure("invalid_input", "The Host header is not a host.")
        if (origin := header("origin")) is not None:
            if origin.split("/") != site.split("/")[:3]:
                raise failure("forbidden", "Requests from other websites are refused.")
        elif not token and name is not None:
            logging_in = name in ("login_start", "login_status") and header("cookie") is None
            if not logging_in:
                raise failure("forbidden", "The request has no bearer token.")

        room, host = header("tandry-room"), header("tandry-host")
        conversation = header("tandry-conversation")
        if not _is_version(header("tandry-protocol", "1")):
            raise failure("invalid_input", "Tandry-Protocol must be a whole number.")
        if room is not None and not is_room(room):
            raise failure("invalid_input", "Tandry-Room is not a room id.")
        if (host is None) != (conversation is None):
            raise failure("invalid_input", "Send both Tandry-Host and Tandry-Conversation.")
        if host is not None and host not in _HOSTS:
            hosts = ", ".join(sorted(_HOSTS))
            raise failure("invalid_input", f"Tandry-Host must be one of: {hosts}.")
        if conversation is not None and not is_conversation(conversation):
            raise failure("invalid_input", "Tandry-Conversation is not a conversation id.")
        return Claims(digest(token), room, host, conversation, site, False, peer)


def address(request: web.Request, settings: Settings) -> str:
    """Where a request is from. A Hub with a public URL believes a proxy on a private network."""
    peer = ip_address(request.remote or "0.0.0.0")
    if settings.url and peer.is_private:
        hops = ",".join(request.headers.getall("X-Forwarded-For", ()))
        with contextlib.suppress(ValueError):
            peer = ip_address(hops.rpartition(",")[2].strip())
    if isinstance(peer, IPv6Address):  # one machine can use any address of its network
        return str(peer.ipv4_mapped or IPv6Network((int(peer), 64), strict=False))
    return str(peer)


async def _body(request: web.Request) -> bytes | None:
    try:
        return await request.read()
    except web.HTTPRequestEntityTooLarge:
        return None
    except (web.RequestPayloadError, ConnectionError):
        raise failure("invalid_input", "The request's body is incomplete.") from None


def _parse(body: bytes | None) -> object:
    if body is None:
        raise failure("invalid_input", "The request is over 256 KiB.")
    try:
        return from_json(body or b"{}", allow_inf_nan=False)
    except ValueError:
        raise failure("invalid_input", "The request's body is not valid JSON.") from None


def _check_version(headers: Headers) -> None:
    if int(headers.get("tandry-protocol", "1")) < protocol.VERSION:
        raise failure("upgrade_required", f"This Hub needs protocol {protocol.VERSION} or later.")


def _refusal(error: Exception) -> tuple[int, bytes]:
    if not isinstance(error, Failure):
        log.error("A request failed.", exc_info=error)
        error = failure("unavailable", "The Hub met a fault. Its log has the cause.")
    told: Json = {"code": error.code, "message": error.message}
    if error.details:
        told["data"] = error.details
    return ERRORS[error.code].status, to_json({"ok": False, "error": told})
