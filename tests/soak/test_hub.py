"""A Hub under mail, cut links, bad requests and rooms that come and go."""

import asyncio
import contextlib
import os
import runpy
import subprocess
import sys
from pathlib import Path

import aiohttp
import pytest

TESTS = Path(__file__).parents[1]
STRICT = runpy.run_path(str(TESTS / "hub" / "strict.py"))
BAD_REQUESTS = [
    b"",
    b"\x16\x03\x01 not HTTP\r\n\r\n",
    b"POST /v1/send HTTP/1.1\r\nHost: hub\r\nContent-Le",
    b"POST /v1/send HTTP/1.1\r\nHost: hub\r\nContent-Length: 200000\r\n\r\n" + b"x" * 100_000,
    b"POST /v1/send HTTP/1.1\r\nHost: hub\r\nContent-Length: 900000\r\n\r\n" + b"x" * 300_000,
    b"POST /v1/status HTTP/1.1\r\nHost: hub\r\nContent-Length: 0\r\n\r\n" * 20,
    b"GET /absent HTTP/1.1\r\nHost: hub\r\n\r\n",
]


@pytest.fixture(params=["sqlite", "postgres"])
def postgres(request, closing):
    running = runpy.run_path(str(TESTS / "postgres.py"))["running"]
    return closing(running()) if request.param == "postgres" else None


async def test_the_hub_stays_flat(postgres, soak, tmp_path, closing):
    hub = [sys.executable, "-m", "pillion", "hub"]
    hub += ["--db", postgres.url() if postgres else tmp_path / "hub.db"]
    token = subprocess.check_output([*hub, "token", "ada"], text=True).strip()
    settings = {"PILLION_HUB_SEND_BUCKET_SIZE": "1000000", "PILLION_HUB_RETENTION_DAYS": "0.001"}
    log = closing((tmp_path / "log").open("w+"))
    process = closing(
        subprocess.Popen(
            [*hub, "--port", "0"], stdout=subprocess.PIPE, stderr=log, env=os.environ | settings
        )
    )
    try:
        url = process.stdout.readline().decode().strip()
        async with aiohttp.ClientSession() as session:
            ada = STRICT["Caller"](session, url, {"Authorization": f"Bearer {token}"})
            room = await ada.new_room()
            regulars = [await ada.join(room) for _ in range(4)]
            for round in soak(process.pid, pace=0):
                await talk(*regulars)
                await come_and_go(ada, room)
                await misbehave(regulars[0], BAD_REQUESTS[round % len(BAD_REQUESTS)])
                if postgres and round % 50 == 25:
                    await cut_off(postgres, ada)
                await asyncio.sleep(0.7)
    finally:
        process.terminate()
    assert process.wait() == 0
    assert "Traceback" not in (tmp_path / "log").read_text()


async def talk(sender, other, reader, absent):
    """The last never reads, so its mail expires."""
    link = await reader.link(wakeable=True)
    sends = [each.send([reader, absent], "x" * 500) for each in (sender, other) * 2]
    ids = {each["id"] for each in await asyncio.gather(*sends)}
    await link.next()
    inbox = await reader("inbox")
    assert {each["id"] for each in inbox["messages"]} == ids
    await reader("read", upTo=inbox["upTo"])
    await sender("inbox")
    await cut(link)


async def come_and_go(account, room):
    guest = await account.join(room, maxBytes=0)
    replaced, kept = await guest.link(wakeable=True), await guest.link(wakeable=True)
    await guest("leave")
    passing = await account.new_room()
    watcher = await (await account.join(passing)).link("watch")
    await account("delete_room", room=passing["id"])
    for link in (replaced, kept, watcher):
        await cut(link)


async def cut(link):
    """With no closing frame."""
    STRICT["OPEN_LINKS"].remove(link)
    if connection := link.ws._response.connection:
        connection.close()


async def misbehave(member, request):
    assert await member.cannot_send(["ada/nobody"]) == "no_such_member"
    assert await member.having(authorization="Bearer wrong").cannot_link() == "not_logged_in"
    _, writer = await asyncio.open_connection("127.0.0.1", member.url.rpartition(":")[2])
    with contextlib.closing(writer), contextlib.suppress(ConnectionError):
        writer.write(request)
        await writer.drain()


async def cut_off(postgres, account):
    ours = "FROM pg_stat_activity WHERE application_name LIKE 'pillion%'"
    postgres.sql(f"SELECT pg_terminate_backend(pid, 10000) {ours}")
    while (await account.session.get(f"{account.url}/ready")).status != 200:
        await asyncio.sleep(0.1)
