"""The client's end of the push socket: it stays subscribed while the daemon comes and goes."""

from __future__ import annotations

import asyncio
import contextlib
import random
import time
from collections.abc import Callable

import aiohttp
from pydantic_core import to_json

from pillion.errors import Failure
from pillion.operations import wire
from pillion.operations.events import MANIFEST_CHANGED, Events, Listener, topic
from pillion.operations.race import keep
from pillion.operations.remote.link import Link
from pillion.operations.remote.locating import Endpoint
from pillion.operations.remote.transport import authorization

PING, SILENCE = 20.0, 45.0
FIRST_PAUSE, LONGEST_PAUSE, STABLE = 1.0, 30.0, 5.0
MAX_TOPICS = 32
MAX_FRAME = 4 * 1024 * 1024


class Push:
    def __init__(self, link: Link) -> None:
        self._link, self._events = link, Events()
        self._task: asyncio.Task[None] | None = None
        self._socket: aiohttp.ClientWebSocketResponse | None = None
        self._confirmations: list[asyncio.Future[None]] = []
        """One for each ping that awaits its pong, which shows that all before it has been read."""
        self._tried = asyncio.Event()

    async def subscribe(self, name: str, listener: Listener) -> Callable[[], None]:
        """Returns once the daemon has the subscription, or has proved to be out of reach."""
        if len(self._events.topics | {name}) > MAX_TOPICS:
            message = f"A client can listen to at most {MAX_TOPICS} events."
            raise Failure("capacity-exceeded", message, category="capacity")
        remove = self._events.subscribe(name, listener)
        self._task = self._task or asyncio.create_task(self._stay_connected())
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(self._link.timeout):
                await self._tried.wait()
                await self._send("subscribe", name)
                await asyncio.shield(await self._ping())

        def unsubscribe() -> None:
            remove()
            if self._socket and name not in self._events.topics:
                keep(asyncio.create_task(self._send("unsubscribe", name)))

        return unsubscribe

    async def close(self) -> None:
        if self._task:
            self._task.cancel()
            await asyncio.wait([self._task])

    async def _stay_connected(self) -> None:
        pause = FIRST_PAUSE
        while True:
            start = time.monotonic()
            with contextlib.suppress(Exception):  # whatever it was, the cure is to reconnect
                # Only a call starts a daemon. A listener would undo its every idle exit.
                if endpoint := self._link.place.peek():
                    await self._listen(endpoint)
            self._tried.set()
            if time.monotonic() - start > STABLE:
                pause = FIRST_PAUSE
            await asyncio.sleep(pause * random.uniform(0.8, 1.2))
            pause = min(pause * 1.5, LONGEST_PAUSE)

    async def _listen(self, endpoint: Endpoint) -> None:
        async with asyncio.timeout(self._link.timeout):
            socket = await self._open(endpoint)
        self._socket, pinging = socket, asyncio.create_task(self._keep_pinging())
        try:
            for name in self._events.topics:
                await self._send("subscribe", name)
            if self._tried.is_set():  # it may be another process by now
                self._events.publish(topic(MANIFEST_CHANGED), b"null")
            self._tried.set()
            while (frame := await socket.receive(SILENCE)).type is aiohttp.WSMsgType.TEXT:
                with contextlib.suppress(ValueError):
                    self._receive(wire.loads(frame.data.encode()))
                await asyncio.sleep(0)  # so that listeners keep pace with a flood
        finally:
            self._socket = None
            pinging.cancel()
            while self._confirmations:
                self._confirmations.pop().set_result(None)
            await socket.close()

    async def _open(self, endpoint: Endpoint) -> aiohttp.ClientWebSocketResponse:
        async def open_with(query: dict[str, str]) -> aiohttp.ClientWebSocketResponse:
            return await self._link.session.ws_connect(
                f"{endpoint.url}/push",
                params=query,
                headers=authorization(endpoint),
                max_msg_size=MAX_FRAME,
                timeout=aiohttp.ClientWSTimeout(ws_close=1),
            )

        try:
            return await open_with({})
        except aiohttp.WSServerHandshakeError as error:
            if error.status != 401:
                raise
        return await open_with({"token": endpoint.token})  # Vehicle looks only in the URL

    def _receive(self, frame: object) -> None:
        match frame:
            case {"op": "pong"} if self._confirmations:
                self._confirmations.pop(0).set_result(None)
            case {"topic": str(name), "payload": payload}:
                self._events.publish(name, to_json(payload))

    async def _keep_pinging(self) -> None:
        while True:
            await asyncio.sleep(PING)
            await self._ping()

    async def _ping(self) -> asyncio.Future[None]:
        pong: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        if self._socket is None:
            pong.set_result(None)
        else:
            self._confirmations.append(pong)
            await self._send("ping")
        return pong

    async def _send(self, op: str, name: str | None = None) -> None:
        with contextlib.suppress(ConnectionError, aiohttp.ClientError):
            if self._socket:
                await self._socket.send_json({"op": op} | ({"topic": name} if name else {}))
