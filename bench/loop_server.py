"""A Chat Completions server for the loop benchmark. It prints its URL, and ends with its stdin.

The model `turns-N` calls `add` until the transcript holds N - 1 results, then says "done".
"""

import asyncio
import json
import sys

from aiohttp import web
from pydantic_core import from_json

USAGE = {"prompt_tokens": 10, "completion_tokens": 5, "total_tokens": 15}


async def complete(request: web.Request) -> web.Response:
    body = from_json(await request.read())
    results = [message for message in body["messages"] if message["role"] == "tool"]
    message, reason = {"role": "assistant", "content": "done"}, "stop"
    if results and results[-1]["content"] != str(len(results)):
        message["content"] = "The tool gave a wrong result."
    elif len(results) + 1 < int(body["model"].removeprefix("turns-")):
        function = {"name": "add", "arguments": json.dumps({"a": len(results), "b": 1})}
        call = {"index": 0, "id": f"call_{len(results)}", "type": "function", "function": function}
        message, reason = {"role": "assistant", "tool_calls": [call]}, "tool_calls"
    about = {"id": "reply", "created": 1, "model": body["model"]}
    if not body.get("stream"):
        choice = {"index": 0, "message": message, "finish_reason": reason}
        return web.json_response(
            about | {"object": "chat.completion", "choices": [choice], "usage": USAGE}
        )
    about["object"] = "chat.completion.chunk"
    chunks = [
        about | {"choices": [{"index": 0, "delta": message, "finish_reason": None}]},
        about | {"choices": [{"index": 0, "delta": {}, "finish_reason": reason}]},
        about | {"choices": [], "usage": USAGE},
    ]
    text = "".join(f"data: {data}\n\n" for data in [*map(json.dumps, chunks), "[DONE]"])
    return web.Response(text=text, content_type="text/event-stream")


async def serve() -> None:
    app = web.Application()
    app.router.add_post("/v1/chat/completions", complete)
    runner = web.AppRunner(app, access_log=None)
    await runner.setup()
    await web.TCPSite(runner, "127.0.0.1", 0).start()
    print(f"http://127.0.0.1:{runner.addresses[0][1]}/v1", flush=True)
    await asyncio.to_thread(sys.stdin.read)
    await runner.cleanup()


if __name__ == "__main__":
    asyncio.run(serve())
