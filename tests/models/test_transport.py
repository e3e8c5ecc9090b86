import asyncio
import json
import logging
import socket
import subprocess
import sys
import threading
from email.utils import formatdate
from urllib.parse import quote

import pytest

from pillion.abort import Signal
from pillion.messages import AssistantMessage, Usage, UserMessage
from pillion.models import Request, is_overflow, is_transient

BUSY = {"error": {"message": "Slow down"}}


async def test_transient_failures_are_retried(api, reply):
    api.server.refuse(429, BUSY, **{"retry-after": "0"})
    api.server.answer(api.sse({"type": "error", "error": {"type": "overloaded_error"}}))
    api.says("Hi")
    message = await reply(api.model())
    assert (message.text, message.error_message) == ("Hi", None)


@pytest.mark.parametrize(
    ("status", "words", "retries", "requests"),
    [
        (503, "Down", 2, 3),
        (503, "Down", 0, 1),
        (400, "timeout", 2, 1),
        (429, "insufficient_quota", 2, 1),
    ],
)
async def test_retries_are_bounded(chat, reply, status, words, retries, requests):
    chat.server.refuse(status, {"error": words})
    message = await reply(chat.model(retries=retries))
    assert message.error_message == f"HTTP {status} from openai: {words}."
    assert len(chat.server.requests) == requests


@pytest.mark.parametrize(
    "header",
    [
        {"retry-after": "3600"},
        {"retry-after-ms": "3600000"},
        {"retry-after": formatdate(2**32, usegmt=True)},
    ],
    ids=["seconds", "milliseconds", "date"],
)
async def test_a_long_retry_after_is_reported_and_not_waited_for(chat, reply, header):
    chat.server.refuse(429, BUSY, **header)
    message = await reply(chat.model())
    assert "asks for a wait" in message.error_message and is_transient(message)
    assert len(chat.server.requests) == 1


@pytest.mark.parametrize("value", ["soon", "nan", "-5", "inf"])
async def test_a_senseless_retry_after_is_ignored(chat, reply, value):
    chat.server.refuse(429, BUSY, **{"retry-after": value})
    chat.says("Hi")
    assert (await reply(chat.model())).text == "Hi"


@pytest.mark.timeout(20)
async def test_abort_ends_a_back_off(chat, reply):
    chat.server.refuse(429, BUSY, **{"retry-after": "59"})
    signal = Signal()
    asyncio.get_running_loop().call_later(0.1, signal.abort)
    assert (await reply(chat.model(), signal=signal)).stop_reason == "aborted"
    assert len(chat.server.requests) <= 1


async def test_abort_from_a_thread_ends_a_stalled_read_and_keeps_the_text(api):
    api.server.answer(api.stream("Hello")[:-20], then="stall")
    signal = Signal()
    async for delta in api.model().stream(Request([UserMessage(content="Hi")], signal=signal)):
        if delta.type == "text_delta":
            threading.Timer(0.02, signal.abort).start()
    assert (delta.partial.stop_reason, delta.partial.text) == ("aborted", "Hello")


async def test_an_aborted_request_is_not_sent(chat, reply):
    signal = Signal()
    signal.abort()
    assert (await reply(chat.model(), signal=signal)).stop_reason == "aborted"
    assert not chat.server.requests


async def test_cancelling_the_task_hangs_up(chat, reply):
    asked, hung_up = asyncio.Event(), asyncio.Event()

    async def wait():
        asked.set()
        try:
            await asyncio.Event().wait()
        finally:
            hung_up.set()

    chat.server.answer(wait)
    task = asyncio.create_task(reply(chat.model()))
    await asked.wait()
    task.cancel()
    with pytest.raises(asyncio.CancelledError):
        await task
    await hung_up.wait()


async def test_a_silent_server_times_out(chat, reply):
    chat.server.answer(then="stall")
    message = await reply(chat.model(idle_timeout=0.05, retries=0))
    assert "idle_timeout" in message.error_message and is_transient(message)


async def test_a_server_that_stays_open_after_its_last_event_is_not_waited_for(api, reply):
    api.server.answer(api.stream("Hi"), then="stall")
    assert (await reply(api.model())).stop_reason == "stop"


async def test_a_server_that_is_down_is_named(chat, reply):
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{unused.getsockname()[1]}"
        message = await reply(chat.model(base_url=f"http://{address}"))
    assert address in message.error_message and is_transient(message)


async def test_the_hooks_see_the_payload_the_response_and_each_event(api, reply):
    api.says("Hi")
    seen = []

    async def on_payload(body):
        seen.append(body["model"])
        return body | {"model": "other"}

    async def note(*arguments):
        seen.append(arguments)

    await reply(api.model(), on_payload=on_payload, on_response=note, on_provider_stream_event=note)
    model, (status, headers), *events = seen
    assert (model, api.server.body["model"]) == ("m", "other")
    assert (status, headers["content-type"]) == (200, "text/event-stream")
    assert len(events) == api.stream("Hi").count(b"data: {")


@pytest.mark.parametrize("hook", ["on_payload", "on_response", "on_provider_stream_event"])
async def test_a_hook_that_raises_fails_the_request_for_good(chat, reply, hook):
    async def broken(*_):
        raise TimeoutError("timed out")

    chat.says("Hi")
    message = await reply(chat.model(), **{hook: broken})
    assert hook in message.error_message and not is_transient(message)


@pytest.mark.parametrize("status", [200, 401])
async def test_an_echoed_key_is_in_no_error_repr_or_log(api, reply, caplog, status):
    caplog.set_level(logging.DEBUG)
    echo = f"{api.key} {quote(api.key, safe='')} gateway-token {'.' * 940}{api.key}"
    body = json.dumps({"error": {"message": echo}})
    api.server.answer(f"data: {body}\n\n" if status == 200 else body, status=status)
    model = api.model(headers={"x-gate": "Bearer gateway-token"})
    message = await reply(model)
    shown = f"{message!r} {model!r} {caplog.text} {Request([], api_key=api.key)!r}"
    assert "[redacted]" in shown and "sk-test" not in shown and "gateway-token" not in shown


async def test_a_request_can_bring_its_own_key(api, reply):
    api.says("Hi")
    await reply(api.model(), api_key="fresh-key\n")
    headers = api.server.requests[0].headers
    assert headers.get("x-api-key") == "fresh-key" or headers["authorization"] == "Bearer fresh-key"


async def test_a_redirect_is_not_followed(api, reply):
    api.server.answer(status=307, headers={"location": f"{api.server.url}/elsewhere"})
    assert "/elsewhere" in (await reply(api.model())).error_message
    assert len(api.server.requests) == 1


@pytest.mark.parametrize("no_proxy", ["", "localhost, 127.0.0.1"])
async def test_proxy_variables_are_obeyed(chat, reply, monkeypatch, no_proxy):
    chat.says("Hi")
    monkeypatch.setenv("HTTP_PROXY", chat.server.url.replace("//", "//ada:pw@"))
    monkeypatch.setenv("no_proxy", no_proxy)
    await reply(chat.model())
    [request] = chat.server.requests
    assert request.target.startswith("http://") == (not no_proxy)
    assert ("proxy-authorization" in request.headers) == (not no_proxy)


async def raw(response):
    async def answer(reader, writer):
        await reader.readuntil(b"\r\n\r\n")
        writer.write(response)
        await reader.read()
        writer.close()

    server = await asyncio.start_server(answer, "127.0.0.1", 0)
    return server, f"127.0.0.1:{server.sockets[0].getsockname()[1]}"


@pytest.mark.parametrize(("password", "words"), [("s3cret", "407"), ("s3cret/#", "%-encoded")])
async def test_a_proxy_at_fault_is_named_but_not_its_password(
    chat, reply, monkeypatch, password, words
):
    proxy, address = await raw(b"HTTP/1.1 407 Who\r\ncontent-length: 0\r\n\r\n")
    monkeypatch.setenv("HTTPS_PROXY", f"http://ada:{password}@{address}")
    message = await reply(chat.model(base_url=chat.server.url.replace("http", "https")))
    proxy.close()
    assert words in message.error_message and "proxy" in message.error_message
    assert "s3cret" not in message.error_message and not is_transient(message)


async def test_a_key_in_the_base_url_is_in_no_error(chat, reply):
    server, address = await raw(b"Not HTTP\r\n\r\n")
    message = await reply(chat.model(base_url=f"http://{address}/v1?key=s3cret", retries=0))
    server.close()
    assert address in message.error_message and "s3cret" not in message.error_message


async def test_a_long_header_is_read(chat, reply):
    chat.server.answer(chat.stream("Hi"), headers={"set-cookie": "x" * 20_000})
    assert (await reply(chat.model())).text == "Hi"


@pytest.mark.filterwarnings("error::ResourceWarning")
async def test_a_large_request_is_sent_whole(chat, reply):
    chat.says("Hi")
    await reply(chat.model(), UserMessage(content="x" * 3_000_000))
    assert len(chat.server.body["messages"][0]["content"]) == 3_000_000


async def test_models_share_a_connection_within_a_loop(api, reply):
    api.says("Hi")
    for _ in range(3):
        await reply(api.model())
    assert len({request.transport for request in api.server.requests}) == 1


PROGRAM = """
import asyncio, gc, sys, psutil
from concurrent.futures import ThreadPoolExecutor
from pillion.messages import UserMessage
from pillion.models import OpenAICompletions, Request

model = OpenAICompletions("m", base_url=sys.argv[1])
request = Request([UserMessage(content="Hi")])

async def ask():
    assert [delta async for delta in model.stream(request)][-1].partial.text == "Hi"

async def abandon():
    await anext(model.stream(request))
"""
NO_SOCKETS = "; gc.collect(); assert not psutil.Process().net_connections()"


async def run(code, url, *options):
    command = [sys.executable, *options, "-c", PROGRAM + code, url]
    done = await asyncio.to_thread(subprocess.run, command, capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")


@pytest.mark.parametrize(
    "code",
    [
        "[asyncio.run(main()) for main in (ask, abandon, ask)]" + NO_SOCKETS,
        "list(ThreadPoolExecutor(4).map(lambda _: asyncio.run(ask()), range(12)))" + NO_SOCKETS,
        "loop = asyncio.new_event_loop(); loop.run_until_complete(ask())",
    ],
    ids=["repeated runs", "threads", "a loop left open"],
)
async def test_there_is_no_client_to_close(chat, code):
    chat.says("Hi")
    await run(code, chat.server.url, "-Walways", "-Wignore:unclosed event loop")


async def test_a_loop_that_is_closed_by_hand_leaves_no_socket_behind(chat):
    chat.says("Hi")
    code = "loop = asyncio.new_event_loop(); loop.run_until_complete(ask()); loop.close()"
    await run(f"{code}; asyncio.run(ask()){NO_SOCKETS}; {code}", chat.server.url)


async def test_requests_do_not_queue_for_a_connection(chat, reply):
    # aiohttp's own limit is 100.
    chat.server.answer(asyncio.Barrier(200).wait, chat.stream("Hi"))
    model = chat.model(retries=0)
    replies = await asyncio.gather(*(reply(model) for _ in range(200)))
    assert {message.text for message in replies} == {"Hi"}


@pytest.mark.parametrize(
    ("text", "kind"),
    [
        ("HTTP 400 from anthropic: prompt is too long: 213462 tokens > 200000 maximum", "overflow"),
        ("400 Your input exceeds the context window of this model", "overflow"),
        ("This model's maximum context length is 4096 tokens. You requested 500", "overflow"),
        ("HTTP 500 from local: the request exceeds the available context size", "overflow"),
        ("The input token count (1196265) exceeds the maximum number of tokens", "overflow"),
        ("prompt token count of 9 exceeds the limit of 8", "overflow"),
        ("Prompt has 9 tokens, but the configured context size is 8 tokens", "overflow"),
        ("The prompt (length 9) is longer than the maximum model length of 8", "overflow"),
        ("HTTP 413 from gateway: a web page", "overflow"),
        ("Throttling error: Too many tokens, please wait", "transient"),
        ("HTTP 429 from groq: Rate limit reached. See https://groq.test/billing", "transient"),
        ("529 Overloaded", "transient"),
        ("The provider reported an error: upstream SSE stream failed", "transient"),
        ("The provider stopped the reply: schema_enforcement_failed", "transient"),
        ("Connection error.", "transient"),
        ("HTTP 429 from openai: check your plan and billing details", "lasting"),
        ("HTTP 400 from openai: max_tokens is 500, which is too low", "lasting"),
        ("HTTP 401 from openai: service unavailable to you", "lasting"),
    ],
)
def test_failures_are_sorted_by_what_may_help(text, kind):
    message = AssistantMessage(stop_reason="error", error_message=text)
    assert (is_overflow(message), is_transient(message)) == (
        kind == "overflow",
        kind == "transient",
    )


def test_a_silent_overflow_shows_in_the_usage():
    message = AssistantMessage(stop_reason="stop", usage=Usage(input=60, cache_read=41, output=1))
    assert [is_overflow(message, window) for window in (100, 101, None)] == [True, False, False]


@pytest.mark.parametrize(
    "body",
    [
        {"error": {"message": "Why"}},
        {"error": "Bad Request", "message": "Why"},
        {"error": {"message": "Provider returned error", "metadata": {"raw": "Why"}}},
        [{"error": {"message": "Why"}}],
        {"detail": [{"msg": "Why"}]},
        "Why",
    ],
)
async def test_the_reason_is_found_in_any_shape_of_error(chat, reply, body):
    chat.server.refuse(400, body)
    assert "Why" in (await reply(chat.model())).error_message
