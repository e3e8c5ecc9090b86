"""An account on a Hub: logging in, its rooms and its devices."""

from __future__ import annotations

import asyncio
import contextlib
import platform
import time
from collections.abc import AsyncIterator
from pathlib import Path
from typing import Self

from pillion.errors import Failure
from pillion.rooms.conversation import Conversation
from pillion.rooms.protocol import (
    Account,
    Device,
    Login,
    LoginState,
    Room,
    Status,
    failure,
    new_id,
)
from pillion.rooms.transport import Transport, parse
from pillion.rooms.view import RoomView


def _poll_seconds(login: Login) -> float:
    return max(2.0, login.interval_seconds)


class Client:
    """One account on one Hub. Making a client opens nothing; close it, or use `async with`.

    Every call raises `Failure`, with one of the protocol's codes and a next step in `recovery`.
    A call that is safe to repeat is sent up to four times while the Hub is unreachable.

    Args:
        hub: The Hub's URL. By default `$TANDRY_HUB`, or else a private Hub on this machine,
            which the first call starts and which needs no login.
        token: By default `$TANDRY_TOKEN`, or else the token that `finish_login` saved.
        home: Where tokens and memberships are saved. By default `$TANDRY_HOME`, or `~/.tandry`.
    """

    def __init__(
        self, hub: str | None = None, *, token: str | None = None, home: Path | None = None
    ) -> None:
        self._transport = Transport(hub, token, home)

    @property
    def hub(self) -> str:
        """The Hub's URL, or `"local"`."""
        return self._transport.hub

    @property
    def is_local(self) -> bool:
        return self._transport.local is not None

    @property
    def has_token(self) -> bool:
        """Whether there is a token to try. This makes no request; `account` does."""
        return self.is_local or self._transport.token() is not None

    def conversation(self, id: str | None = None, *, host: str = "pi") -> Conversation:
        """A conversation of this account, which can join one room.

        With an id, its membership is saved, and a later process with that id is the same member.
        `host` must be one that the protocol lists, so Pillion's own agent and scripts claim `pi`.
        """
        return Conversation(self._transport, id, host)

    @contextlib.asynccontextmanager
    async def visit(self, code: str, *, name: str, intro: str) -> AsyncIterator[Conversation]:
        """Join a room for the length of a block, as a script does."""
        conversation = self.conversation()
        await conversation.join(code, name=name, intro=intro)
        try:
            yield conversation
        finally:
            with contextlib.suppress(Failure):  # what was sent stays sent
                await conversation.leave()

    def observe(self, room: str) -> RoomView:
        """A room, by id, as its owner or a member's owner sees it. This reads nobody's mail."""
        return RoomView(self._transport, room)

    async def account(self) -> Account | None:
        """Who is logged in, as the Hub confirms it. A saved token that it refuses is deleted."""
        try:
            return (await self.status()).account
        except Failure as error:
            if error.code == "not_logged_in":
                return None
            raise

    async def start_login(self) -> Login:
        """Begin a device login. Show the owner its `url` and `user_code`, then `finish_login`."""
        if self._transport.given_token and not self.is_local:
            recovery = "Replace TANDRY_TOKEN, or unset it."
            raise failure("forbidden", "A given token overrides any login.", recovery=recovery)
        return parse(Login, await self._transport.call("login_start", {}))

    async def finish_login(self, login: Login, *, label: str | None = None) -> Account:
        """Wait for the owner's approval, and save the token. A denial or expiry raises."""
        fields = {"deviceCode": login.device_code, "label": (label or platform.node())[:100]}
        deadline = time.monotonic() + login.expires_in_seconds
        pause = 0.0  # the first poll names this device, for the page on which it is approved
        while time.monotonic() < deadline:
            await asyncio.sleep(pause)
            pause = _poll_seconds(login)
            try:
                poll = parse(LoginState, await self._transport.call("login_status", fields))
            except Failure:
                continue
            if poll.token and poll.account:
                saved = {"token": poll.token, "account": poll.account.model_dump()}
                self._transport.credentials.write(saved)
                return poll.account
            if poll.state == "denied":
                raise failure("forbidden", "The login was denied.")
            if poll.state == "expired":
                break
        raise failure("not_logged_in", "The login code expired before it was approved.")

    async def logout(self) -> bool:
        """Delete the saved token, even offline. Returns whether the Hub has revoked it too."""
        if self.is_local:  # its sign-in is the OS user's, and does not end
            return False
        try:
            await self._transport.call("logout", {}, retry=False)
        except Failure as error:
            return error.code == "not_logged_in"
        finally:
            if not self._transport.given_token:
                self._transport.credentials.write(None)
        return True

    async def status(self) -> Status:
        """The account, and the rooms that it owns or has a member in."""
        return parse(Status, await self._transport.call("status", {}))

    async def devices(self) -> list[Device]:
        result = await self._transport.call("devices", {})
        return [parse(Device, device) for device in result.get("devices", ())]

    async def revoke_device(self, id: str) -> None:
        await self._transport.call("revoke_device", {"id": id})

    async def new_room(self, name: str, description: str = "") -> Room:
        """Create a room, without joining it. Others join with its `code`."""
        fields = {"id": new_id("r"), "name": name, "description": description}
        result = await self._transport.call("new_room", fields)
        return parse(Room, {"description": description.strip(), "role": "owner", **result})

    async def update_room(
        self,
        room: str,
        *,
        name: str | None = None,
        description: str | None = None,
        rotate_code: bool = False,
    ) -> Room:
        """Change a room that this account owns. A rotation is never sent twice."""
        fields = {"room": room, "name": name, "description": description}
        try:
            result = await self._transport.call(
                "update_room", {**fields, "rotateCode": rotate_code or None}, retry=not rotate_code
            )
        except Failure as error:
            if rotate_code and error.code == "unavailable":
                error.retryable = False
                error.recovery = "The code may have changed. Check the status before trying again."
            raise
        return parse(Room, result)

    async def delete_room(self, room: str) -> None:
        await self._transport.call("delete_room", {"room": room})

    async def close(self) -> None:
        await self._transport.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()
