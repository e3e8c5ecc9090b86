"""The client against a Hub that misbehaves."""

import asyncio
import json
from pathlib import Path
from types import SimpleNamespace

import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer

from pillion import Failure
from pillion.rooms import Client, Connected, Dropped, link, transport
from pillion.rooms.protocol import ERRORS, REQUEST_BYTES


@pytest.fixture
async def hub(monkeypatch):
    """It records requests and answers with `hub.answer`. `hub.me` is a member on it."""
    monkeypatch.setattr(transport, "RETRY_DELAYS", (0, 0, 0))
    monkeypatch.setattr(link, "RECONNECT_DELAYS", (0.01,))
    hub = SimpleNamespace(bodies=[], answer=None)

    async def handle(request):
        hub.bodies.append(json.loads(await request.read() or "{}"))
        return await hub.answer(request)

    app = web.Application()
    app.router.add_route("*", "/{path:.*}", handle)
    (joined := Path.home() / ".tandry/joined/pi").mkdir(parents=True)
    marker = {"room": "r_00000000", "roomName": "x", "code": "AAAAAAAA", "member": "ada/a"}
    (joined / "a").write_text(json.dumps(marker))
    async with TestServer(app) as server, Client(str(server.make_url("")), token="t") as client:
        hub.client, hub.me, hub.url = client, client.conversation("a"), client.hub
        yield hub


def answering(status, body, **headers):
    async def answer(request):
        text = body if isinstance(body, str) else json.dumps(body)
        return web.Response(status=status, text=text, headers=headers)

    return answer


async def hang_up(request):
    request.transport.abort()
    return web.Response()


async def accept(request):
    sent = {"id": (await request.json())["id"], "seq": 1, "recipients": [], "new": None}
    return web.json_response({"ok": True, "result": sent})


async def test_an_unconfirmed_send_keeps_one_id_until_it_is_confirmed(hub):
    hub.answer = hang_up
    with pytest.raises(Failure, match=r"unavailable.*not confirmed") as raised:
        await hub.me.send("bob/b", "Hi.")
    assert [body["id"] for body in hub.bodies] == [raised.value.details["id"]] * 4
    hub.answer = accept
    other, same, next = [await hub.me.send("bob/b", body) for body in ("Other.", "Hi.", "Hi.")]
    assert same.id == raised.value.details["id"] and len({other.id, same.id, next.id}) == 3


async def test_a_cancelled_send_keeps_its_id_too(hub):
    sending = asyncio.create_task(hub.me.send("bob/b", "Hi."))

    async def cancel(request):
        sending.cancel()
        return web.Response()

    hub.answer = cancel
    await asyncio.wait([sending])
    hub.answer = accept
    assert (await hub.me.send("bob/b", "Hi.")).id == hub.bodies[0]["id"]


async def test_a_rotation_is_never_sent_twice(hub):
    hub.answer = hang_up
    with pytest.raises(Failure) as raised:
        await hub.client.update_room("r_00000000", rotate_code=True)
    assert len(hub.bodies) == 1 and not raised.value.retryable


@pytest.mark.parametrize("code", ERRORS)
async def test_each_error_has_a_next_step_and_only_an_outage_is_retried(hub, code):
    error = {"code": code, "message": "No\x1b[2J.", "data": {"retryAfterSeconds": 7}}
    hub.answer = answering(ERRORS[code].status, {"ok": False, "error": error})
    with pytest.raises(Failure) as raised:
        await hub.me.members()
    told = raised.value
    assert (told.code, told.message, told.retry_after) == (code, "No.", 7) and told.recovery
    assert len(hub.bodies) == (4 if code == "unavailable" else 1)


@pytest.mark.parametrize(
    ("status", "body"),
    [
        (200, "<html>Sign in to the Wi-Fi</html>"),
        (200, {"ok": True, "result": {}}),
        (200, {"ok": True}),
        (400, {"ok": False, "error": {"code": "new", "message": "?"}}),
        (307, ""),
    ],
)
async def test_a_malformed_answer_never_looks_like_an_accepted_send(hub, status, body):
    hub.answer = answering(status, body, Location="/elsewhere")
    with pytest.raises(Failure, match="unavailable"):
        await hub.me.send("bob/b", "Hi.")
    assert len(hub.bodies) == 1


async def test_a_request_and_an_answer_are_taken_up_to_their_limits(hub):
    hub.answer = answering(200, '{"ok": true, "result": {}}'.rjust(transport.ANSWER_BYTES))
    await hub.client.revoke_device("x" * (REQUEST_BYTES - len('{"id":""}')))
    with pytest.raises(Failure, match="over 256 KiB"):
        await hub.client.revoke_device("x" * (REQUEST_BYTES - len('{"id":""}') + 1))
    hub.answer = answering(200, '{"ok": true, "result": {}}'.rjust(transport.ANSWER_BYTES + 1))
    with pytest.raises(Failure, match="is not a Hub's"):
        await hub.client.devices()
    assert len(hub.bodies) == 2


async def test_a_search_stops_after_fifty_requests_and_says_where(hub):
    hub.answer = answering(200, {"ok": True, "result": {"messages": [], "nextBefore": 7}})
    assert (await hub.me.search("rare")).next_before == 7
    assert sum("query" in body for body in hub.bodies) == 50


async def test_a_hub_that_never_answers_times_out(hub, monkeypatch):
    monkeypatch.setattr(transport, "TIMEOUT", 0.05)
    hub.answer = lambda request: asyncio.Event().wait()
    with pytest.raises(Failure, match="did not answer in time"):
        await hub.client.status()


async def test_a_logout_deletes_the_token_even_offline(hub):
    hub.answer, saved = hang_up, Path.home() / ".tandry/credentials.json"
    saved.write_text(json.dumps({"hub": hub.url, "token": "t"}))
    async with Client(hub.url) as client:
        assert await client.logout() is False
    assert not saved.exists()


async def test_a_link_whose_pings_go_unanswered_reconnects(hub, monkeypatch):
    monkeypatch.setattr(link, "PING_SECONDS", 0.02)
    monkeypatch.setattr(link, "PONG_SECONDS", 0.2)
    heard = []

    async def deaf(request):
        await (ws := web.WebSocketResponse()).prepare(request)
        for text in ("{", "[]", '{"t":"new"}', '{"t":"notify","unread":1,"upTo":1,"from":["?"]}'):
            await ws.send_str(text)
        heard.extend([message.data async for message in ws])
        return ws

    hub.answer = deaf
    async with hub.me.link(wakeable=True) as stream:
        assert [type(await anext(stream)) for _ in range(3)] == [Connected, Dropped, Connected]
    assert "ping" in heard


async def test_a_link_stops_when_the_hub_needs_a_newer_client(hub):
    error = {"code": "upgrade_required", "message": "Too old."}
    hub.answer = answering(426, {"ok": False, "error": error})
    async with hub.me.link(wakeable=True) as stream:
        assert [frame.cause async for frame in stream] == ["upgrade_required"]
    assert hub.me.membership


async def test_proxy_variables_apply_except_to_loopback(hub, monkeypatch):
    targets = []

    async def record(request):
        targets.append(request.raw_path)
        return web.json_response({"ok": True, "result": {}})

    hub.answer = record
    for name, value in {"http_proxy": hub.url, "no_proxy": ""}.items():
        monkeypatch.setenv(name, value)
    async with Client("http://hub.invalid", token="t") as remote:
        await remote.devices()
    await hub.client.devices()
    assert targets == ["http://hub.invalid/v1/devices", "/v1/devices"]
