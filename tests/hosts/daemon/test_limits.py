"""Each limit, at its value and one past it."""

import asyncio
import itertools
import json
import time
from pathlib import Path

import aiohttp
import pytest
from pydantic_core import to_json

from pillion import Context, Extension, Failure
from pillion.extension.mounts import schemas
from pillion.extension.mounts.offers import offers
from pillion.hosts.daemon import connections, daemon, metrics, receipts, streams
from pillion.models import adapter, reply, sse
from pillion.operations import approvals, jobs, wire
from pillion.operations.extent import check_count
from pillion.operations.remote import descriptors, link, manifest
from pillion.operations.remote.stream import EventReader

KiB, MiB, DAY = 2**10, 2**20, 24 * 60 * 60
CALL = {"name": "make", "version": 1, "input": {}}


@pytest.fixture
async def served(ext, serve):
    ext.tool(lambda size=0, pad="": "x" * size, name="make")
    return await serve(ext)


@pytest.fixture(params=[0, 1], ids=["at", "past"])
def past(request):
    return request.param


async def code(call):
    try:
        await call
    except Failure as failure:
        return failure.code
    return None


def padded(body, size):
    """Its empty string grows until its JSON has this size."""
    text = to_json(body)
    return text.replace(b'""', b'"%b"' % (b"x" * (size - len(text))), 1)


def test_the_limits_that_other_tests_shrink_are_those_in_the_docs():
    page = (Path(__file__).parents[3] / "docs" / "limits.md").read_text("utf-8")
    rows = [
        f"Running calls | {daemon.MAX_CALLS:,} ",
        f"Connections | {connections.MAX_CONNECTIONS:,} ",
        f"together | {connections.MAX_UPLOADING // MiB} MiB",
        f"{connections.PATIENCE:g} s, and a second more for each {connections.SLOWEST // KiB} KiB",
        f"file | {receipts.MAX_OUTPUT_BYTES >> 30} GiB, then {receipts.MAX_BYTES >> 30} GiB",
        f"Metrics | {metrics.MAX_ROWS:,} rows",
        f"Running jobs | {jobs.MAX_RUNNING} ",
        f"Stored jobs | {jobs.MAX_JOBS:,} ",
        f"| {approvals.MAX_PENDING}, with {approvals.MAX_PENDING_BYTES // MiB} MiB of inputs",
        f"A manifest | {manifest.MAX_BYTES // MiB} MiB",
        f"1 MiB more, up to {link.MAX_REPLY_BYTES // MiB} MiB",
        f"`Retry-After` of up to {adapter.MAX_DELAY} s",
        f"provider's stream | {sse.MAX_EVENT // MiB} MiB",
        f"| {reply.MAX_CHARACTERS // MiB} Mi characters, {reply.MAX_BLOCKS:,} blocks",
    ]
    assert [row for row in rows if row not in page] == []


async def test_a_body_has_room_for_escapes_and_an_envelope(ext, serve, past):
    ext.tool(lambda: 1, name="make", max_request_bytes=100_000)
    body = to_json(CALL).ljust(3 * 100_000 + 64 * KiB + past)
    assert (await (await serve(ext)).post("invoke", body))[0] == [200, 413][past]


async def test_the_file_keeps_outputs_then_keys_up_to_its_sizes(ext, serve, monkeypatch, age, past):
    ext.tool(lambda: "x" * 98, name="make", idempotency="keyed")
    served = await serve(ext)

    def make(key):
        return code(served.client().invoke("make", idempotency_key=key))

    await make("first")  # the file is measured once a second, and `age` has stopped the clock
    size = served.daemon.registry.receipts._store._size
    monkeypatch.setattr(receipts, "MAX_BYTES", size - past)
    assert await make("second") == [None, "capacity-exceeded"][past]
    monkeypatch.setattr(receipts, "MAX_BYTES", MiB)
    size = served.daemon.registry.receipts._store._size
    monkeypatch.setattr(receipts, "MAX_OUTPUT_BYTES", size + 100 - past)
    assert [await make("third"), await make("third")] == [None, [None, "response-too-large"][past]]


async def test_an_input_and_an_output_hold_16_mib(served, past):
    client, input = served.client(), json.loads(padded({"pad": ""}, 16 * MiB + past))
    assert await code(client.invoke("make", input)) == [None, "request-too-large"][past]
    size = {"size": 16 * MiB - len('""') + past}
    assert await code(client.invoke("make", size)) == [None, "response-too-large"][past]


@pytest.mark.parametrize(("item", "most"), [(0, 1_000_000), ([], 99_999)])
async def test_a_request_holds_so_many_values(item, most, past):
    async def check():
        check_count(to_json([item] * (most + past)))

    assert await code(check()) == [None, "request-too-large"][past]


async def test_a_body_nests_200_deep(served, past):
    depth = 199 + past  # inside the body and its input
    body = to_json(CALL | {"input": {"pad": ""}}).replace(b'""', b"[" * depth + b"]" * depth)
    assert (await served.post("invoke", body))[0] == [200, 400][past]


@pytest.mark.parametrize(
    "fields",
    [
        lambda past: {"operationId": "x" * (1024 + past)},
        lambda past: {"callerProjectRoot": "x" * (4096 + past)},
        lambda past: {"permissions": ["x"] * (256 + past)},
        lambda past: {"principal": json.loads(padded({"id": ""}, 8 * KiB + past))},
        lambda past: json.loads(padded({"name": "make", "version": 1, "x": ""}, 64 * KiB + past)),
    ],
)
async def test_what_surrounds_an_input_is_bounded(served, fields, past):
    assert (await served.post("invoke", CALL | fields(past)))[0] == [200, 413][past]


async def test_an_offer_is_bounded(served, past):
    body = padded(wire.offer((1, 1), [], []) | {"x": ""}, 16 * KiB + past)
    assert (await served.post("negotiate", body))[0] == [200, 413][past]
    for names in (["x" * (128 + past)], [str(n) for n in range(64 + past)]):
        assert (await served.post("negotiate", wire.offer((1, 1), [], names)))[0] == [200, 400][
            past
        ]


def test_a_failures_words_and_details_are_cut(past):
    details = json.loads(padded({"x": ""}, 64 * KiB + past))
    long = Failure("no", "x" * (64 * KiB + past), cause="x" * (500 + past), details=details)
    sent = wire.failure_to_wire(long)
    assert (len(sent["message"]), len(sent["causeMessage"])) == (64 * KiB, 500)
    assert list(sent["details"]) == [["x"], ["omitted"]][past]


async def test_so_many_calls_run_at_once(ext, served, gate, monkeypatch, past):
    monkeypatch.setattr(daemon, "MAX_CALLS", 2 - past)
    ext.tool(gate.wait)
    waiting = asyncio.create_task(served.client().invoke("wait"))
    await gate.started.wait()
    assert await code(served.client().invoke("make")) == [None, "operation-unavailable"][past]
    gate.open.set()
    await waiting


async def test_the_longest_silent_connection_makes_room(served, monkeypatch, past):
    monkeypatch.setattr(connections, "MAX_CONNECTIONS", 2 - past)
    reader, writer = await served.socket()
    assert (await served.post("invoke", CALL))[0] == 200
    writer.write(b"GET / HTTP/1.1\r\nHost: localhost\r\n\r\n")
    [answer] = await asyncio.gather(reader.read(12), return_exceptions=True)
    assert (answer == b"HTTP/1.1 401") is not bool(past)


async def test_bodies_on_their_way_share_a_limit(ext, serve, monkeypatch, until, past):
    ext.tool(lambda pad: 1, name="make", max_request_bytes=1000)
    served, size = await serve(ext), 60_000
    monkeypatch.setattr(connections, "MAX_UPLOADING", 2 * size - past)
    body = padded(CALL | {"input": {"pad": 1}, "x": ""}, size + 1)
    head = "POST /vehicle/invoke HTTP/1.1\r\nHost: localhost\r\nAuthorization: Bearer ordinary\r\n"
    head = f"{head}Expect: 100-continue\r\nContent-Length: {len(body)}\r\n\r\n".encode()
    (first, _), (second, writer) = await served.socket(head + body[:-2]), await served.socket(head)
    for reader in (first, second):
        await reader.readuntil(b"100 Continue\r\n\r\n")
    await served.client().manifest()  # by now it has read what the first one sent
    writer.write(body)
    assert [b" 200 ", b" 413 "][past] in await second.readline()


async def test_unread_frames_hold_4_mib(past):
    outbox = streams.Outbox()
    for frame in (b"1", b"x" * (4 * MiB - 1 + past)):
        outbox.put(frame)
    outbox.close(b"x" * 5 * MiB)
    assert len(outbox.take()) == 3 - past


async def test_a_frame_to_the_push_socket_is_under_64_kib(served, http, past):
    async with http.ws_connect(f"{served.url}/push?token=ordinary") as socket:
        await socket.send_str(padded({"op": "ping", "x": ""}, 64 * KiB - 1 + past).decode())
        kinds = [aiohttp.WSMsgType.TEXT, aiohttp.WSMsgType.CLOSE]
        assert (await socket.receive()).type is kinds[past]


async def test_events_their_listeners_and_a_clients_topics_are_bounded(ext, served, past):
    async def emit():
        ext.event("said", str).emit("x" * (64 * KiB - len('""') + past))

    async def listen(client, events):
        for event in events:
            await client.subscribe(event, print)

    assert await code(emit()) == [None, "invalid-payload"][past]
    refusal = [None, "capacity-exceeded"][past]
    assert await code(listen(ext.client(), ["one"] * (64 + past))) == refusal
    assert await code(listen(served.client(), map(str, range(32 + past)))) == refusal


async def test_a_job_holds_64_unread_inputs(ext, gate, past):
    ext.tool(gate.wait, background=True)
    client = ext.client()
    job = await client.submit("wait")
    codes = [await code(client.steer(job, n)) for n in range(64 + past)]
    assert codes[63:] == [None, "job-steer-queue-full"][: 1 + past]
    await client.cancel(job)


async def test_a_job_keeps_a_thousand_updates(ext, past):
    @ext.tool(background=True)
    def count(ctx: Context):
        for number in range(1000 + past):
            ctx.report(number)

    client = ext.client()
    await client.follow(job := await client.submit("count"))
    assert (await client.tail(job))["entries"][-1]["progress"] == 999


async def test_a_job_keeps_256_kib_of_progress(ext, past):
    ext.tool(lambda ctx: ctx.report("x" * (256 * KiB - 2 + past)), name="say", background=True)
    client = ext.client()
    await client.follow(job := await client.submit("say"))
    assert len((await client.tail(job))["entries"]) == 1 - past


async def test_waiting_inputs_and_a_comment_are_bounded(ext, failure, monkeypatch, past):
    monkeypatch.setattr(approvals, "MAX_PENDING_BYTES", 2 * len("{}") - past)
    ext.tool(lambda: 1, name="drop", effect="destructive")
    client = ext.client()
    request = (await failure(client.invoke("drop"))).details["requestId"]
    assert await code(client.invoke("drop")) == ["approval-required", "capacity-exceeded"][past]
    denial = client.resolve(request, "denied", comment="x" * (2000 + past))
    assert await code(denial) == [None, "invalid-input"][past]


@pytest.mark.parametrize("character", ["否", "👎", "\x01"])
async def test_a_comment_is_counted_in_characters(ext, failure, character):
    ext.tool(lambda: 1, name="drop", effect="destructive")
    client, heard, comment = ext.client(), [], character * 2000
    await client.subscribe(approvals.RESOLVED, heard.append)
    request = (await failure(client.invoke("drop"))).details["requestId"]
    await client.resolve(request, "denied", decided_by="ada", comment=comment)
    status = await client.invoke(approvals.STATUS, {"requestId": request})
    assert status["outcome"]["comment"] == comment
    assert [list(each) for each in heard] == [["requestId", "decision", "decidedAt", "decidedBy"]]


async def test_an_input_that_waits_for_approval_can_be_listed(ext, past):
    ext.tool(lambda x: 1, name="drop", effect="destructive")
    client, depth = ext.client(), 187 + past
    asked = client.invoke("drop", {"x": json.loads("[" * depth + "]" * depth)})
    assert await code(asked) == ["approval-required", "invalid-input"][past]
    listed = await client.invoke(approvals.PENDING, permissions=[approvals.RESOLVE_PERMISSION])
    assert len(listed) == 1 - past


@pytest.fixture
def age(monkeypatch, past):
    """`age(limit)` sets the calendar to a second before that many have passed, or to then."""
    start = time.time_ns() // 10**9

    def put(seconds):
        monkeypatch.setattr(time, "time", lambda: start + seconds)
        monkeypatch.setattr(time, "time_ns", lambda: (start + seconds) * 10**9)

    put(0)
    return lambda limit: put(limit - 1 + past)


async def test_a_request_for_approval_lasts_five_minutes(ext, failure, age, past):
    ext.tool(lambda: 1, name="drop", effect="destructive")
    request = (await failure(ext.client().invoke("drop"))).details["requestId"]
    age(5 * 60)
    assert await code(ext.client().resolve(request, "granted")) == [None, "not-found"][past]


@pytest.mark.parametrize("on_disk", [False, True])
async def test_a_key_lasts_a_day(ext, serve, age, past, on_disk):
    counter = itertools.count()
    ext.tool(lambda: next(counter), name="next", idempotency="keyed")
    client = (await serve(ext)).client() if on_disk else ext.client()
    await client.invoke("next", idempotency_key="k")
    age(DAY)
    assert await client.invoke("next", idempotency_key="k") == past


async def test_a_fetched_job_lasts_a_day(ext, age, past):
    ext.tool(lambda: 1, name="quick", background=True)
    client = ext.client()
    await client.follow(job := await client.submit("quick"))
    age(DAY + 1)
    await client.run_job("quick")
    assert await code(client.poll(job)) == [None, "job-not-found"][past]


async def test_metrics_last_thirty_days(ext, serve, age, past):
    ext.tool(lambda: 1, name="one")
    client = (await serve(ext, metrics="metrics")).client()
    await client.invoke("one")
    age(30 * DAY + 1)
    assert (await client.invoke("metrics.query"))[0]["count"] == 1 - past


async def test_a_body_has_ten_seconds_and_one_for_each_32_kib(served, monkeypatch, skip, past):
    monkeypatch.setattr(connections, "PATIENCE", 1000)  # so that a slow machine adds nothing
    monkeypatch.setattr(connections, "SLOWEST", 10)
    body = padded(CALL | {"input": {"pad": ""}}, 3000)
    head = "POST /vehicle/invoke HTTP/1.1\r\nHost: localhost\r\nAuthorization: Bearer ordinary\r\n"
    head = f"{head}Expect: 100-continue\r\nContent-Length: {len(body)}\r\n\r\n"
    reader, writer = await served.socket(head.encode())
    await reader.readuntil(b"100 Continue\r\n\r\n")
    skip(900)
    writer.write(body[:2000])  # which earns 200 s
    await served.client().manifest()  # by now it has read that
    skip([200, 400][past])
    await served.client().manifest()
    writer.write(body[2000:])
    assert [b" 200 ", b" 408 "][past] in await reader.readline()


async def test_a_manifest_and_a_reply_are_bounded(served, monkeypatch, past):
    monkeypatch.setattr(manifest, "MAX_BYTES", len(to_json(served.daemon.manifest())) - past)
    assert await code(served.client().manifest()) == [None, "invalid-response"][past]
    monkeypatch.setattr(manifest, "MAX_BYTES", MiB)
    monkeypatch.setattr(link, "MAX_REPLY_BYTES", 50_000)
    size = {"size": 50_000 - len('{"output":"","operationId":"1"}') + past}
    call = served.client().invoke("make", size, operation_id="1")
    assert await code(call) == [None, "invalid-response"][past]


async def test_a_manifest_lists_ten_thousand_operations(past):
    async def read():
        descriptors(listed)

    listed = Extension("demo").operations.manifest()
    one = listed["operations"][0] | {"inputSchema": {}, "outputSchema": {}}
    listed["operations"] = [one | {"version": n + 1} for n in range(10_000 + past)]
    assert await code(read()) == [None, "invalid-response"][past]


def test_an_event_of_a_stream_is_bounded():
    line = b"data: 1234567890123456"
    assert list(EventReader(len(line), set()).feed(line)) == []
    with pytest.raises(ValueError, match="over 21 bytes"):
        list(EventReader(len(line) - 1, set()).feed(line))


def test_what_a_model_is_told_of_an_operation_is_bounded(ext, past):
    ext.tool(lambda: 1, name="make", description="x" * (2000 + past))
    [offer] = offers(ext.operations.manifest())
    assert (offer.description == offer.descriptor.description) is not bool(past)
    assert len(offer.description.encode()) <= 2000

    fields = {f"f{n}": {"description": "x" * 1000} for n in range(15)} | {"z": {"description": ""}}
    schema = json.loads(padded({"type": "object", "properties": fields}, 16 * KiB + past))
    told = schemas.small(schema, lambda each: each)
    assert (told == schema) is not bool(past)
