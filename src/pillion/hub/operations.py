"""The table of operations, and running one for a caller, whichever way that came in."""

from __future__ import annotations

import time
from collections.abc import Awaitable, Callable
from typing import Any, NamedTuple, TypeVar

from pydantic import ValidationError

from pillion.errors import Failure
from pillion.hub import accounts, history, inputs, mail, membership, rooms, sending
from pillion.hub.batches import Batches
from pillion.hub.call import Call, Claims, Json
from pillion.hub.metrics import Metrics
from pillion.hub.presence import Presence
from pillion.hub.settings import Settings
from pillion.hub.store import Store, Tx
from pillion.rooms.protocol import failure, now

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
"""All of protocol 1 but `send`, which runs for many callers at once."""
ADDED_OPERATIONS = {
    "about": Operation(accounts.about, writes=False),
    "claim_handle": Operation(accounts.claim_handle, inputs.ClaimHandle),
    "ban": Operation(membership.ban, inputs.Ban, in_room=True),
    "search": Operation(history.search, inputs.Search, writes=False),
    "thread": Operation(history.thread, inputs.OneMessage, writes=False),
}
_WEBSITE_OPERATIONS = {
    "enter": Operation(membership.enter),
    "room": Operation(rooms.room, writes=False),
}
_ALL_OPERATIONS = OPERATIONS | ADDED_OPERATIONS | _WEBSITE_OPERATIONS

_FORMATS: dict[str | int, str] = {
    "to": 'Give "@room", or a list of up to 50 addresses such as "ada/api"',
    "member": 'Give an address such as "ada/api"',
    **dict.fromkeys(("name", "as"), "Give 1 to 40 lower-case letters, digits and inner hyphens"),
}


class Operations:
    def __init__(self, store: Store, settings: Settings, presence: Presence) -> None:
        self._store, self._settings, self._presence = store, settings, presence
        self._sends = Batches(self._send, lingers=True)
        self.used_at, self.metrics = time.monotonic(), Metrics()

    async def run(self, name: str, claims: Claims, data: object) -> Json:
        began, code = time.perf_counter(), "unavailable"
        self.used_at = time.monotonic()
        try:
            result = await self._start(name, claims, data)
            if isinstance(result, Failure):
                raise result
            code = "ok"
            return result
        except Failure as error:
            code = error.code
            raise
        finally:
            self.metrics.count(name, code, time.perf_counter() - began)

    def _start(self, name: str, claims: Claims, data: object) -> Awaitable[Json | Failure]:
        if name == "send":
            return self._sends.add((claims, _validate(inputs.Send, data)))
        operation = _ALL_OPERATIONS[name]
        given = _validate(operation.input, data)
        scope = (claims.room or "") if operation.in_room else None
        transact = self._store.write if operation.writes else self._store.read
        return transact(lambda tx: operation.run(self.call(tx, claims), given), scope)

    async def _send(self, sends: list[tuple[Claims, inputs.Send]]) -> list[Json | Failure]:
        def job(tx: Tx) -> Awaitable[list[Json | Failure]]:
            return sending.send(tx, [(self.call(tx, claims), given) for claims, given in sends])

        return await self._store.write(job, {claims.room or "" for claims, _ in sends})

    def call(self, tx: Tx, claims: Claims) -> Call:
        return Call(tx, claims, self._settings, self._presence, now())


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
