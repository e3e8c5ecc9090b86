"""The limit for a Hub on aiohttp and SQLite: one insert a send, group commit, and no checks."""

import asyncio
import json
import socket
import sqlite3
import sys
from concurrent.futures import ThreadPoolExecutor

import uvloop
from aiohttp import web


async def main(path: str) -> None:
    db = sqlite3.connect(path, check_same_thread=False)
    db.executescript(
        "PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; PRAGMA fullfsync = ON;"
        "CREATE TABLE messages (seq INTEGER PRIMARY KEY, id TEXT UNIQUE, recipient TEXT, body TEXT)"
    )
    loop, disk = asyncio.get_running_loop(), ThreadPoolExecutor(1)
    queue: asyncio.Queue = asyncio.Queue()
    links: dict[str, web.WebSocketResponse] = {}

    async def send(request: web.Request) -> web.Response:
        message, stored = json.loads(await request.read()), loop.create_future()
        queue.put_nowait((message, stored))
        seq = await stored
        if (link := links.get(message["to"][0])) is not None:
            await link.send_json({"t": "notify", "upTo": seq})
        return web.json_response({"ok": True, "result": {"id": message["id"], "seq": seq}})

    async def link(request: web.Request) -> web.WebSocketResponse:
        ws = links[request.headers["Tandry-Conversation"]] = web.WebSocketResponse()
        await ws.prepare(request)
        async for _ in ws:
            pass
        return ws

    app = web.Application()
    app.add_routes([web.post("/v1/send", send), web.get("/v1/link", link)])
    runner = web.AppRunner(app, access_log=None)
    await runner.setup()
    listener = socket.create_server(("127.0.0.1", 0))
    await web.SockSite(runner, listener).start()
    print(f"http://127.0.0.1:{listener.getsockname()[1]}", flush=True)

    insert = "INSERT INTO messages (id, recipient, body) VALUES (?, ?, ?)"
    while True:
        batch = [await queue.get()]
        while not queue.empty():
            batch.append(queue.get_nowait())
        seqs = [db.execute(insert, (m["id"], m["to"][0], m["body"])).lastrowid for m, _ in batch]
        await loop.run_in_executor(disk, db.commit)
        for (_, stored), seq in zip(batch, seqs, strict=True):
            stored.set_result(seq)


if __name__ == "__main__":
    uvloop.run(main(sys.argv[1]))
