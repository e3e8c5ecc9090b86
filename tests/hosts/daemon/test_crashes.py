"""SIGKILL and cut connections at seeded points of keyed and unkeyed writes."""

import asyncio
import collections
import contextlib
import random
import sys
from pathlib import Path

import pytest

from pillion import Failure
from pillion.operations.remote import connect

POINTS = 200
KILLS = [
    "before claim",
    "claim uncommitted",
    "claim committed",
    "before effect",
    "after effect",
    "before settle",
    "settle uncommitted",
    "settle committed",
    "timer",
]


class Proxy:
    """Stands at one URL while daemons come and go, and cuts a call after so many bytes."""

    def __init__(self, process):
        self.process, self.cut, self.cuts = process, None, 0
        self._port, self._asking, self._relays = None, asyncio.Lock(), set()

    async def upstream(self):
        async with self._asking:
            while True:
                with contextlib.suppress(OSError):
                    if self._port:
                        return await asyncio.open_connection("127.0.0.1", self._port)
                self._port = int((await self.process.stdout.readline()).rpartition(b":")[2])

    async def relay(self, reader, writer):
        self._relays.add(asyncio.current_task())
        far_reader, far_writer = await self.upstream()
        calling = False

        async def pump(source, sink, direction):
            nonlocal calling
            with contextlib.suppress(OSError):
                while data := await source.read(65536):
                    calling = data.startswith(b"POST") or (calling and data[:3] != b"GET")
                    if calling and self.cut and self.cut[0] == direction:
                        sink.write(data[: int(len(data) * self.cut[1])])
                        self.cut, self.cuts = None, self.cuts + 1
                        break
                    sink.write(data)
            writer.close()
            far_writer.close()

        await asyncio.gather(pump(reader, far_writer, "up"), pump(far_reader, writer, "down"))


@pytest.mark.skipif(sys.platform == "win32", reason="It forks, to restart quickly.")
async def test_no_write_runs_twice_and_no_unknown_outcome_is_retryable(tmp_path, exits):
    program = Path(__file__).with_name("crashing.py")
    pipes = {"stdin": asyncio.subprocess.PIPE, "stdout": asyncio.subprocess.PIPE}
    process = await asyncio.create_subprocess_exec(sys.executable, program, tmp_path, **pipes)
    exits.push_async_callback(process.communicate, b"")
    exits.callback(process.stdin.close)
    proxy = Proxy(process)
    server = await exits.enter_async_context(await asyncio.start_server(proxy.relay, "127.0.0.1"))
    url = f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}"
    client = await exits.enter_async_context(connect(url, token="token"))
    chance, seen = random.Random(5), collections.Counter()

    def runs():
        return collections.Counter((tmp_path / "ledger").read_text().split())

    async def call(name, order, ran_before=0, **options):
        """How it ended, going on for as long as it is told that a retry is safe."""
        while True:
            try:
                return await client.invoke(name, {"order": order}, idempotency_key=order, **options)
            except Failure as failure:
                if failure.details.get("outcome") == "unknown":
                    assert not failure.retryable
                    return "unknown"
                assert failure.retryable, failure
                assert runs()[order] == ran_before
                await asyncio.sleep(0.01)

    (tmp_path / "ledger").touch()
    (tmp_path / "kills").touch()
    for point in range(POINTS):
        await client.manifest()
        if point % 2:
            proxy.cut = (chance.choice(["up", "down"]), chance.choice([0, 1, chance.random()]))
            names = [chance.choice(["keyed", "keyed", "unkeyed"])]
        else:
            (tmp_path / "kill").write_text(f"{chance.choice(KILLS)}:{chance.random() / 200}")
            names = ["keyed", *chance.choices(["keyed", "unkeyed"], k=3)]
        streaming = {"on_progress": chance.choice([None, lambda _: None])}
        calls = [(name, f"{point}-{number}") for number, name in enumerate(names)]
        firsts = await asyncio.gather(*(call(*each, **streaming) for each in calls))
        if not point % 2:
            while (tmp_path / "kills").stat().st_size <= point // 2:
                await asyncio.sleep(0.002)
        for (name, order), first in zip(calls, firsts, strict=True):
            again = await call(name, order, runs()[order]) if name == "keyed" else first
            if first != "unknown":
                assert first == again
            assert runs()[order] in ((0, 1) if again == "unknown" else (1,))
            seen[name, again == "unknown", runs()[order]] += 1
    assert max(runs().values()) == 1
    assert (proxy.cuts, (tmp_path / "kills").stat().st_size) == (POINTS // 2, POINTS // 2)
    # Each way of ending was met: done, and unknown both with and without the effect.
    assert len(seen) == 6, seen
