"""A daemon that sends itself SIGKILL at the point named in the file `kill`, and starts again.

Each life is a fork of this process, so a restart does not pay for imports. It ends with its stdin.
"""

import asyncio
import contextlib
import functools
import os
import signal
import sqlite3
import sys
import threading
from pathlib import Path

from pillion import Context, Extension
from pillion.hosts.daemon.receipts import SQLiteReceipts
from pillion.hosts.daemon.serving import Settings, serve
from pillion.operations.database import Database

HERE = Path(sys.argv[1])
ext = Extension("crashing")
writing = []


def reach(point):
    with contextlib.suppress(FileNotFoundError):
        wanted, _, delay = (HERE / "kill").read_text().partition(":")
        if wanted == point:
            (HERE / "kill").unlink()
            if point == "timer":
                threading.Timer(float(delay), die).start()
            else:
                die()


def die():
    os.kill(os.getpid(), signal.SIGKILL)


async def write(order: str, ctx: Context) -> str:
    reach("timer")
    await ctx.progress(1, 2)
    reach("before effect")
    with (HERE / "ledger").open("a") as ledger:
        ledger.write(f"{order}\n")
    reach("after effect")
    await asyncio.sleep(0.001)
    return os.urandom(8).hex()


def watched(method):
    @functools.wraps(method)
    async def wrapper(self, receipt):
        reach(f"before {method.__name__}")
        writing.append(method.__name__)
        result = await method(self, receipt)
        reach(f"{method.__name__} committed")
        return result

    return wrapper


async def off_loop(self, work, original=Database._off_loop):
    while work is sqlite3.Connection.commit and writing:
        reach(f"{writing.pop()} uncommitted")
    return await original(self, work)


ext.tool(write, name="keyed", idempotency="keyed")
ext.tool(write, name="unkeyed")
SQLiteReceipts.claim = watched(SQLiteReceipts.claim)
SQLiteReceipts.settle = watched(SQLiteReceipts.settle)
Database._off_loop = off_loop
os.fsync = lambda descriptor: None  # for handles and tokens, which only a power cut could lose

if __name__ == "__main__":
    for tool in ext.tools.values():
        tool.check()
    ext.operations.manifest()
    import uvloop  # noqa: F401

    while True:
        if not (child := os.fork()):
            threading.Thread(target=lambda: (os.read(0, 1), os._exit(0)), daemon=True).start()
            serve([ext], __file__, Settings(token="token"), functools.partial(print, flush=True))
        if os.waitpid(child, 0)[1] != signal.SIGKILL:
            break
        with (HERE / "kills").open("a") as kills:
            kills.write("x")
