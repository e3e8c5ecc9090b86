"""The client against a daemon that is broken, hostile or gone, and when it tries again."""

import asyncio
import contextlib
import json

import pytest
from aiohttp import web
from aiohttp.test_utils import RawTestServer

from pillion import UsageError
from pillion.operations.remote import connect, link, sending


@pytest.fixture
async def fake(ext, exits):
    """A client whose daemon answers each call with the next of `fake.answers`."""
    ext.tool(lambda: 1, name="safe", effect="read", max_response_bytes=1000)
    ext.tool(lambda: 1, name="keyed", idempotency="keyed", errors={"declined": "No."})
    ext.tool(lambda: 1, name="unsafe", max_response_bytes=1000)

    async def handle(request):
        if request.method == "GET":
            answer = client.manifest_is
        else:
            client.calls.append(await request.json())
            answer = client.answers.pop(0)
        return await answer(request) if callable(answer) else web.json_response(answer)

    server = await exits.enter_async_context(RawTestServer(handle))
    client = await exits.enter_async_context(connect(str(server.make_url("")), token="t"))
    client.manifest_is, client.calls, client.server = ext.operations.manifest(), [], server
    return client


async def cut(request):
    request.transport.abort()
    return web.Response()


async def silence(request):
    await asyncio.Event().wait()


def raw(status, body, kind="application/json", **headers):
    async def answer(request):
        return web.Response(status=status, body=body, content_type=kind, headers=headers)

    return answer


def refusal(status, code, **fields):
    return raw(status, json.dumps({"error": {"code": code, "message": "No.", **fields}}))


def endless(piece, kind="application/json"):
    async def answer(request):
        response = web.StreamResponse(headers={"Content-Type": kind})
        await response.prepare(request)
        with contextlib.suppress(ConnectionError):
            while True:
                await response.write(piece)
                await asyncio.sleep(0)
        return response

    return answer


SSE, DONE = "text/event-stream", {"output": "done"}


@pytest.mark.parametrize(
    ("answer", "code"),
    [
        (raw(200, "<html>"), "invalid-response"),
        (raw(200, "[" * 99_999), "invalid-response"),
        (raw(200, '{"output":NaN}'), "invalid-response"),
        (raw(200, "{}"), "invalid-response"),
        (raw(204, ""), "invalid-response"),
        (raw(500, '{"error":{"code":7}}'), "invalid-response"),
        (raw(307, "", Location="/vehicle/invoke"), "invalid-response"),
        (endless(b" " * 65536), "invalid-response"),
        (endless(b"x" * 65536, SSE), "invalid-response"),
        (endless(b"data: x\n" * 8192, SSE), "invalid-response"),
        (raw(200, "event: result\ndata: {\n\n", SSE), "invalid-response"),
        (raw(200, "event: progress\ndata: 1\n\n", SSE), link.UNKNOWN),
        (raw(502, "Bad gateway", "text/html"), link.UNKNOWN),
        (cut, link.UNKNOWN),
    ],
)
async def test_a_write_with_no_good_answer_has_an_unknown_outcome(fake, failure, answer, code):
    fake.answers = [answer, DONE]
    failed = await failure(fake.invoke("unsafe", on_progress=lambda _: None))
    assert (failed.code, failed.retryable, failed.details) == (code, False, {"outcome": "unknown"})
    assert len(fake.calls) == 1


@pytest.mark.parametrize("answer", [silence, endless(b": for ever\n\n" * 99, SSE)])
async def test_a_write_whose_answer_never_ends_is_given_up(fake, failure, until, skip, answer):
    fake.answers = [answer, DONE]
    call = asyncio.create_task(failure(fake.invoke("unsafe", on_progress=print, timeout=60)))
    await until(lambda: fake.calls)
    skip(60 + sending.LATE)
    failed = await call
    assert (failed.code, failed.retryable, len(fake.calls)) == (link.UNKNOWN, False, 1)
    assert failed.details == {"outcome": "unknown"}


async def test_a_reply_may_be_twice_its_operations_limit_and_1_mib(fake, failure):
    fake.answers = [raw(200, json.dumps(DONE).ljust(2 * 1000 + 2**20 + past)) for past in (0, 1)]
    assert await fake.invoke("unsafe") == "done"
    assert (await failure(fake.invoke("unsafe"))).code == "invalid-response"


async def test_a_stream_is_read_as_others_write_it(fake):
    text = ": hi\r\n\r\nevent: new\r\ndata: ?\r\n\r\nevent:progress\r\ndata:[1,\r\ndata: 2]\r\n\r\n"
    fake.answers = [raw(200, text + 'id: 1\nevent: result\ndata: {"output":"\\ud83d"}\n\n', SSE)]
    seen = []
    assert (await fake.invoke("safe", on_progress=seen.append), seen) == ("\ufffd", [[1, 2]])


async def test_a_failure_that_the_daemon_sent_is_not_retried_nor_taken_on_trust(fake, failure):
    odd = {"category": "new", "retryable": True, "retryAfterMs": "x", "recovery": 1}
    fake.answers = [
        refusal(503, "busy", **odd),
        refusal(504, "late", details={"outcome": "unknown"}, **odd),
    ]
    busy, late = [await failure(fake.invoke("safe")) for _ in "12"]
    assert (busy.category, busy.retryable, busy.retry_after) == ("internal", True, None)
    assert (late.code, late.retryable) == ("late", False)


async def test_a_safe_call_is_tried_once_more(fake, failure):
    fake.answers = [cut, DONE, cut, cut]
    assert await fake.invoke("safe") == "done"
    failed = await failure(fake.invoke("safe"))
    assert (failed.code, failed.retryable, len(fake.calls)) == (link.UNKNOWN, True, 4)


@pytest.mark.parametrize(
    ("stores", "second", "calls", "code"),
    [
        ("AA", DONE, 2, None),
        ("AA", refusal(400, "declined"), 2, "declined"),
        ("AA", refusal(503, "operation-unavailable", retryable=True), 2, link.UNKNOWN),
        ("AA", cut, 2, link.UNKNOWN),
        ("AB", DONE, 1, link.UNKNOWN),
        ("A-", DONE, 1, link.UNKNOWN),
        ("--", DONE, 1, link.UNKNOWN),
    ],
)
async def test_a_keyed_call_is_repeated_only_where_its_receipt_is(
    fake, failure, stores, second, calls, code
):
    def keep_receipts_in(store):
        fake.manifest_is["receiptStore"] = store
        fake.manifest_is["protocol"]["capabilities"] = ["pillion.keyed-dedup"] * (store != "-")

    def restart(request):
        keep_receipts_in(stores[1])
        return cut(request)

    keep_receipts_in(stores[0])
    fake.answers, call = [restart, second], fake.invoke("keyed", idempotency_key="k")
    if code:
        failed = await failure(call)
        assert (failed.code, failed.retryable) == (code, False)
    else:
        assert await call == "done"
    assert [sent["idempotencyKey"] for sent in fake.calls] == ["k"] * calls


async def test_a_daemon_that_is_down_costs_a_retryable_failure_and_then_no_attempt(fake, failure):
    await fake.manifest()
    await fake.server.close()
    await failure(fake.manifest())
    failures = [await failure(fake.invoke("unsafe")) for _ in range(3)]
    assert {(each.code, each.retryable) for each in failures} == {(link.UNSENT, True)}
    assert ["refused" in each.message for each in failures] == [True, True, False]
    assert 0 < failures[2].retry_after <= link.COOL_DOWN


def entry(**fields):
    return lambda manifest: manifest["operations"][0].update(fields)


@pytest.mark.parametrize(
    ("spoil", "named"),
    [
        (dict.clear, "name"),
        (lambda manifest: manifest.update(operations={}), "operations"),
        (lambda manifest: manifest["operations"].extend(manifest["operations"]), "twice"),
        (lambda manifest: manifest.update(protocol={"capabilities": 1}), "protocol"),
        (entry(name=" "), "name"),
        (entry(version=True), "version"),
        (entry(effect="harmless"), "effect"),
        (entry(inputSchema=[]), "inputSchema"),
        (entry(limits={}), "limits"),
        (entry(description="x" * 9_000_000), "bytes"),
    ],
)
async def test_a_malformed_manifest_is_a_failure_that_names_the_fault(fake, failure, spoil, named):
    spoil(fake.manifest_is)
    for call in (fake.manifest(), fake.invoke("unsafe")):
        failed = await failure(call)
        assert (failed.code, failed.details, fake.calls) == ("invalid-response", {}, [])
        assert named in failed.message


async def test_malformed_answers_about_jobs_are_failures(fake, failure):
    fake.answers = [{"jobId": 1}, {"status": []}, {"entries": [1], "cursor": 1}, {"agreement": 1}]
    for call in (fake.submit("safe"), fake.poll("j"), fake.tail("j"), fake.negotiate()):
        assert (await failure(call)).code == "invalid-response"


@pytest.mark.parametrize(
    ("url", "token"),
    [
        ("ftp://127.0.0.1", "t"),
        ("http://user:s3cret@127.0.0.1", "t"),
        ("http://127.0.0.1/?token=s3cret", "t"),
        ("http://127.0.0.1:port", "t"),
        ("http://127.0.0.1", None),
        ("http://127.0.0.1", "s3cret\r\nX: y"),
    ],
)
def test_a_bad_url_or_token_is_refused_without_being_quoted(url, token):
    with pytest.raises(UsageError) as caught:
        connect(url, token=token)
    assert "s3cret" not in str(caught.value)
