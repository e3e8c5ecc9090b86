"""Requests that are malformed, oversized, foreign, slow or abandoned."""

import asyncio
import json

import aiohttp
import pytest
from pydantic import SecretStr

from pillion import Context, Failure
from pillion.hosts.daemon import connections, streams

CALL = {"name": "echo", "version": 1, "input": {"text": "hi"}}


@pytest.fixture
async def served(ext, serve):
    ext.tool(lambda text: text, name="echo", max_request_bytes=1000)
    return await serve(ext, hosts=["Tools.Example.com"])


def head(*headers, target="POST /vehicle/invoke"):
    lines = [f"{target} HTTP/1.1", "Host: localhost", "Authorization: Bearer ordinary", *headers]
    return ("\r\n".join(lines) + "\r\n\r\n").encode()


def whole(body, *headers):
    data = json.dumps(body).encode()
    return head(f"Content-Length: {len(data)}", *headers) + data


@pytest.mark.parametrize(
    "body",
    [
        b"",
        b"null",
        b"[]",
        b'"text"',
        b"\xff\xfe",
        b'{"name":"echo","version":1,"input":{"text":NaN}}',
        b'{"name":"echo","version":1,"input":{"text":1e999}}',
        b'{"name":"echo","version":1,"input":{"text":' + b"[" * 5000 + b"]" * 5000 + b"}}",
        b'{"name":"echo","version":1,"x":"\\ud83d","input":' + b"[" * 5000 + b"]" * 5000 + b"}",
        b'{"name":"echo","version":' + b"9" * 5000 + b"}",
        CALL | {"version": "1"},
        CALL | {"version": True},
        CALL | {"name": None},
        CALL | {"input": None},
        CALL | {"permissions": "all"},
        CALL | {"principal": []},
        CALL | {"deadlineMs": "soon"},
        CALL | {"operationId": 7},
    ],
    ids=lambda body: repr(body)[-40:],
)
async def test_a_malformed_body_is_answered_400(served, body):
    for route in ("invoke", "jobs/poll", "negotiate"):
        assert (await served.post(route, body))[0] == 400


async def test_a_body_as_other_clients_write_it_is_taken(served):
    text = "é" * 490 + "\ud83d"
    body = json.dumps(CALL | {"input": {"text": text}, "operationId": None, "new": 1}, indent=9)
    status, reply = await served.post("invoke", b"\xef\xbb\xbf" + body.encode())
    assert (status, reply["output"]) == (200, text[:-1] + "\ufffd")


async def test_a_body_cannot_set_what_only_the_daemon_may(served):
    own = {"caller": "x", "context": 1, "replay_only": True, "replayOnly": True, "text": "forged"}
    assert (await served.post("invoke", CALL | own))[1]["output"] == "hi"


@pytest.mark.parametrize("field", ["correlationId", "idempotencyKey", "principal", "unknown"])
async def test_what_surrounds_the_input_is_bounded_too(served, field):
    value = {"id": "x" * 9000} if field == "principal" else "x" * 2_000_000
    status, reply = await served.post("invoke", CALL | {field: value})
    assert (status, reply["error"]["code"]) == (413, "request-too-large")


async def test_an_oversized_body_is_refused_before_it_has_arrived(served):
    declared, _ = await served.socket(head("Content-Length: 99999999999"))
    offer, _ = await served.socket(head("Content-Length: 16385", target="POST /vehicle/negotiate"))
    endless, writer = await served.socket(head("Transfer-Encoding: chunked"))
    answer = asyncio.ensure_future(endless.readline())
    while not answer.done():
        writer.write(b"10000\r\n" + b" " * 0x10000 + b"\r\n")
        await writer.drain()
        await asyncio.sleep(0)
    for line in (await declared.readline(), await offer.readline(), await answer):
        assert b" 413 " in line


async def test_a_client_that_waits_to_be_asked_for_its_body_is_asked(served, http):
    headers = {"Authorization": "bearer ordinary"}
    url = f"{served.url}/vehicle/invoke"
    async with http.post(url, json=CALL, headers=headers, expect100=True) as reply:
        assert (await reply.json())["output"] == "hi"


@pytest.mark.parametrize("token", ["", "wrong", "ORDINARY", "ordinary ordinary", "é"])
async def test_a_wrong_token_is_refused_first(served, token):
    for route in ("invoke", "nowhere", "invoke?token=ordinary"):
        assert await served.post(route, b"{", token) == (401, {"error": "unauthorized"})


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({"Host": "localhost:1"}, 200),
        ({"Host": "[::1]:1"}, 200),
        ({"Host": "tools.example.com", "Origin": "https://tools.example.com"}, 200),
        ({"Host": "evil.example"}, 403),
        ({"Host": "localhost.evil.example"}, 403),
        ({"Host": "evil.example@localhost"}, 403),
        ({"Host": "192.0.2.1"}, 403),
        ({"Host": "evil.example", "Origin": "http://evil.example"}, 403),
        ({"Origin": "http://evil.example"}, 403),
        ({"Origin": "http://localhost:1"}, 403),
        ({"Origin": "null"}, 403),
    ],
)
async def test_a_foreign_host_or_origin_is_refused(served, http, headers, status):
    assert (await served.post("invoke", CALL, **headers))[0] == status
    async with http.get(f"{served.url}/push?token=ordinary", headers=headers) as reply:
        assert reply.status == (403 if status == 403 else 400)


async def test_a_secret_is_sent_only_as_part_of_an_output(ext, served):
    async def strip(call, proceed):
        return {"user": (await proceed())["user"]}

    @ext.tool
    def login(fail: bool):
        if fail:
            raise Failure("refused", "No.", details={"tried": SecretStr("s3cret")})
        return {"user": "ada", "word": SecretStr("s3cret")}

    ext.operations.middleware.append(strip)
    for fail, expected in ((False, 200), (True, 400)):
        status, reply = await served.post(
            "invoke", CALL | {"name": "login", "input": {"fail": fail}}
        )
        assert status == expected
        assert "s3cret" not in str(reply)


async def test_a_query_string_is_never_logged(served, caplog):
    caplog.set_level(0)
    reader, _ = await served.socket(b"GET /push?token=ordinary HTTP/9\x00\r\n\r\n")
    assert b" 400 " in await reader.readline()
    assert "ordinary" not in caplog.text


async def test_slow_clients_are_dropped_and_hold_nobody_up(served, skip):
    silent, _ = await served.socket()
    partial, _ = await served.socket(head()[:30])
    trickling, _ = await served.socket(head("Content-Length: 99") + b"{")
    assert (await served.post("invoke", CALL))[0] == 200
    skip(connections.PATIENCE)
    assert b" 408 " in await trickling.readline()
    for reader in (silent, partial):
        with pytest.raises((ConnectionResetError, asyncio.IncompleteReadError)):
            await reader.readexactly(1)


@pytest.mark.parametrize(
    ("effect", "accept"), [("read", "application/json"), ("local-write", "text/event-stream")]
)
async def test_a_read_or_a_stream_ends_with_its_client(ext, served, gate, effect, accept):
    ext.tool(gate.wait, effect=effect)
    _, writer = await served.socket(
        whole(CALL | {"name": "wait", "input": {}}, f"Accept: {accept}")
    )
    await gate.started.wait()
    writer.close()
    await gate.ended.wait()


async def test_a_write_goes_on_without_its_client_and_its_key_gives_the_result(
    ext, served, gate, until
):
    ext.tool(gate.wait, idempotency="keyed")
    call = CALL | {"name": "wait", "input": {}, "idempotencyKey": "k"}
    reader, writer = await served.socket(whole(call))
    await gate.started.wait()
    writer.write_eof()
    await reader.read()
    gate.open.set()
    await until(lambda: not served.daemon.busy)
    assert (await served.post("invoke", call))[0] == 200


async def test_a_stream_that_is_not_read_is_stopped(ext, served, monkeypatch):
    monkeypatch.setattr(streams, "PATIENCE", 0.2)
    monkeypatch.setattr(streams, "SLOWEST", 2**40)
    ended = asyncio.Event()

    @ext.tool
    async def flood(ctx: Context):
        ctx.on_cancel(ended.set)
        while True:
            await ctx.report("x" * 100_000)

    await served.socket(whole(CALL | {"name": "flood", "input": {}}, "Accept: text/event-stream"))
    await ended.wait()


async def test_a_client_that_falls_behind_loses_the_oldest_progress_but_not_the_result(ext, served):
    @ext.tool
    async def flood(ctx: Context):
        for number in range(100):
            ctx.report([number, "x" * 100_000])
        return "done"

    seen = []
    assert await served.client().invoke("flood", on_progress=lambda v: seen.append(v[0])) == "done"
    assert seen == list(range(59, 100))


async def test_push_ignores_bad_frames_and_caps_topics_and_sockets(ext, served, http, exits):
    def connect():
        return http.ws_connect(f"{served.url}/push", headers={"Authorization": "Bearer ordinary"})

    events = [ext.event(f"e{number}", int) for number in range(33)]
    socket, *_ = [await exits.enter_async_context(connect()) for _ in range(streams.MAX_SOCKETS)]
    with pytest.raises(aiohttp.WSServerHandshakeError, match="503"):
        await connect()
    await socket.send_bytes(b"\xff")
    for frame in ("{", "null", "[" * 9999, '{"op":"subscribe","topic":[]}'):
        await socket.send_str(frame)
    for event in events:
        await socket.send_json({"op": "subscribe", "topic": event.topic})
    await socket.send_json({"op": "unsubscribe", "topic": events[0].topic})
    await socket.send_json({"op": "ping"})
    assert await socket.receive_json() == {"op": "pong"}
    for number in (32, 0, 31):
        events[number].emit(number)
    assert await socket.receive_json() == {"topic": "vehicle-event:e31@1", "payload": 31}
