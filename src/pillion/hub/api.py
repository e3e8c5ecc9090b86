"""The protocol's HTTP binding: the table of operations, the checks in order, and the answers."""

from __future__ import annotations

import logging
import re
import time
from collections.abc import Awaitable, Callable
from typing import Any, NamedTuple

from aiohttp import web
from pydantic import ValidationError
from pydantic_core import from_json, to_json

from pillion.errors import Failure
from pillion.hub import accounts, history, inputs, mail, membership, rooms
from pillion.hub.call import WEBSITE, Call, Claims, Json, digest
from pillion.hub.links import Links, Socket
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
    "leave": Operation(membership.leave, inputs.Leave),
    "rename": Operation(membership.rename, inputs.Rename),
    "members": Operation(membership.members, writes=False),
    "send": Operation(mail.send, inputs.Send),
    "inbox": Operation(mail.inbox, inputs.Inbox, writes=False),
    "read": Operation(mail.read, inputs.Read),
    "history": Operation(history.history, inputs.History, writes=False),
    "delete_message": Operation(mail.delete_message, inputs.OneMessage),
}
ADDED_OPERATIONS = {
    "about": Operation(accounts.about, writes=False),
    "claim_handle": Operation(accounts.claim_handle, inputs.ClaimHandle),
    "ban": Operation(membership.ban, inputs.Ban),
    "search": Operation(history.search, inputs.Search, writes=False),
    "thread": Operation(history.thread, inputs.OneMessage, writes=False),
}
_BROWSER_OPERATIONS = OPERATIONS | ADDED_OPERATIONS | {"enter": Operation(membership.enter)}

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
_DEVICE_PAGE = """\
To finish logging in, give the code that you were shown to whoever runs this Hub.
On the Hub's machine, they run:

    pillion hub approve CODE YOUR_HANDLE
"""


class Api:
    def __init__(self, store: Store, settings: Settings, presence: Presence, links: Links) -> None:
        self._store, self._settings, self._presence, self._links = store, settings, presence, links
        self._operations = OPERATIONS | (ADDED_OPERATIONS if settings.additions else {})
        self.used_at = time.monotonic()

    def routes(self) -> list[web.RouteDef]:
        return [
            web.route("*", "/v1/{name:.*}", self._handle),
            web.get("/health", _health),
            web.get("/device", _device_page),
        ]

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
        if (operation := self._operations.get(name)) is None:
            raise failure("invalid_input", "The Hub has no such operation.")
        if isinstance(data, dict) and not self._settings.additions:
            data = {key: value for key, value in data.items() if key not in inputs.ADDED_FIELDS}
        return await self._run(operation, claims, data)

    async def for_browser(
        self, device: str, name: str, data: Json, room: str | None, as_member: bool
    ) -> Json:
        if room is not None and not _is_room(room):
            raise failure("not_in_room", "That room does not exist.")
        host, conversation = (WEBSITE, "site") if as_member or name == "enter" else (None, None)
        claims = Claims(device.encode(), room, host, conversation, "", browser=True)
        self.used_at = time.monotonic()
        return await self._run(_BROWSER_OPERATIONS[name], claims, data)

    async def _run(self, operation: Operation, claims: Claims, data: object) -> Json:
        given = _validate(operation.input, data)
        run = self._store.write if operation.writes else self._store.read
        result = await run(lambda tx: operation.run(self._call(tx, claims), given))
        if isinstance(result, Failure):
            raise result
        return result

    async def _link(self, request: web.Request, watching: bool) -> web.StreamResponse:
        claims = self._claims(request, "link")
        _check_version(request)
        ws = web.WebSocketResponse(
            heartbeat=self._settings.link_ping_seconds, compress=False, max_msg_size=65536
        )

        async def admit(tx: Tx) -> Socket:
            call = self._call(tx, claims)
            device = await call.device()
            if not watching:
                call.require_conversation()
            viewer = await call.viewer()
            return Socket(ws, watching, device["device"], viewer.account, viewer.room, viewer.me)

        socket = await self._store.read(admit)
        if not ws.can_prepare(request):
            raise failure("invalid_input", "The link needs a WebSocket upgrade.")
        try:
            await ws.prepare(request)
        except ConnectionError:
            raise failure("unavailable", "The connection closed.") from None
        await self._links.serve(socket, admit)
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
        return Claims(digest(token), room, host, conversation, site)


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


async def _health(_: web.Request) -> web.Response:
    return _answer(200, {"ok": True, "now": now()})


async def _device_page(_: web.Request) -> web.Response:
    return web.Response(text=_DEVICE_PAGE)
