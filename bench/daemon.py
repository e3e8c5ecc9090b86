"""Calls a second over HTTP with 32 connections, beside FastAPI on uvloop and httptools.

Each server is one process, and wrk is the client. The daemon is `pillion serve` as it comes: token,
host, grant, sizes, permissions, input, deadline and output are all checked on every call. The
servers take turns, and each figure is the median of its rounds.
"""

import asyncio
import contextlib
import json
import os
import shutil
import socket
import statistics
import subprocess
import sys
import tempfile
import time
import urllib.request
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import psutil

from bench import daemon_sizes

HERE = Path(__file__).parent
TOKEN = os.urandom(32).hex()
ROUNDS, SECONDS = 5, 1
SOAK = 1_000_000


@dataclass
class Server:
    process: psutil.Process
    url: str
    path: str
    """With `{}` for the operation's name, if each has a route of its own."""

    def request(self, name: str) -> tuple[str, dict[str, str], str]:
        body = {"name": name, "version": 1, "input": {"number": 7, "label": "bug"}}
        body["permissions"] = ["issues:read"]
        if name == "close":
            body["idempotencyKey"] = f"{os.urandom(8).hex()}-KEY"
        headers = {"Authorization": f"Bearer {TOKEN}", "Content-Type": "application/json"}
        headers["Accept"] = "text/event-stream" if name == "stream" else "application/json"
        return self.url + self.path.format(name), headers, json.dumps(body)

    def check(self, name: str) -> None:
        url, headers, body = self.request(name)
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        with opener.open(urllib.request.Request(url, body.encode(), headers)) as reply:
            text = reply.read().decode()
        assert '"labels":["bug"]' in text, text
        assert text.count("event: progress") == (3 if name == "stream" else 0), text

    def load(self, name: str, seconds: int = SECONDS) -> tuple[int, float, float]:
        """Calls, calls a second, and microseconds of the server's CPU for each."""
        url, headers, body = self.request(name)
        command = ["wrk", "-t1", "-c32", f"-d{seconds}s", "-s", str(HERE / "daemon_load.lua")]
        command += [f"--header={key}: {value}" for key, value in headers.items()]
        before = sum(self.process.cpu_times()[:2])
        ran = subprocess.run(
            [*command, url, "--", body], capture_output=True, text=True, check=True
        )
        cpu = sum(self.process.cpu_times()[:2]) - before
        calls, elapsed, errors = map(float, ran.stdout.splitlines()[-1].split())
        assert calls and not errors, ran.stdout
        return int(calls), calls / elapsed, cpu / calls * 1e6


@contextlib.contextmanager
def running(*arguments: str, **options: object) -> Iterator[subprocess.Popen[str]]:
    with tempfile.TemporaryDirectory() as home:
        env = os.environ | {"PILLION_HOME": home, "XDG_RUNTIME_DIR": home, "PILLION_TOKEN": TOKEN}
        command = [sys.executable, "-m", *arguments]
        with subprocess.Popen(command, env=env, cwd=HERE.parent, text=True, **options) as process:
            try:
                yield process
            finally:
                process.terminate()


@contextlib.contextmanager
def pillion(*options: str) -> Iterator[Server]:
    source = str(HERE / "daemon_tools.py")
    with running("pillion", "serve", source, *options, stdout=subprocess.PIPE) as process:
        url = process.stdout.readline().strip()
        yield Server(psutil.Process(process.pid), url, "/vehicle/invoke")


@contextlib.contextmanager
def fastapi() -> Iterator[Server]:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    options = f"--port={port} --loop=uvloop --http=httptools --no-access-log --log-level=error"
    with running("uvicorn", "bench.daemon_fastapi:app", *options.split()) as process:
        while process.poll() is None:
            with contextlib.suppress(OSError), socket.create_connection(("127.0.0.1", port)):
                break
            time.sleep(0.05)
        yield Server(psutil.Process(process.pid), f"http://127.0.0.1:{port}", "/{}")


def compare(title: str, name: str, servers: dict[str, Server], target: str = "") -> None:
    for server in servers.values():
        server.check(name)
    rounds = [[server.load(name) for server in servers.values()] for _ in range(ROUNDS)]
    figures = {
        label: [statistics.median(each[index][part] for each in rounds) for part in (1, 2)]
        for index, label in enumerate(servers)
    }
    print(title)
    for label, (rate, cpu) in figures.items():
        line = f"  {label:<22}{rate:>8,.0f}/s {cpu:>6,.0f} µs of CPU"
        if label != "FastAPI" and (peer := figures.get("FastAPI")):
            line += f"   {rate / peer[0]:.2f}x FastAPI ({peer[1] / cpu:.2f}x by CPU){target}"
        print(line, flush=True)


def soak(server: Server) -> None:
    calls, sizes = 0, [server.process.memory_info().rss / 2**20]
    while calls < SOAK:
        calls += server.load("find", 5)[0]
        sizes.append(server.process.memory_info().rss / 2**20)
    print(f"Memory over {calls:,} more calls, with metrics (target: flat)")
    print(f"  {sizes[0]:.1f} MB before, {max(sizes):.1f} MB at most, {sizes[-1]:.1f} MB after")


def main() -> None:
    if not shutil.which("wrk"):
        sys.exit("This benchmark needs wrk. Install it: apt-get install wrk, or brew install wrk.")
    with pillion() as plain, pillion("--metrics") as measured, fastapi() as peer:
        both = {"Pillion": plain, "FastAPI": peer}
        three = {"Pillion": plain, "Pillion with metrics": measured, "FastAPI": peer}
        compare("A validated, authorised call", "find", three, "; target 2x")
        compare("Three progress events and a result, as SSE", "stream", both)
        compare("A 1 MB result", "large", both)
        compare("The first call, judged by a guard as well", "guarded", {"Pillion": plain})
        compare("A keyed write, synced to disk before and after", "close", {"Pillion": plain})
        asyncio.run(daemon_sizes.measure(plain.url, TOKEN))
        soak(measured)


if __name__ == "__main__":
    main()
