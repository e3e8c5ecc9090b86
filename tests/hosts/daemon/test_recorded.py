"""Exchanges recorded from Vehicle's own server, against our daemon and against our client.

The daemon departs from the recording in these ways only:

- A validator's own words differ (`issues[].message`), as the contract allows.
- The manifest gains fields and built-in operations, as the contract allows.
- The recorded token both calls and approves. By default those are two tokens, since otherwise a
  model could approve its own request; here one is granted both.
"""

import asyncio
import json
import re
from pathlib import Path

import pytest
from aiohttp import web
from aiohttp.test_utils import RawTestServer
from pydantic import BaseModel

from pillion import Context, Extension, Failure
from pillion.hosts.daemon.access import Grant
from pillion.operations.remote import connect, descriptors
from pillion.operations.wire import OPTIONS, failure_to_wire

RECORDING = json.loads(Path(__file__).with_name("vehicle-wire.json").read_text("utf-8"))
EXCHANGES = {each["id"]: each for each in RECORDING["exchanges"]}
MANIFEST = EXCHANGES["manifest"]["response"]["json"]


class Value(BaseModel):
    value: str


def demo(waiting):
    ext = Extension("demo", description="Wire fixture", version="1.0.0")
    described = {entry["name"]: entry["description"] for entry in MANIFEST["operations"]}

    def tool(name, effect="read", **options):
        limits = {"timeout": 1, "max_timeout": 5, "max_request_bytes": 256}
        options |= limits | {"max_response_bytes": 256, "effect": effect}
        return ext.tool(name=f"demo.{name}", description=described[f"demo.{name}"], **options)

    @tool("echo", permissions=["demo:read"])
    async def echo(value: str) -> dict:
        return {"echoed": value}

    @tool("keyed", "local-write", idempotency="keyed", retention=60)
    def keyed(value: str) -> dict:
        return {"echoed": value}

    @tool("fail", errors={"revision-conflict": "Stale revision."})
    async def fail(value: str) -> Value:
        if value == "crash":
            raise RuntimeError("a detail for the log alone")
        if value in ("big", "bad"):
            return {"value": "x" * 300 if value == "big" else 1}
        raise Failure(
            "revision-conflict",
            "revision 3 is stale",
            category="conflict",
            retryable=True,
            retry_after=0.25,
            recovery="read it again",
            recovery_operation="demo.echo",
            details={"current": 4},
        )

    @tool("progress", streaming=True)
    async def progress(value: str, ctx: Context) -> dict:
        await ctx.progress(1, 2)
        await ctx.progress(2, 2)
        return {"content": [{"type": "text", "text": "done é"}]}

    @tool("wait", long_running=True)
    async def wait(value: str) -> dict:
        waiting.set()
        await asyncio.Event().wait()

    @tool("offline")
    async def offline(value: str) -> dict: ...

    @tool("delete", "destructive")
    async def delete(value: str) -> dict:
        return {"deleted": value}

    @ext.middleware
    async def policy(call, proceed):
        if call.input.get("value") == "break-policy":
            raise RuntimeError("a detail for the log alone")
        return await proceed()

    ext.set_available(offline, False, "no credential configured")
    return ext


def settled(ours, theirs, fresh):
    """Our value with the recording's ids, times and validator's words. Ids go into `fresh`."""
    if isinstance(ours, list) and isinstance(theirs, list) and len(ours) == len(theirs):
        return [settled(mine, other, fresh) for mine, other in zip(ours, theirs, strict=True)]
    if not (isinstance(ours, dict) and isinstance(theirs, dict)):
        return ours
    result = {key: settled(value, theirs.get(key), fresh) for key, value in ours.items()}
    for key in ours.keys() & theirs.keys() & set(RECORDING["volatile"]):
        assert type(ours[key]) is type(theirs[key])
        if isinstance(ours[key], str):
            assert fresh.setdefault(theirs[key], ours[key]) == ours[key]
        result[key] = theirs[key]
    return result | ({"message": theirs["message"]} if "path" in theirs else {})


def without_gains(ours, theirs):
    if isinstance(ours, dict) and isinstance(theirs, dict):
        return {key: without_gains(ours[key], theirs[key]) for key in ours if key in theirs}
    if isinstance(ours, list) and isinstance(theirs, list) and len(ours) == len(theirs):
        return list(map(without_gains, ours, theirs))
    return ours


async def test_the_daemon_reproduces_every_exchange_and_push_frame(serve, http):
    waiting, fresh = asyncio.Event(), {}
    served = await serve(demo(waiting), tokens={"fixture-token": Grant(approves=True)})

    def translate(text, names):
        for old in sorted(names, key=len, reverse=True):
            text = text.replace(old, names[old])
        return text

    async def replay(exchange):
        request, expected = exchange["request"], exchange["response"]
        body = json.dumps(request["json"]) if "json" in request else request.get("text", "")
        headers = {"Authorization": f"Bearer {request.get('token', 'fixture-token')}"}
        headers["Accept"] = request.get("accept", "*/*")
        url = served.url + request["path"]
        sent = http.request(request["method"], url, data=translate(body, fresh), headers=headers)
        async with sent as reply:
            text = await reply.text()
        got = {"status": reply.status}
        if kind := reply.headers.get("Content-Type"):
            got["contentType"] = kind
        if "text" in expected:
            got["text"] = text
        elif exchange["id"] == "manifest":
            manifest = json.loads(text)
            extra = [entry["name"] for entry in manifest["operations"][8:]]
            assert extra == ["vehicle.approval.status", "pillion.approval.pending"]
            del manifest["operations"][8:]
            got["json"] = without_gains(manifest, MANIFEST)
        else:
            got["json"] = settled(json.loads(text), expected["json"], fresh)
            if isinstance(error := got["json"].get("error"), dict):
                error["message"] = translate(error["message"], {v: k for k, v in fresh.items()})
        assert got == expected, exchange["id"]
        return exchange["id"]

    frames = RECORDING["push"]["frames"]
    async with http.ws_connect(served.url + RECORDING["push"]["path"]) as push:
        for frame in frames[:3]:
            await push.send_json(frame["sent"])
        assert await push.receive_json() == frames[3]["received"]
        replayed = []
        for exchange in EXCHANGES.values():
            waiting.clear()
            replayed.append(asyncio.ensure_future(replay(exchange)))
            await (waiting.wait() if "Stays open" in exchange.get("note", "") else replayed[-1])
        assert len(await asyncio.gather(*replayed)) == 37
        for frame in frames[4:]:
            assert settled(await push.receive_json(), frame["received"], fresh) == frame["received"]


@pytest.fixture
async def recorded(exits):
    """A client of a server that gives the recorded response named in `recorded.next`."""
    asked = []

    async def respond(request):
        if request.path == "/push":
            return await push(request)
        manifest = request.path == "/vehicle/manifest" and client.next != "bad-token"
        response = EXCHANGES["manifest" if manifest else client.next]["response"]
        if not manifest and request.can_read_body:
            asked.append(await request.json())
        text = json.dumps(response["json"]) if "json" in response else response["text"]
        headers = {"Content-Type": response.get("contentType", "text/plain")}
        return web.Response(status=response["status"], body=text.encode(), headers=headers)

    async def push(request):
        if request.path_qs != RECORDING["push"]["path"]:
            return web.json_response({"error": "unauthorized"}, status=401)
        socket = web.WebSocketResponse()
        await socket.prepare(request)
        async for message in socket:
            asked.append(message.json())
            if message.json() == {"op": "ping"}:
                await socket.send_json({"op": "pong"})
                for frame in RECORDING["push"]["frames"][4:] if client.next == "push" else ():
                    await socket.send_json(frame["received"])
        return socket

    server = await exits.enter_async_context(RawTestServer(respond))
    client = connect(str(server.make_url("")), token="fixture-token")
    client.next, client.asked = None, asked
    return await exits.enter_async_context(client)


CALLS = [
    name
    for name, each in EXCHANGES.items()
    if each["request"]["path"] == "/vehicle/invoke" and name not in ("bad-json", "no-version")
]


@pytest.mark.parametrize("name", CALLS)
async def test_the_client_sends_each_recorded_call_and_reads_its_response(recorded, name):
    request, response = EXCHANGES[name]["request"], EXCHANGES[name]["response"]
    sent, progress, recorded.next = request["json"], [], name
    options = {here: sent[there] for here, there in OPTIONS.items() if there in sent}
    if "accept" in request:
        options["on_progress"] = progress.append
        *updates, (last, data) = re.findall(r"event: (\w+)\ndata: (.*)", response["text"])
        expected = json.loads(data) if last == "result" else {"error": json.loads(data)}
    else:
        updates, expected = [], response["json"]
    try:
        assert (
            await recorded.invoke(sent["name"], sent.get("input"), **options) == expected["output"]
        )
    except Failure as failure:
        assert failure_to_wire(failure) == {
            key: value for key, value in expected["error"].items() if key != "operationId"
        }
    assert progress == [json.loads(data) for _, data in updates]
    usual = {"permissions": [], "input": {}}
    assert recorded.asked == [usual | {k: v for k, v in sent.items() if k != "deadlineMs"}]


@pytest.mark.parametrize(
    ("name", "code"),
    [
        ("bad-token", "unauthorized"),
        ("unknown-route", "route-not-found"),
        ("bad-json", "invalid-input"),
        ("no-version", "invalid-input"),
    ],
)
async def test_the_client_reads_each_recorded_protocol_error(recorded, name, code):
    recorded.next = name
    with pytest.raises(Failure) as caught:
        await recorded.invoke("demo.delete")
    assert (caught.value.code, caught.value.retryable, caught.value.details) == (code, False, {})


@pytest.mark.parametrize("name", ["cancel-cancelled", "cancel-sse-cancelled", "cancel-unknown"])
async def test_the_client_reads_each_recorded_empty_response(recorded, name):
    recorded.next = name
    assert await recorded.cancel("job") is None


async def test_the_client_reads_the_recorded_manifest_and_does_without_negotiation(recorded):
    assert await recorded.manifest() == MANIFEST
    keyed = descriptors(MANIFEST)["demo.keyed", 1]
    assert (keyed.idempotency, keyed.retention, keyed.deadlines) == ("keyed", 60, (1, 5))
    recorded.next = "unknown-route"
    assert await recorded.negotiate(optional=["x"]) == {"version": 1, "capabilities": []}


async def test_the_client_reads_the_recorded_push_frames(recorded):
    frames, heard = RECORDING["push"]["frames"], asyncio.Queue()
    await recorded.subscribe("vehicle.approval.requested", heard.put_nowait)
    recorded.next = "push"
    await recorded.subscribe("vehicle.approval.resolved", heard.put_nowait)
    assert [await heard.get(), await heard.get()] == [f["received"]["payload"] for f in frames[4:]]
    assert recorded.asked[-4:] == [frames[index]["sent"] for index in (0, 2, 1, 2)]
