"""The agent at large sizes. Each row is run at a tenth of its size too, to show how it grows."""

import asyncio
import gc
import json
import sys
import time

from aiohttp import web

from bench import loop_agents
from pillion import Agent, Context
from pillion.models import AnthropicMessages, OpenAICompletions, OpenAIResponses
from pillion.presentation.drawing import Canvas
from pillion.presentation.rows import result_row
from pillion.testing import call, scripted
from tests.models.conftest import anthropic, completions, responses

ADAPTERS = {
    OpenAICompletions: completions,
    OpenAIResponses: responses,
    AnthropicMessages: anthropic,
}


def calling(*tools):
    """A run that calls the last tool with a listener on, and draws the result."""

    async def run():
        agent = Agent(scripted(call(tools[-1].__name__), "done"), tools=tools)
        agent.subscribe(lambda event: None)
        await agent.run("Go.")
        result = agent.messages[-2]
        if result.is_error:
            raise RuntimeError(result.text)
        Canvas().lines(result_row(result.text, result.details, expanded=True), 100)

    return run


def returning(value):
    def fetch():
        return value

    return calling(fetch)


def many_tools(count):
    def make(number):
        def tool(query: str = "", limit: int = 20) -> int:
            return number

        tool.__name__ = f"tool_{number}"
        return tool

    return calling(*map(make, range(count)))


def progress(count):
    def work(ctx: Context) -> None:
        for done in range(count):
            ctx.progress(done, count, "working")

    return calling(work)


def streams(url, bodies):
    def make(count):
        text = "word " * (count // 2)
        for adapter, stream in ADAPTERS.items():
            body = stream(text, calls=[("call", "write", json.dumps({"text": text}))])
            bodies[adapter.api] = body

        async def run():
            for adapter in ADAPTERS:
                model = adapter("m", base_url=f"{url}/{adapter.api}", api_key="none")
                reply = await Agent(model, finish_turn=lambda turn: "end").run("Go.")
                if not reply.text == reply.tool_calls[0].arguments["text"] == text:
                    raise RuntimeError(reply.error_message)

        return run

    return make


def table(size):
    return [{"id": n, "name": f"user {n}", "tags": ["a", "b"]} for n in range(size // 50)]


async def measure(model_server: str) -> None:
    bodies = {}

    async def replay(request):
        body = bodies[request.path.split("/")[1]]
        return web.Response(body=body, content_type="text/event-stream")

    runner = web.ServerRunner(web.Server(replay))
    await runner.setup()
    await web.TCPSite(runner, "127.0.0.1", 0).start()
    url, add = f"http://127.0.0.1:{runner.addresses[0][1]}", loop_agents.plain_add()
    rows = [
        ("tools, first use", 500, many_tools),
        ("bytes of text", 10**7, lambda size: returning("a line of a log\n" * (size // 16))),
        ("bytes of rows", 10**7, lambda size: returning(table(size))),
        ("progress updates", 100_000, progress),
        ("deltas through each of three adapters", 50_000, streams(url, bodies)),
        ("turns in process", 2000, lambda turns: loop_agents.pillion(turns, add, None)),
        # Each request holds the whole transcript, so the bytes sent grow a hundredfold.
        ("turns over HTTP", 2000, lambda turns: loop_agents.pillion(turns, add, model_server)),
    ]
    for label, size, make in rows:
        seconds = []
        for each in (size // 100, size // 10, size):  # the first warms up
            run = make(each)
            gc.collect()
            start = time.process_time()
            await run()
            seconds.append(time.process_time() - start)
        growth = f"{seconds[2] / seconds[1]:.0f}x that of a tenth"
        print(f"{f'{size:,} {label}':48}{seconds[2] * 1000:8.0f} ms of CPU, {growth}", flush=True)
    await runner.cleanup()


if __name__ == "__main__":
    asyncio.run(measure(sys.argv[1]))
