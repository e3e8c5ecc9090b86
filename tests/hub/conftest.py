import asyncio
import contextlib
import logging
import os
import re
import runpy
import sys
from pathlib import Path
from types import SimpleNamespace

import aiohttp
import pytest
from click.testing import CliRunner

from pillion import UsageError
from pillion.cli import hub as cli
from pillion.hub import Settings, accounts, links, serve, server
from pillion.hub.database import open_store

STRICT = SimpleNamespace(**runpy.run_path(str(Path(__file__).with_name("strict.py"))))


@pytest.fixture
def strict():
    return STRICT


@pytest.fixture(scope="session")
def postgres():
    with runpy.run_path(str(Path(__file__).parents[1] / "postgres.py"))["running"]() as server:
        yield server


@pytest.fixture(params=["sqlite", "postgres"])
def backend(request):
    return request.param


@pytest.fixture
def db(backend, request, tmp_path, closing):
    """What `--db` takes: a new file's path, or an empty database's URL."""
    if backend == "sqlite":
        return tmp_path / "hub.db"
    postgres = request.getfixturevalue("postgres")
    return closing(postgres.database(keep_tables="start" in request.fixturenames))


@pytest.fixture
def additions():
    return True


@pytest.fixture
async def stack(closing):  # so that Hubs stop before their databases go
    async with contextlib.AsyncExitStack() as stack:
        yield stack


@pytest.fixture
async def session(stack):
    return await stack.enter_async_context(aiohttp.ClientSession())


@pytest.fixture
def node(stack, session, db, additions, monkeypatch):
    """`await node(**settings)`: a Hub on the test's database, in this process."""
    monkeypatch.setattr(links, "STATE_SECONDS", 60)  # a busy machine must not look like silence
    monkeypatch.setattr(server, "READY_SECONDS", 60)

    async def node(db=db, **settings):
        hub = await stack.enter_async_context(serve(db, Settings(additions=additions, **settings)))
        stack.push_async_callback(session.close)  # first, so that the Hub waits for no link
        stack.callback(STRICT.OPEN_LINKS.clear)
        return hub

    return node


@pytest.fixture
def start(node, session, caplog):
    """`await start(**settings)`: a Hub, with ada's room holding ada/a, bob/b and cyd/c."""

    async def start(**settings):
        hub = await node(**settings)
        w = SimpleNamespace(hub=hub, nobody=STRICT.Caller(session, hub.url, {}))

        async def account(handle):
            return w.nobody.having(authorization=f"Bearer {await hub.token(handle)}")

        w.account, w.sql = account, lambda *sql: hub.store.write(lambda tx: tx.write(*sql))
        w.ada, w.bob, w.cyd = [await account(handle) for handle in ("ada", "bob", "cyd")]
        w.room = await w.ada.new_room()
        w.a, w.b = await w.ada.join(w.room, "a"), await w.bob.join(w.room, "b")
        w.c = await w.cyd.join(w.room, "c")
        return w

    yield start
    assert [r.message for r in caplog.get_records("call") if r.levelno >= logging.ERROR] == []


@pytest.fixture
async def w(start):
    return await start()


@pytest.fixture
def eventually():
    async def eventually(holds):
        async with asyncio.timeout(30):
            while not await holds():
                await asyncio.sleep(0.01)

    return eventually


@pytest.fixture
async def wait(stack):
    """Stops the loop's clock. `await wait(seconds)` moves it on, and runs the timers then due."""
    loop = asyncio.get_running_loop()
    at = loop.time()

    async def wait(seconds):
        nonlocal at
        due = asyncio.Event()
        loop.call_later(seconds, due.set)
        at += seconds + 0.001
        await due.wait()

    loop.time = lambda: at
    yield wait
    del loop.time


@pytest.fixture
def command(stack, db):
    """`await command(*arguments, **variables)` starts `pillion hub` on the test's database."""

    async def command(*arguments, **variables):
        pipe = asyncio.subprocess.PIPE
        process = await asyncio.create_subprocess_exec(
            *(sys.executable, "-m", "pillion", "hub", "--db", db, *map(str, arguments)),
            env=os.environ | variables,
            stdout=pipe,
            stderr=pipe,
        )

        @stack.push_async_callback
        async def end():
            if process.returncode is None:
                process.kill()
            await process.wait()

        return process

    return command


@pytest.fixture
def served(command):
    """`await served(**variables)`: a Hub in a process of its own, and its URL."""

    async def served(**variables):
        process = await command("--port", 0, PILLION_HUB_SEND_BUCKET_SIZE="1000000", **variables)
        url = (await process.stdout.readline()).decode()
        assert re.fullmatch(r"http://127\.0\.0\.1:\d+\n", url), await process.stderr.read()
        return process, url.strip()

    return served


@pytest.fixture
async def ada(served, db, session, strict):
    """An account on a Hub in a process of its own."""
    async with open_store(db) as store:
        token = await store.write(lambda tx: accounts.token_for(tx, "ada", "Token"))
    process, url = await served()
    account = strict.Caller(session, url, {"Authorization": f"Bearer {token}"})
    account.process = process
    return account


@pytest.fixture
def admin(db):
    """Run a command beside the test's Hubs. Gives its output, or with `ok=False` its error."""

    async def admin(*arguments, ok=True):
        arguments = ["--db", str(db), *map(str, arguments)]
        result = await asyncio.to_thread(CliRunner().invoke, cli.hub, arguments)
        assert isinstance(result.exception, type(None) if ok else UsageError), result.exception
        return result.stdout if ok else str(result.exception)

    return admin
