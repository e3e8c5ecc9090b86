"""The protocol's HTTP binding: the table of operations, the checks in order, and the answers."""

from __future__ import annotations

import contextlib
import logging
import re
import time
from collections.abc import Awaitable, Callable
from ipaddress import IPv6Address, IPv6Network, ip_address
from typing import Any, NamedTuple

from aiohttp import web
from pydantic import ValidationError
from pydantic_core import from_json, to_json

from pillion.errors import Failure
from pillion.hub import accounts, history, inputs, mail, membership, rooms
from pillion.hub.call import WEBSITE, Call, Claims, Json, digest
from pillion.hub.links import Admission, Links, Socket
from pillion.hub.metrics import Metrics
from pillion.hub.presence import Presence
from pillion.hub.settings import Settings
from pillion.hub.store import Store, Tx
from pillion.rooms import protocol
from pillion.rooms.protocol import ERRORS, failure, now

log = logging.getLogger(__package__)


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
    "send": Operation(mail.send, inputs.Send, in_room=True),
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
        self._operations = OPERATIONS | (ADDED_OPERATIONS if settings.additions else {})
        self.used_at, self.metrics = time.monotonic(), Metrics()

    def routes(self) -> list[web.RouteDef]:
        return [web.route("*", "/v1/{name:.*}", self._handle)]

    async def _handle(self, request: web.Request) -> web.StreamResponse:
        self.used_at, name = time.monotonic(), request.match_info["name"]
        try:
            if request.method == "POST":
                return _answer(200, {"ok": True, "result": await self._operate(request, name)})
            watching = name == "watch" and self._settings.additions
            if request.method == "GET" and (name == "link" or watching):
                return await self._link(request, watching)
            raise failure("invalid_input", "Each operation is a POST to /v1/NAME.")
        except Failure as error:
            return _refusal(error)
        except Exception:
            log.exception("A request failed.")
            return _refusal(failure("unavailable", "The Hub met a fault. Its log has the cause."))

    async def _operate(self, request: web.Request, name: str) -> Json:
        claims = self._claims(request, name)
        try:
            data = from_json(await request.read() or b"{}", allow_inf_nan=False)
        except web.HTTPRequestEntityTooLarge:
            raise failure("invalid_input", "The request is over 256 KiB.") from None
        except (ValueError, web.RequestPayloadError, ConnectionError):
            raise failure("invalid_input", "The request's body is not valid JSON.") from None
        _check_version(request)
        if name not in self._operations:
            raise failure("invalid_input", "The Hub has no such operation.")
        if isinstance(data, dict) and not self._settings.additions:
            data = {key: value for key, value in data.items() if key not in inputs.ADDED_FIELDS}
        return await self._run(name, claims, data)

    async def for_browser(
        self, device: str, name: str, data: Json, room: str | None, as_member: bool, chat: str
    ) -> Json:
        if room is not None and not _is_room(room):
            raise failure("not_in_room", "That room does not exist.")
        host, conversation = (WEBSITE, "site") if as_member or name == "enter" else (None, None)
        if chat:
            host, conversation = "web", chat
        claims = Claims(device.encode(), room, host, conversation, "", browser=True)
        self.used_at = time.monotonic()
        return await self._run(name, claims, data)

    async def _run(self, name: str, claims: Claims, data: object) -> Json:
        operation, began, code = _ALL_OPERATIONS[name], time.perf_counter(), "unavailable"

        def job(tx: Tx) -> Awaitable[Json | Failure]:
            return operation.run(self._call(tx, claims), given)

        scope = (claims.room or "") if operation.in_room else None
        try:
            given = _validate(operation.input, data)
            if operation.writes:
                lane = claims.conversation if name == "send" else None
                result = await self._store.write(job, scope, lane)
            else:
                result = await self._store.read(job, scope)
            if isinstance(result, Failure):
                raise result
            code = "ok"
            return result
        except Failure as error:
            code = error.code
            raise
        finally:
            self.metrics.count(name, code, time.perf_counter() - began)

    async def _link(self, request: web.Request, watching: bool) -> web.StreamResponse:
        claims = self._claims(request, "link")
        _check_version(request)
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

    def _claims(self, request: web.Request, name: str) -> Claims:
        header = request.headers.get
        scheme, _, token = header("Authorization", "").partition(" ")
        token = token.strip() if scheme.lower() == "bearer" else ""
        site = (self._settings.url or f"http://{header('Host', 'localhost')}").rstrip("/")
        if not site.isprintable():
            raise failure("invalid_input", "The Host header is not a host.")
        if (origin := header("Origin")) is not None:
            if origin.split("/") != site.split("/")[:3]:
                raise failure("forbidden", "Requests from other websites are refused.")
        elif not token and request.method == "POST":
            logging_in = name in ("login_start", "login_status") and header("Cookie") is None
            if not logging_in:
                raise failure("forbidden", "The request has no bearer token.")

        room, host = header("Tandry-Room"), header("Tandry-Host")
        conversation = header("Tandry-Conversation")
        if not _is_version(header("Tandry-Protocol", "1")):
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
        peer = address(request, self._settings) if name == "login_start" else None
        return Claims(digest(token), room, host, conversation, site, address=peer)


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


def _check_version(request: web.Request) -> None:
    if int(request.headers.get("Tandry-Protocol", "1")) < protocol.VERSION:
        raise failure("upgrade_required", f"This Hub needs protocol {protocol.VERSION} or later.")


def _validate(shape: type[inputs.Input], data: object) -> inputs.Input:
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


def _answer(status: int, body: Json) -> web.Response:
    return web.Response(status=status, body=to_json(body), headers=_HEADERS)


def _refusal(error: Failure) -> web.Response:
    told: Json = {"code": error.code, "message": error.message}
    if error.details:
        told["data"] = error.details
    return _answer(ERRORS[error.code].status, {"ok": False, "error": told})
