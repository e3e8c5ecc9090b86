"""The protocol's HTTP binding: the table of operations, the checks in order, and the answers."""

from __future__ import annotations

import asyncio
import contextlib
import logging
import re
import time
from collections.abc import Awaitable, Callable, Mapping
from ipaddress import IPv6Address, IPv6Network, ip_address
from typing import Any, NamedTuple, TypeVar

from aiohttp import web
from pydantic import ValidationError
from pydantic_core import from_json, to_json

from pillion.errors import Failure
from pillion.hub import accounts, history, inputs, mail, membership, rooms, sending
from pillion.hub.batches import Batches
from pillion.hub.call import WEBSITE, Call, Claims, Json, digest
from pillion.hub.express import Express
from pillion.hub.links import Admission, Links, Socket
from pillion.hub.metrics import Metrics
from pillion.hub.presence import Presence
from pillion.hub.settings import Settings
from pillion.hub.store import Store, Tx
from pillion.rooms import protocol
from pillion.rooms.protocol import ERRORS, failure, now

log = logging.getLogger(__package__)

Headers = Mapping[str, str]
Given = TypeVar("Given", bound=inputs.Input)


class Operation(NamedTuple):
    run: Callable[[Call, Any], Awaitable[Json | Failure]]
    """It authorises its own caller. A failure that it returns, and does not raise, commits."""
    input: type[inputs.Input] = inputs.Input
    writes: bool = True
    in_room: bool = False
    """It changes nothing outside the room that its headers name, so it locks only that."""


OPERATIONS = {
    "login_start": Operation(accounts.login_start),
    "login_status": Operation(accounts.login_status, inputs.LoginStatus, writes=False),
    "logout": Operation(accounts.logout),
    "status": Operation(rooms.status, writes=False),
    "devices": Operation(accounts.devices, writes=False),
    "revoke_device": Operation(accounts.revoke_device, inputs.DeviceId),
    "new_room": Operation(rooms.new_room, inputs.NewRoom),
    "update_room": Operation(rooms.update_room, inputs.UpdateRoom),
    "delete_room": Operation(rooms.delete_room, inputs.DeleteRoom),
    "join": Operation(membership.join, inputs.Join),
    "leave": Operation(membership.leave, inputs.Leave, in_room=True),
    "rename": Operation(membership.rename, inputs.Rename, in_room=True),
    # With the writes, so that it follows what links have just said.
    "members": Operation(membership.members, in_room=True),
    "inbox": Operation(mail.inbox, inputs.Inbox, writes=False, in_room=True),
    "read": Operation(mail.read, inputs.Read, in_room=True),
    "history": Operation(history.history, inputs.History, writes=False),
    "delete_message": Operation(mail.delete_message, inputs.OneMessage, in_room=True),
}
ADDED_OPERATIONS = {
    "about": Operation(accounts.about, writes=False),
    "claim_handle": Operation(accounts.claim_handle, inputs.ClaimHandle),
    "ban": Operation(membership.ban, inputs.Ban, in_room=True),
    "search": Operation(history.search, inputs.Search, writes=False),
    "thread": Operation(history.thread, inputs.OneMessage, writes=False),
}
_ALL_OPERATIONS = OPERATIONS | ADDED_OPERATIONS | {"enter": Operation(membership.enter)}

_HOSTS = protocol.PUSH_HOSTS | protocol.PULL_HOSTS
_HEADERS = {"Cache-Control": "no-store", "Content-Type": "application/json"}
_is_room = re.compile(protocol.ROOM_ID).fullmatch
_is_conversation = re.compile(protocol.CONVERSATION).fullmatch
_is_version = re.compile("[0-9]{1,15}").fullmatch

_FORMATS: dict[str | int, str] = {
    "to": 'Give "@room", or a list of up to 50 addresses such as "ada/api"',
    "member": 'Give an address such as "ada/api"',
    **dict.fromkeys(("name", "as"), "Give 1 to 40 lower-case letters, digits and inner hyphens"),
}


class Api:
    def __init__(self, store: Store, settings: Settings, presence: Presence, links: Links) -> None:
        self._store, self._settings, self._presence, self._links = store, settings, presence, links
        self._names = {"send", *OPERATIONS, *(ADDED_OPERATIONS if settings.additions else ())}
        self._sends = Batches(self._send, lingers=True)
        self.used_at, self.metrics = time.monotonic(), Metrics()

    def routes(self) -> list[web.RouteDef]:
        return [web.route("*", "/v1/{name:.*}", self._handle)]

    def express(self, fallback: Callable[[], asyncio.Protocol]) -> Express:
        return Express(self._names - {"login_start"}, self._answer, fallback)  # it needs an address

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
            return 200, to_json({"ok": True, "result": await self._run(name, claims, data)})
        except Exception as error:
            return _refusal(error)

    async def for_browser(
        self, device: str, name: str, data: Json, room: str | None, as_member: bool, chat: str
    ) -> Json:
        if room is not None and not _is_room(room):
            raise failure("not_in_room", "That room does not exist.")
        if chat and not _is_conversation(chat):
            raise failure("not_in_room", "This conversation is not a member of that room.")
        host, conversation = (WEBSITE, "site") if as_member or name == "enter" else (None, None)
        if chat:
            host, conversation = "web", chat
        claims = Claims(device.encode(), room, host, conversation, "", browser=True)
        return await self._run(name, claims, data)

    async def _run(self, name: str, claims: Claims, data: object) -> Json:
        began, code = time.perf_counter(), "unavailable"
        self.used_at = time.monotonic()
        try:
            if name == "send":
                result: Json | Failure = await self._sends.add(
                    (claims, _validate(inputs.Send, data))
                )
            else:
                result = await self._transact(_ALL_OPERATIONS[name], claims, data)
            if isinstance(result, Failure):
                raise result
            code = "ok"
            return result
        except Failure as error:
            code = error.code
            raise
        finally:
            self.metrics.count(name, code, time.perf_counter() - began)

    def _transact(
        self, operation: Operation, claims: Claims, data: object
    ) -> Awaitable[Json | Failure]:
        given = _validate(operation.input, data)
        scope = (claims.room or "") if operation.in_room else None
        transact = self._store.write if operation.writes else self._store.read
        return transact(lambda tx: operation.run(self._call(tx, claims), given), scope)

    async def _send(self, sends: list[tuple[Claims, inputs.Send]]) -> list[Json | Failure]:
        def job(tx: Tx) -> Awaitable[list[Json | Failure]]:
            return sending.send(tx, [(self._call(tx, claims), given) for claims, given in sends])

        return await self._store.write(job, {claims.room or "" for claims, _ in sends})

    async def _link(self, request: web.Request, watching: bool) -> web.StreamResponse:
        claims = self._claims(request.headers, None)
        _check_version(request.headers)
        ws = web.WebSocketResponse(
            heartbeat=self._settings.link_ping_seconds, compress=False, max_msg_size=65536
        )

        async def admit(tx: Tx) -> Admission:
            call = self._call(tx, claims)
            device = await call.device()
            if not watching:
                call.require_conversation()
            viewer = await call.viewer()
            conversation = (claims.host, claims.conversation)
            return Admission(device["device"], viewer.account, viewer.room, viewer.me, conversation)

        socket = Socket(ws, watching, await self._store.read(admit), admit)
        if not ws.can_prepare(request):
            raise failure("invalid_input", "The link needs a WebSocket upgrade.")
        try:
            await ws.prepare(request)
        except ConnectionError:
            raise failure("unavailable", "The connection closed.") from None
        await self._links.serve(socket)
        self.used_at = time.monotonic()
        return ws

    def _call(self, tx: Tx, claims: Claims) -> Call:
        return Call(tx, claims, self._settings, self._presence, now())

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
        if room is not None and not _is_room(room):
            raise failure("invalid_input", "Tandry-Room is not a room id.")
        if (host is None) != (conversation is None):
            raise failure("invalid_input", "Send both Tandry-Host and Tandry-Conversation.")
        if host is not None and host not in _HOSTS:
            hosts = ", ".join(sorted(_HOSTS))
            raise failure("invalid_input", f"Tandry-Host must be one of: {hosts}.")
        if conversation is not None and not _is_conversation(conversation):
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


def _validate(shape: type[Given], data: object) -> Given:
    if not isinstance(data, dict):
        raise failure("invalid_input", "The request's body must be a JSON object.")
    try:
        return shape.model_validate(data)
    except ValidationError as error:
        fault = error.errors()[0]
        # Only the top field is named: the rest of the path can be a member's own text.
        field, reason = fault["loc"][0], fault["msg"]
        if field == "to" or fault["type"] == "string_pattern_mismatch":
            reason = _FORMATS.get(field, reason)
        raise failure("invalid_input", f"{field}: {reason}.") from None


def _refusal(error: Exception) -> tuple[int, bytes]:
    if not isinstance(error, Failure):
        log.error("A request failed.", exc_info=error)
        error = failure("unavailable", "The Hub met a fault. Its log has the cause.")
    told: Json = {"code": error.code, "message": error.message}
    if error.details:
        told["data"] = error.details
    return ERRORS[error.code].status, to_json({"ok": False, "error": told})
