"""A request gets the same answer whichever way its bytes arrive."""

import asyncio
import contextlib
import gzip
import json
import re

import pytest

from pillion.hub import fast_path, serve
from pillion.hub.store import Gained
from pillion.rooms.protocol import REQUEST_BYTES


@pytest.fixture
def backend():
    return "sqlite"


class Raw:
    def __init__(self, reader, writer):
        self.reader, self.writer, self.write = reader, writer, writer.write

    async def answer(self):
        head = await self.reader.readuntil(b"\r\n\r\n")
        if head.startswith(b"HTTP/1.1 100"):
            return await self.answer()
        body = await self.reader.readexactly(int(re.search(rb"Length: (\d+)", head)[1]))
        self.by_aiohttp = b"\r\nServer: " in head
        return int(head.split()[1]), body


@pytest.fixture
def connect(stack):
    async def connect(url):
        reader, writer = await asyncio.open_connection("127.0.0.1", url.rpartition(":")[2])
        stack.enter_context(contextlib.closing(writer))
        return Raw(reader, writer)

    return connect


def post(caller, name, body=b"{}", *extra, length=True):
    lines = [f"POST /v1/{name} HTTP/1.1", "Host: hub", *extra]
    lines += [f"{field}: {value}" for field, value in caller.headers.items()]
    lines += [f"Content-Length: {len(body)}"] * length
    return "\r\n".join([*lines, "", ""]).encode() + body


async def test_every_form_of_a_request_is_understood_and_only_the_plain_one_skips_aiohttp(
    w, connect
):
    body, expected = b'{"before":3}', await w.a("history", before=3)
    chunked = b"c\r\n%b\r\n0\r\n\r\n" % body
    plain = post(w.a, "history", body)
    for request in (
        plain,
        plain.replace(b"Tandry-Room: ", b"Tandry-Room:  "),
        post(w.a, "history?x", body),
        post(w.a, "history", chunked, "Transfer-Encoding: chunked", length=False),
        post(w.a, "history", gzip.compress(body), "Content-Encoding: gzip"),
        post(w.a, "history", body, "Expect: 100-continue"),
        post(w.a, "history", body, "Connection: close"),
        post(w.a, "history", body, "Via: one", "Via: two"),
        post(w.a, "history", body, "Cookie: " + "x" * fast_path.HEAD_BYTES),
    ):
        (raw := await connect(w.hub.url)).write(request)
        assert json.loads((await raw.answer())[1])["result"] == expected
        assert raw.by_aiohttp == (request != plain)


async def test_a_request_whose_length_is_in_doubt_is_refused(w, connect):
    body = json.dumps(w.a.draft([w.b])).encode()
    for doubt in ("Content-Length: 0", "Transfer-Encoding: chunked", "Content-Length : 0"):
        (raw := await connect(w.hub.url)).write(post(w.a, "send", body, doubt))
        assert (await raw.answer())[0] == 400
    assert await w.b.bodies("inbox") == []


async def test_requests_sent_ahead_are_answered_in_order_also_past_one_for_a_page(w, connect):
    drafts = [w.a.draft([w.b], "x" * 60_000) for _ in range(12)]
    requests = [post(w.a, "send", json.dumps(draft).encode()) for draft in drafts]
    requests.insert(6, b"GET /health HTTP/1.1\r\nHost: hub\r\n\r\n")
    (raw := await connect(w.hub.url)).write(b"".join(requests))
    answers = [json.loads((await raw.answer())[1]) for _ in requests]
    assert "now" in answers.pop(6)
    assert [each["result"]["id"] for each in answers] == [draft["id"] for draft in drafts]


async def test_a_client_that_takes_no_answers_is_given_no_more(w, connect):
    await asyncio.gather(*(w.a.send([w.b], "x" * 60_000) for _ in range(20)))
    last = post(w.b, "send", json.dumps(w.b.draft([w.a])).encode())
    (raw := await connect(w.hub.url)).write(post(w.b, "inbox") * 40 + last)
    for _ in range(45):
        assert await w.a.bodies("inbox") == []
    assert [(await raw.answer())[0] for _ in range(41)] == [200] * 41
    assert await w.a.bodies("inbox") == ["hello"]


async def test_a_body_may_come_in_pieces_and_half_of_one_does_nothing(w, connect):
    whole, cut = [await connect(w.hub.url) for _ in range(2)]
    for raw, body in ((whole, "whole"), (cut, "cut")):
        raw.write(post(w.a, "send", json.dumps(w.a.draft([w.b], body)).encode() + b" ")[:-1])
    await w.a("members")
    cut.writer.close()
    whole.write(b" ")
    assert (await whole.answer())[0] == 200
    assert await w.b.bodies("inbox") == ["whole"]


@pytest.mark.parametrize("extra", [(), ("Connection: close",)])
async def test_a_request_may_have_256_kib(w, connect, extra):
    for size, status in ((REQUEST_BYTES, 200), (REQUEST_BYTES + 1, 400)):
        (raw := await connect(w.hub.url)).write(post(w.a, "members", b"{}".ljust(size), *extra))
        assert (await raw.answer())[0] == status


async def test_a_header_may_have_8_kb(w, connect):
    for size, status in ((8100, 200), (8200, 400)):
        (raw := await connect(w.hub.url)).write(post(w.a, "members", b"{}", "Via: " + "x" * size))
        assert (await raw.answer())[0] == status


async def test_a_new_connection_has_a_minute_to_ask(w, connect, wait):
    prompt, silent = [await connect(w.hub.url) for _ in range(2)]
    await w.a("members")  # by which time the Hub has accepted both
    await wait(59)
    prompt.write(post(w.a, "members"))
    assert (await prompt.answer())[0] == 200
    await wait(2)
    assert await silent.reader.read() == b""


@pytest.mark.parametrize("path", ["members", "members?through-aiohttp"])
async def test_a_connection_that_has_asked_may_be_silent_for_an_hour(w, connect, wait, path):
    raw = await connect(w.hub.url)
    for silence in ((60, 3539), (3600, 3600)):
        raw.write(post(w.a, path))
        assert (await raw.answer())[0] == 200
        for seconds in silence:
            await wait(seconds)
    assert await raw.reader.read() == b""


async def test_a_body_that_stalls_for_a_minute_is_dropped(w, connect, wait):
    slow, stalled = [await connect(w.hub.url) for _ in range(2)]
    request = post(w.a, "members", b"{}", "Expect: 100-continue")
    for raw in (slow, stalled):
        raw.write(request[:-1])
        await raw.reader.readuntil(b"\r\n\r\n")
    await wait(59)
    slow.write(request[-1:])
    assert (await slow.answer())[0] == 200
    await wait(2)
    assert await stalled.reader.read() == b""
    slow.write(post(w.a, "members"))
    assert (await slow.answer())[0] == 200


async def test_a_head_that_never_ends_is_dropped(w, connect, wait):
    (raw := await connect(w.hub.url)).write(b"GET /health HTTP/1.1\r\nHo")
    await w.a("members")
    await wait(3601)
    assert await raw.reader.read() == b""


async def test_a_hub_that_stops_answers_what_it_has_begun_and_hangs_up(db, connect, strict):
    async with serve(db) as hub:
        ada = strict.Caller(None, hub.url, {"Authorization": f"Bearer {await hub.token('ada')}"})
        idle, busy, committed = await connect(hub.url), await connect(hub.url), asyncio.Event()
        with hub.follow(lambda event: isinstance(event, Gained) and committed.set()):
            busy.write(post(ada, "new_room", b'{"id":"r_00000000","name":"x","description":""}'))
            await committed.wait()
    assert (await busy.answer())[0] == 200
    assert await idle.reader.read() == await busy.reader.read() == b""
