"""HTTP and WebSocket clients on bare sockets, so that the servers are what is measured."""

import asyncio
import json
import re
import time

_LENGTH = re.compile(rb"content-length: (\d+)", re.I)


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
        body = json.dumps(fields)
        head = f"POST /v1/{name} HTTP/1.1\r\nHost: hub\r\n{headers}Content-Length: {len(body)}"
        self.transport.write(f"{head}\r\n\r\n{body}".encode())
        answer = await self.expect()
        if not answer.startswith(b"HTTP/1.1 200"):
            raise RuntimeError(answer.decode())
        return answer.partition(b"\r\n\r\n")[2]

    def data_received(self, data: bytes) -> None:
        self.buffer += data
        end = self.buffer.find(b"\r\n\r\n")
        if end > 0 and len(self.buffer) >= end + 4 + int(_LENGTH.search(self.buffer)[1]):
            self.waiter.set_result(self.buffer)
            self.buffer = b""


class Link(Connection):
    """`expect()` gives the time at which the next notice arrives."""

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
            self._write(0x8A, b"")
        wanted = data.startswith(b"HTTP/1.1 101") or b'"notify"' in data
        if wanted and not self.waiter.done():
            self.waiter.set_result(time.perf_counter())

    def _write(self, opcode: int, payload: bytes) -> None:
        self.transport.write(bytes([opcode, 0x80 | len(payload), 0, 0, 0, 0]) + payload)
