"""HTTP and WebSocket clients on bare sockets, so that the servers are what is measured."""

import asyncio
import json
import random
import re
import time

_LENGTH = re.compile(rb"Content-Length: (\d+)")


class Connection(asyncio.Protocol):
    @classmethod
    async def open(cls, port: int):
        _, connection = await asyncio.get_running_loop().create_connection(cls, "127.0.0.1", port)
        return connection

    def connection_made(self, transport) -> None:
        self.transport, self.buffer, self.waiter = transport, b"", None

    def connection_lost(self, error) -> None:
        if self.waiter and not self.waiter.done():
            self.waiter.set_exception(ConnectionError("The server closed the connection."))

    def expect(self) -> asyncio.Future:
        self.waiter = asyncio.get_running_loop().create_future()
        return self.waiter


class Http(Connection):
    async def call(self, name: str, headers: str, /, **fields) -> bytes:
        """The body of a successful answer."""
        self.transport.write(_request(name, headers, json.dumps(fields)))
        return await self.expect()

    def data_received(self, data: bytes) -> None:
        self.buffer += data
        head, whole, body = self.buffer.partition(b"\r\n\r\n")
        if whole and len(body) >= int(_LENGTH.search(head)[1]):
            self.buffer = b""
            if head.startswith(b"HTTP/1.1 200"):
                self.answered(body)
            else:
                self.waiter.set_exception(RuntimeError(body.decode()))

    def answered(self, answer: bytes) -> None:
        self.waiter.set_result(answer)


class Sender(Http):
    """Sends again as soon as it is answered, for little more than its two system calls."""

    async def repeat(self, headers: str, until: float, **fields) -> int:
        """How many sends were accepted."""
        body = json.dumps({"id": "m_" + "#" * 26, **fields})
        self.parts = _request("send", headers, body).split(b"#" * 26)
        self.until, self.count = until, 0
        self._send()
        return await self.expect()

    def _send(self) -> None:
        id = b"%010x%016x" % (time.time_ns() >> 24, random.getrandbits(64))  # as clients make them
        self.transport.write(id.join(self.parts))

    def answered(self, answer: bytes) -> None:
        self.count += 1
        if time.perf_counter() < self.until:
            self._send()
        else:
            self.waiter.set_result(self.count)


def _request(name: str, headers: str, body: str) -> bytes:
    head = f"POST /v1/{name} HTTP/1.1\r\nHost: hub\r\n{headers}Content-Length: {len(body)}"
    return f"{head}\r\n\r\n{body}".encode()


class Link(Connection):
    """`expect()` gives the time at which the next notice arrives."""

    pings = 0

    async def upgrade(self, headers: str) -> None:
        self.transport.write(
            f"GET /v1/link HTTP/1.1\r\nHost: hub\r\n{headers}Upgrade: websocket\r\n"
            "Connection: Upgrade\r\nSec-WebSocket-Version: 13\r\n"
            "Sec-WebSocket-Key: AAAAAAAAAAAAAAAAAAAAAA==\r\n\r\n".encode()
        )
        await self.expect()
        self.say(busy=False)

    def say(self, *, busy: bool) -> None:
        self._write(0x81, json.dumps({"t": "state", "wakeable": True, "busy": busy}).encode())

    def data_received(self, data: bytes) -> None:
        if b"\x89\x00" in data:
            self.pings += 1
            self._write(0x8A, b"")
        wanted = data.startswith(b"HTTP/1.1 101") or b'"notify"' in data
        if wanted and not self.waiter.done():
            self.waiter.set_result(time.perf_counter())

    def _write(self, opcode: int, payload: bytes) -> None:
        self.transport.write(bytes([opcode, 0x80 | len(payload), 0, 0, 0, 0]) + payload)
