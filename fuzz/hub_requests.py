"""Whatever the Hub takes for a plain request, aiohttp's parser must read in just the same way."""

import asyncio
from unittest import mock

from aiohttp.http import HttpRequestParser

from pillion.hub.fast_path import recognise

LOOP = asyncio.new_event_loop()
SEEDS = [
    b"POST /v1/send HTTP/1.1\r\nHost: hub\r\nTandry-Room: r_1\r\nContent-Length: 2\r\n\r\n{}",
    b"POST /v1/read HTTP/1.1\r\nhost: a\r\nconnection: keep-alive\r\ncontent-length: 0\r\n\r\n",
    b"POST /v1/a HTTP/1.1\r\nHost: a\r\nTransfer-Encoding: chunked\r\nContent-Length: 1\r\n\r\n0",
]


def check(data: bytes) -> None:
    if not (plain := recognise(data)) or len(data) < plain.end:
        return
    parser = HttpRequestParser(mock.Mock(), LOOP, 2**16)
    [(message, body)], upgraded, _ = parser.feed_data(data[: plain.end])
    assert (message.method, message.path) == ("POST", f"/v1/{plain.name}")
    assert {field.lower(): value for field, value in message.headers.items()} == plain.headers
    assert not (upgraded or message.should_close or message.chunked or message.compression)
    assert body.is_eof() and body.read_nowait() == data[plain.start : plain.end]
