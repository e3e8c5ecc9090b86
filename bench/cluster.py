"""Hub nodes on PostgreSQL beside pgbench, which does one insert in each transaction.

The database, the nodes and the load share this machine's cores. Each figure is a median.
"""

import asyncio
import json
import re
import runpy
import subprocess
import time
from functools import partial
from pathlib import Path

import uvloop

from bench.hub import (
    BODY,
    SENDERS,
    Server,
    compare_rooms,
    cpu_seconds,
    fill_room,
    in_a_ring,
    in_turns,
    notice_ms,
    open_link,
    report,
    send,
    sends_a_second,
    start,
)
from bench.hub_load import Http

SECONDS = 1
TURNS = 60
TABLE = "CREATE TABLE bare (seq BIGSERIAL PRIMARY KEY, recipient TEXT, body TEXT)"
INSERT = f"INSERT INTO bare (recipient, body) VALUES ('ada/m1', '{BODY}')"


async def inserts_a_second(postgres, clients=SENDERS) -> float:
    argv = [postgres.bin / "pgbench", "-n", "-f-", "-Mprepared", f"-c{clients}", "-j2"]
    argv += [f"-T{SECONDS}", postgres.url()]
    done = await asyncio.to_thread(
        subprocess.run, argv, input=INSERT, text=True, capture_output=True, check=True
    )
    return float(re.search(r"tps = ([\d.]+) \(without initial", done.stdout)[1])


async def compare_sends(postgres, nodes: list[Server]) -> None:
    one = in_a_ring(await fill_room(nodes[0], SENDERS))
    many = [await fill_room(nodes[0], 2) for _ in range(2 * SENDERS)]
    postgres.sql("ANALYZE")  # as autovacuum does within a minute
    cases = {
        "One node, 32 senders, one room": (nodes[:1], one),
        "One node, 32 senders, 32 rooms": (nodes[:1], many[:SENDERS]),
        "Two nodes, 16 each, one room": (nodes, one),
        "Two nodes, 16 each, 32 rooms": (nodes, many[:SENDERS]),
        "Two nodes, 32 each, one room": (nodes, one + one[::-1]),
        "Two nodes, 32 each, 64 rooms": (nodes, many),
    }
    few, more, *rates = await in_turns(
        *(partial(inserts_a_second, postgres, clients) for clients in (SENDERS, 2 * SENDERS)),
        *(partial(sends_a_second, *case, SECONDS) for case in cases.values()),
    )
    for (work, (these, pairs)), rate in zip(cases.items(), rates, strict=True):
        limit = few if len(pairs) == SENDERS else max(few, more)
        figures, judged = f"{rate:,.0f} sends/s, pgbench {limit:,.0f}/s", len(these) == 2
        target = "0.33x or more" if judged else "none"
        report(work, figures, rate / limit, target, rate >= limit / 3 or not judged)

    def spent() -> list[float]:
        ours = sum(cpu_seconds(node.pid) for node in nodes)
        return [ours, cpu_seconds(postgres.pid), time.process_time()]

    before, sends = spent(), 3 * await sends_a_second(nodes, many[:SENDERS], 3)
    costs = ((b - a) / sends * 1e6 for a, b in zip(before, spent(), strict=True))
    figures = "CPU: nodes {:.0f} us, PostgreSQL {:.0f} us, the load {:.0f} us".format(*costs)
    print(f"{'A send, of 32 senders in 32 rooms':38}{figures}")


async def compare_notices(nodes: list[Server]) -> None:
    samplers = []
    for node in nodes:
        sender, receiver = await fill_room(node, 2)
        http, link = await Http.open(nodes[0].port), await open_link(node, receiver)
        samplers.append(partial(notice_ms, http, link, sender, receiver, 40))
    for where, ms in zip(("one node", "across nodes"), await in_turns(*samplers), strict=True):
        report(f"Send to notify, {where}", f"{ms:.2f} ms", ms / 10, "10 ms or less", ms <= 10)


async def show_costs(postgres, node: Server) -> None:
    """What sizing starts from: a send, its notice, inbox and read, and two changes of state."""
    size = "SELECT sum(pg_total_relation_size(relid)) FROM pg_stat_user_tables"

    def spent() -> list[float]:
        return [cpu_seconds(node.pid), cpu_seconds(postgres.pid), int(postgres.sql(size))]

    async def converse(sender, receiver, http: Http, link) -> None:
        for _ in range(TURNS):
            noticed = link.expect()
            await send(http, sender, receiver)
            await noticed
            link.say(busy=True)
            inbox = json.loads(await http.call("inbox", receiver.headers))["result"]
            await http.call("read", receiver.headers, upTo=inbox["upTo"])
            link.say(busy=False)

    rooms = [await fill_room(node, 2) for _ in range(SENDERS)]
    talks = [(*room, await Http.open(node.port), await open_link(node, room[1])) for room in rooms]
    before = spent()
    await asyncio.gather(*(converse(*talk) for talk in talks))
    ours, theirs, size = ((b - a) / TURNS / SENDERS for a, b in zip(before, spent(), strict=True))
    figures = f"CPU: node {ours * 1e3:.2f} ms, PostgreSQL {theirs * 1e3:.2f} ms"
    print(f"{'One message, from send to read':38}{figures}; {size:.0f} bytes stored")


def main() -> None:
    running = runpy.run_path(str(Path(__file__).parents[1] / "tests/postgres.py"))["running"]
    # /tmp is often in memory, where a sync costs nothing.
    with running(settings=(), parent="/var/tmp") as postgres:
        postgres.sql(TABLE)
        with start(postgres.url()) as first, start(postgres.url()) as second:
            uvloop.run(compare_sends(postgres, [first, second]))
            uvloop.run(compare_notices([first, second]))
            uvloop.run(compare_rooms(first, second))
            uvloop.run(show_costs(postgres, first))


if __name__ == "__main__":
    main()
