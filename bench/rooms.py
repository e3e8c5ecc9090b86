"""Rooms when they are large: a deep inbox, and the website of a long, a full and a watched room.

The Hub is a process of its own. A page's figure is the Hub's CPU time, so that it can be added up.
"""

import asyncio
import contextlib
import re
import subprocess
import sys
import tempfile
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from pathlib import Path
from statistics import median

import aiohttp
import psutil

from bench.hub import BODY, Server, start, store_mail
from pillion import Agent
from pillion.bundled.rooms import Rooms
from pillion.rooms import Client, Conversation
from pillion.testing import call, scripted

MEMBERS = VIEWERS = 50
# The units that cost the parser most for their size.
DENSE = ["[", "*[", "[[]", "- a\n", "a\n\n", "- " * 9 + "a\n"]


class Site:
    """One room, with its members and its owner's browser."""

    def __init__(self, hub: Server, client: Client, browser: aiohttp.ClientSession) -> None:
        self.hub, self.client, self.browser = hub, client, browser
        self.members: list[Conversation] = []
        self.code = self.path = ""

    async def page(self, **query: str | int) -> str:
        async with self.browser.get(self.path, params=query, raise_for_status=True) as answer:
            return await answer.text()

    async def cpu_ms(self, work: Callable[[], Awaitable[object]], times: int = 1) -> float:
        process = psutil.Process(self.hub.pid)
        before = sum(process.cpu_times()[:2])
        for _ in range(times):
            await work()
        return (sum(process.cpu_times()[:2]) - before) * 1000 / times


@contextlib.asynccontextmanager
async def site(members: int, stored: int = 0) -> AsyncIterator[Site]:
    with tempfile.TemporaryDirectory() as scratch, start(Path(scratch, "hub.db")) as hub:
        url = f"http://127.0.0.1:{hub.port}"
        link = [sys.executable, "-m", "pillion", "hub", "--db", hub.db, "link", "ada"]
        form = {"link": subprocess.check_output(link, text=True).strip(), "password": "x" * 12}
        jar = aiohttp.CookieJar(unsafe=True)
        async with (
            Client(url, token=hub.token, home=Path(scratch)) as client,
            aiohttp.ClientSession(url, cookie_jar=jar, headers={"Origin": url}) as browser,
        ):
            await browser.post("/welcome/accept", data=form, raise_for_status=True)
            here, room = Site(hub, client, browser), await client.new_room("Bench")
            here.code, here.path = str(room.code), f"/rooms/{room.id}"
            for number in range(members):
                here.members.append(client.conversation(f"m{number}"))
                await here.members[-1].join(here.code, name=f"m{number}", intro="Hello.")
            if stored:
                store_mail(hub, stored)
            await here.page()
            yield here


def report(work: str, figures: str) -> None:
    print(f"{work:46}{figures}", flush=True)


async def deep_inbox(count: int) -> None:
    async with site(3, count) as here:
        rooms = Rooms(here.client, conversation="m0", wakes=0)
        agent = Agent(scripted(*[call("tandry_inbox")] * (count // 20), "Read."), rooms)
        async with rooms.joined(agent, here.code, intro="Reads."):
            began = time.process_time()
            await agent.run("Read it all.")
            spent = time.process_time() - began
        assert not (await here.members[0].inbox()).messages
        report(f"An agent reads {count:,} unread", f"{spent / count * 1e6:.0f} µs of CPU for each")


async def long_room(count: int) -> None:
    async with site(3, count) as here:
        report(f"A page, {count:,} messages", f"{await here.cpu_ms(here.page, 50):.1f} ms")
        spent = await here.cpu_ms(lambda: here.page(q="absent"), 3)
        report(f"A search that finds nothing in {count:,}", f"{spent:.0f} ms")


async def dense_markdown() -> None:
    async with site(1) as here:
        for number in range(30):
            unit = DENSE[number % len(DENSE)]
            await here.members[0].send([], f"{number}\n\n{unit * 65536}"[:65536])
        first, again = await here.cpu_ms(here.page), await here.cpu_ms(here.page, 5)
        report("A page of 30 of the worst 64 KiB bodies", f"{first:,.0f} ms, then {again:.0f} ms")


async def watch(here: Site, seen: dict[int, float]) -> None:
    """What live.js does on the newest page."""
    async with here.browser.ws_connect(f"{here.path}/live?follow=1", max_msg_size=0) as socket:
        async for frame in socket:
            html = await here.page() if frame.data == "changed" else frame.data
            for seq in re.findall(r'data-seq="(\d+)"', html):
                seen.setdefault(int(seq), time.perf_counter())


async def full_room() -> None:
    async with site(MEMBERS) as here:
        for number in range(300):
            await here.members[number % MEMBERS].send("@room", f"{number}. {BODY}")
        report(f"A page, each message to {MEMBERS}", f"{await here.cpu_ms(here.page, 30):.1f} ms")
        spent = await here.cpu_ms(lambda: here.page(oldest=1), 5)
        report("The same, grown to 300 messages", f"{spent:.0f} ms")
        for viewers in (0, VIEWERS):
            await busy_room(here, viewers)
        await busy_room(here, VIEWERS, readers=5)


async def busy_room(here: Site, viewers: int, readers: int = 0) -> None:
    async def read(seq: int) -> None:
        await asyncio.gather(*(each.acknowledge(seq) for each in here.members[:readers]))

    await read(2**40)
    sights = [dict[int, float]() for _ in range(viewers)]
    watching = [asyncio.create_task(watch(here, seen)) for seen in sights]
    sent, waits = dict[int, float](), list[float]()

    async def talk() -> None:
        for number in range(40):
            began = time.perf_counter()
            sent[(await here.members[number].send("@room", BODY)).seq] = began
            waits.append(time.perf_counter() - began)
            await read(max(sent))
            await asyncio.sleep(began + 0.1 - time.perf_counter())

    while not all(sights):
        await asyncio.sleep(0.1)
    began = time.perf_counter()
    share = await here.cpu_ms(talk) / 1000 / (time.perf_counter() - began)
    while not all(max(sent) in seen for seen in sights):
        await asyncio.sleep(0.1)
    figures = f"a send {median(waits) * 1000:.1f} ms, {share:.0%} of a core"
    if viewers:
        lag = median(seen[seq] - at for seen in sights for seq, at in sent.items())
        figures += f", on the pages in {lag:.2f} s"
    work = f"Ten sends a second to {MEMBERS}, {viewers} viewers"
    report(f"The same, each read by {readers}" if readers else work, figures)
    for task in watching:
        task.cancel()
    await asyncio.gather(*watching, return_exceptions=True)


async def main() -> None:
    for count in (500, 5_000):
        await deep_inbox(count)
    for count in (1_000, 100_000):
        await long_room(count)
    await dense_markdown()
    await full_room()


if __name__ == "__main__":
    asyncio.run(main())
