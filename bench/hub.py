"""The Hub beside a bare prototype: durable sends, the time to a notice, and reads in a long room.

Each server is a process of its own, on loopback. They take turns, and each figure is a median.
"""

import asyncio
import contextlib
import json
import os
import resource
import sqlite3
import subprocess
import sys
import tempfile
import time
from collections.abc import Awaitable, Callable, Iterator
from functools import partial
from pathlib import Path
from statistics import median
from typing import NamedTuple

import psutil
import uvloop

from bench.hub_load import Http, Link, Sender
from pillion.rooms.protocol import new_id

SENDERS = 32
IDLE_LINKS = 10_000
STORED = (1_000, 1_000_000)
ROUNDS = 7
BODY = "The migration passes on staging. Could you check the index on orders before I merge? " * 2


class Server(NamedTuple):
    port: int
    pid: int
    db: Path | str
    token: str


class Member(NamedTuple):
    address: str
    headers: str


@contextlib.contextmanager
def start(db: Path | str, *, bare: bool = False, **settings: str) -> Iterator[Server]:
    env = {k: v for k, v in os.environ.items() if not k.startswith("PILLION_HUB_")}
    env["PILLION_HUB_SEND_BUCKET_SIZE"] = "1000000000"  # still charged and stored on each send
    env |= {f"PILLION_HUB_{name.upper()}": value for name, value in settings.items()}
    hub = [sys.executable, "-m", "pillion", "hub", "--db", db]
    argv = [sys.executable, "-m", "bench.hub_bare", db] if bare else [*hub, "--port", "0"]
    token = "none" if bare else subprocess.check_output([*hub, "token", "ada"], text=True).strip()
    quiet = subprocess.DEVNULL  # a new Hub prints its set-up link. A fault fails the benchmark
    with subprocess.Popen(argv, stdout=subprocess.PIPE, stderr=quiet, env=env) as process:
        try:
            yield Server(int(process.stdout.readline().split(b":")[-1]), process.pid, db, token)
        finally:
            process.kill()


async def fill_room(hub: Server, size: int) -> list[Member]:
    http, account = await Http.open(hub.port), f"Authorization: Bearer {hub.token}\r\n"
    answer = await http.call("new_room", account, id=new_id("r"), name="bench", description="")
    room, members = json.loads(answer)["result"], []
    for number in range(size):
        address = f"ada/m{number}"  # also the conversation's id, by which the prototype routes
        headers = f"{account}Tandry-Room: {room['id']}\r\nTandry-Host: pi\r\n"
        headers += f"Tandry-Conversation: {address}\r\n"
        about = {"name": f"m{number}", "intro": "Hello.", "workspace": {"repo": "", "branch": ""}}
        await http.call("join", headers, code=room["code"], **about)
        members.append(Member(address, headers))
    http.transport.close()
    return members


async def open_link(server: Server, member: Member) -> Link:
    link = await Link.open(server.port)
    await link.upgrade(member.headers)
    return link


def send(http: Http, sender: Member, to: Member) -> Awaitable[bytes]:
    return http.call("send", sender.headers, id=new_id("m"), to=[to.address], body=BODY)


def in_a_ring(members: list[Member]) -> list[list[Member]]:
    return [[members[n], members[n - 1]] for n in range(len(members))]


async def sends_a_second(nodes: list[Server], pairs: list[list[Member]], seconds=0.7) -> float:
    """The first of each pair writes to the second as fast as it is answered. Nodes share them."""
    senders = [await Sender.open(nodes[n % len(nodes)].port) for n in range(len(pairs))]
    began = time.perf_counter()

    async def keep_sending(sender: Sender, pair: list[Member]) -> int:
        with contextlib.closing(sender.transport):
            until, (me, to) = began + seconds, pair
            return await sender.repeat(me.headers, until, to=[to.address], body=BODY)

    counts = await asyncio.gather(*map(keep_sending, senders, pairs))
    return sum(counts) / (time.perf_counter() - began)


async def notice_ms(http: Http, link: Link, sender: Member, receiver: Member, count=150) -> float:
    times = []
    for _ in range(count):
        noticed, began = link.expect(), time.perf_counter()
        await send(http, sender, receiver)
        times.append(await noticed - began)
    return median(times) * 1000


async def read_ms(http: Http, name: str, reader: Member) -> float:
    times = []
    for _ in range(60):
        began = time.perf_counter()
        answer = await http.call(name, reader.headers)
        times.append(time.perf_counter() - began)
    assert len(json.loads(answer)["result"]["messages"]) >= 20
    return median(times) * 1000


async def in_turns(*samplers: Callable[[], Awaitable[float]]) -> list[float]:
    rounds = [[await sample() for sample in samplers] for _ in range(ROUNDS)]
    return [median(column) for column in zip(*rounds, strict=True)]


def report(work: str, figures: str, ratio: float, target: str, met: bool) -> None:
    print(f"{work:38}{figures:44}{ratio:5.2f}x  target {target}{'' if met else '  MISSED'}")


async def compare_sends(hub: Server, bare: Server) -> None:
    pairs = in_a_ring(await fill_room(hub, SENDERS))
    ours, limit = await in_turns(*(partial(sends_a_second, [each], pairs) for each in (hub, bare)))
    figures, ratio = f"{ours:,.0f}/s, bare {limit:,.0f}/s", ours / limit
    report(f"Durable sends, {SENDERS} senders", figures, ratio, "0.5x or more", ratio >= 0.5)


async def compare_notices(hub: Server, bare: Server) -> None:
    sender, receiver = await fill_room(hub, 2)
    samplers = [
        partial(notice_ms, await Http.open(s.port), await open_link(s, receiver), sender, receiver)
        for s in (hub, bare)
    ]

    async def compare(work: str) -> None:
        ours, limit = await in_turns(*samplers)
        figures = f"{ours:.2f} ms, bare with one link {limit:.2f} ms"
        report(work, figures, ours / limit, "3x or less", ours <= 3 * limit)

    await compare("Send to notify")
    idle: list[Link] = []

    async def link_rooms() -> None:
        for _ in range(IDLE_LINKS // 5 // 50):
            idle.extend([await open_link(hub, member) for member in await fill_room(hub, 5)])

    await asyncio.gather(*(link_rooms() for _ in range(50)))
    await compare(f"Send to notify, {len(idle):,} idle links")
    assert not any(link.transport.is_closing() for link in idle)
    memory = psutil.Process(hub.pid).memory_info().rss / 1e6
    report(
        "Memory with those links", f"{memory:.0f} MB", memory / 400, "under 400 MB", memory < 400
    )
    for link in idle:
        link.transport.close()


async def compare_rooms(near: Server, far: Server) -> None:
    """From a send to everyone until the last is notified, which may grow as the room does."""

    async def last_notice_ms(http: Http, sender: Member, links: list[Link]) -> float:
        times = []
        for _ in range(10):
            noticed, began = [link.expect() for link in links], time.perf_counter()
            await http.call("send", sender.headers, id=new_id("m"), to="@room", body=BODY)
            times.append(max(await asyncio.gather(*noticed)) - began)
        return median(times) * 1000

    samplers = []
    for size in (5, 50):
        sender, *others = await fill_room(near, size)
        links = [await open_link(far, member) for member in others]
        samplers.append(partial(last_notice_ms, await Http.open(near.port), sender, links))
    few, many = await in_turns(*samplers)
    figures = f"{many:.2f} ms, in a room of 5 {few:.2f} ms"
    report("Send to notify a room of 50", figures, many / few, "10x or less", many <= 10 * few)


async def show_ping_cost(hub: Server) -> None:
    """This Hub pings each link once a second."""
    links = []
    for _ in range(100):
        links += [await open_link(hub, member) for member in await fill_room(hub, 5)]
    await asyncio.sleep(1)
    before = cpu_seconds(hub.pid), sum(link.pings for link in links)
    await asyncio.sleep(4)
    cost = (cpu_seconds(hub.pid) - before[0]) / (sum(link.pings for link in links) - before[1])
    print(f"{'A ping and its answer':38}CPU: {cost * 1e3:.3f} ms")


def cpu_seconds(pid: int) -> float:
    """Of a process and its children, also those that have ended."""
    seconds = 0.0
    for process in (parent := psutil.Process(pid), *parent.children()):
        with contextlib.suppress(psutil.NoSuchProcess):
            seconds += sum(process.cpu_times()[:4])
    return seconds


def store_mail(hub: Server, count: int) -> None:
    """The worst case for a reader: all of it unread, from two senders, and half of it private."""
    with contextlib.closing(sqlite3.connect(hub.db)) as db:
        reader, one, other = (
            row[0] for row in db.execute("SELECT id FROM members ORDER BY address")
        )
        db.executescript(f"""
            PRAGMA synchronous = OFF; PRAGMA cache_size = -200000;
            WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < {count})
            INSERT INTO messages SELECT id, seq + i, printf('m_%010d', i),
                iif(i % 2, '{one}', '{other}'), '{reader}', i % 2, 0, NULL, 'text',
                {time.time() * 1000:.0f}, NULL, NULL, CAST('Please review.' AS BLOB) FROM n, rooms;
            UPDATE rooms SET seq = seq + {count};
            INSERT INTO deliveries SELECT recipients, seq, sender, 1, 0 FROM messages
                WHERE kind = 'text';
            INSERT INTO backlog SELECT member, sender, count(*), min(seq), max(seq), max(seq)
                FROM deliveries GROUP BY sender;
            PRAGMA wal_checkpoint(TRUNCATE);
        """)


async def compare_reads(hubs: list[Server]) -> None:
    readers = []
    for hub, count in zip(hubs, STORED, strict=True):
        reader, *_ = await fill_room(hub, 3)
        await asyncio.to_thread(store_mail, hub, count)
        http = await Http.open(hub.port)
        inbox = json.loads(await http.call("inbox", reader.headers))["result"]
        assert inbox["remaining"]["unread"] == count - 20
        readers.append((http, reader))
    for name in ("inbox", "history"):
        few, many = await in_turns(*(partial(read_ms, http, name, who) for http, who in readers))
        figures = f"{many:.2f} ms, with {STORED[0]:,} {few:.2f} ms"
        report(
            f"{name}, {STORED[1]:,} messages", figures, many / few, "2x or less", many <= 2 * few
        )


def main() -> None:
    _, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (min(hard, IDLE_LINKS + 1000), hard))
    # In the project, since /tmp is often in memory, where a sync costs nothing.
    (tools := Path(__file__).parents[1] / ".tools").mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory(prefix="bench-", dir=tools) as directory:
        scratch = Path(directory)
        with start(scratch / "hub.db") as hub, start(scratch / "bare.db", bare=True) as bare:
            uvloop.run(compare_sends(hub, bare))
            uvloop.run(compare_rooms(hub, hub))
            uvloop.run(compare_notices(hub, bare))
        with start(scratch / "pings.db", link_ping_seconds="1") as hub:
            uvloop.run(show_ping_cost(hub))
        with start(scratch / "few.db") as few, start(scratch / "many.db") as many:
            uvloop.run(compare_reads([few, many]))


if __name__ == "__main__":
    main()
