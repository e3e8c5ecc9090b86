"""The frames that Pi's worker reads and writes. Each line is one, and a real worker serves them."""

import asyncio
import io
import json
import logging
from collections import Counter

from pillion import Block, Extension
from pillion.hosts.pi.channel import Channel
from pillion.hosts.pi.pipes import Pipes
from pillion.hosts.pi.worker import Worker

logging.disable()
loop = asyncio.new_event_loop()
ext = Extension("fuzz")


@ext.tool(prepare=dict)
async def echo(text: str = "", data: dict | list | None = None):
    return data or text


@ext.guard
async def judge(call):
    return Block() if call.input.get("text") == "no" else None


@ext.command
async def ask(args, ctx):
    await ctx.set_session_name(args)


async def hear(event): ...


ext.on("message_update", hear)
ext.on("input", hear)

CALL = {"toolName": "echo", "toolCallId": "c", "input": {"text": "a\u2028\ud83d"}, "turn": "t"}
STEP = {"type": "text_delta", "contentIndex": 0, "delta": "b"}
REPLY = {"role": "assistant", "content": [{"type": "text", "text": "a"}]}
UPDATE = {"type": "message_update", "assistantMessageEvent": STEP}


def lines(*frames):
    return b"".join(json.dumps(frame, separators=(",", ":")).encode() + b"\n" for frame in frames)


def request(id, method, params):
    return {"id": id, "method": method, "params": params}


SEEDS = [
    lines(request(1, "tool", CALL | {"ticket": 1}), {"method": "cancel", "params": [1]}),
    lines(request(1, "guard", CALL | {"final": False}), request(2, "prepare", CALL)),
    lines(request(1, "explain", CALL), request(2, "redact", [{"name": "echo", "error": "e"}])),
    lines(request(1, "command", {"name": "ask", "args": "a"}), {"id": 1, "result": None}),
    lines(request(1, "command", {"name": "ask", "args": "a"}), {"id": 1, "error": "No."}),
    lines(request(1, "event", {"type": "input", "text": "é"}), request(2, "ping", None)),
    lines(
        request(1, "updates", [UPDATE | {"assistantMessageEvent": STEP | {"partial": REPLY}}]),
        request(2, "updates", [UPDATE | {"grown": "b"}]),
    ),
    b'{"id":1,"method":"ping","params":' + b"[" * 2000 + b"]" * 2000 + b"}\n",
]


def written(output):
    """Strict UTF-8 and strict JSON, as the shim needs."""
    text = output.getvalue().decode()
    return [json.loads(line, parse_constant=int) for line in text.split("\n") if line]


async def serve(data):
    faults = []
    loop.set_exception_handler(lambda _, context: faults.append(context))
    last = request(10**15, "ping", None)
    output = io.BytesIO()
    pipes = Pipes((io.BytesIO(data + b"\n" + lines(last)), output))
    channel = Channel(pipes)
    Worker(channel, None).runtime.add([ext])
    for method in ("load", "start"):  # they import a file and change the directory
        del channel.methods[method]
    asked, frame = Counter(), None
    while (read := pipes.read()) is not None:
        frame = read
        if frame.get("method") not in (None, "cancel"):
            asked[frame["id"]] += 1
        channel.receive(frame)
        await asyncio.sleep(0)
    assert frame == last, "a bad line ended the reading"
    async with asyncio.timeout(5):
        while tasks := asyncio.all_tasks() - {asyncio.current_task()}:
            for sent in written(output):
                if "method" in sent and "id" in sent:
                    channel.receive({"id": sent["id"]})
            await asyncio.wait(tasks, timeout=0.001)
    answered = Counter(
        sent["id"]
        for sent in written(output)
        if "method" not in sent and not sent.get("error", "").startswith("The message is ")
    )
    assert answered == asked, "each request gets one answer"
    assert not faults, faults


def check(data: bytes) -> None:
    loop.run_until_complete(serve(data))
    text = data.decode("utf-16", "replace") + data.decode("latin-1")
    Pipes((io.BytesIO(), output := io.BytesIO())).write({"id": 1, "result": text})
    back = Pipes((io.BytesIO(output.getvalue()), io.BytesIO())).read()
    assert back == {"id": 1, "result": text}, "any text arrives unchanged"
