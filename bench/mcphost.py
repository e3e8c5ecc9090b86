"""`pillion mcp` beside FastMCP, and its hooks beside a bare start of the interpreter.

The servers take turns, and each figure is the median of its rounds. The stdio client writes its own
frames, so that the time is the server's; over HTTP, wrk keeps 32 connections busy. FastMCP checks
no token. A hook's time is that of the whole command in the host's settings, shell included.
"""

import contextlib
import functools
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
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

HERE = Path(__file__).parent
TOOLS = str(HERE / "mcphost_tools.py")
PILLION = [sys.executable, "-P", "-m", "pillion"]
TOKEN = os.urandom(32).hex()
ROUNDS = 5
CALL = {"name": "lookup", "arguments": {"number": 7, "label": "bug"}}
MODERN = {
    "io.modelcontextprotocol/protocolVersion": "2026-07-28",
    "io.modelcontextprotocol/clientCapabilities": {},
}
GUARD = """
from pillion import Block, Extension

ext = Extension("guard")
ext.guard("bash")(lambda call: Block("No.") if "deploy" in call.input["command"] else None)
"""

Measure = Callable[[], float]


def frame(method: str, params: dict[str, Any]) -> bytes:
    return json.dumps({"jsonrpc": "2.0", "id": 1, "method": method, "params": params}).encode()


@contextlib.contextmanager
def running(command: list[str]) -> Iterator[subprocess.Popen[bytes]]:
    pipe = subprocess.PIPE
    with subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=subprocess.DEVNULL) as process:
        try:
            yield process
        finally:
            process.kill()


def exchange(process: subprocess.Popen[bytes], line: bytes) -> bytes:
    assert process.stdin and process.stdout
    process.stdin.write(line + b"\n")
    process.stdin.flush()
    while b"notifications/progress" in (reply := process.stdout.readline())[:60]:
        pass
    return reply


def shake_hands(process: subprocess.Popen[bytes]) -> None:
    about = {"protocolVersion": "2025-11-25", "capabilities": {}}
    exchange(process, frame("initialize", about | {"clientInfo": {"name": "b", "version": "1"}}))
    ready = b'{"jsonrpc": "2.0", "method": "notifications/initialized"}\n'
    exchange(process, ready + frame("ping", {}))


def timed(work: Callable[[], bytes], expected: bytes, times: int) -> Measure:
    """The median, in milliseconds."""

    def once() -> float:
        start = time.perf_counter()
        output = work()
        took = time.perf_counter() - start
        assert expected in output, output
        return took * 1000

    return lambda: statistics.median(once() for _ in range(times))


def in_turn(*measures: Measure, rounds: int = ROUNDS) -> list[float]:
    taken = [[measure() for measure in measures] for _ in range(rounds + 1)]
    return [statistics.median(each[1:]) for each in zip(*taken, strict=True)]


def stdio(revision: str) -> None:
    line = frame("tools/call", CALL | ({"_meta": MODERN} if revision == "2026-07-28" else {}))
    with running([*PILLION, "mcp", "-e", TOOLS]) as ours, running([sys.executable, TOOLS]) as peer:
        for process in (ours, peer) if revision != "2026-07-28" else ():
            shake_hands(process)
        mine, theirs = in_turn(
            *(timed(lambda p=p: exchange(p, line), b'"labels":["bug"]', 300) for p in (ours, peer))
        )
    print(
        f"stdio, {revision}: {mine:.3f} ms a call, FastMCP {theirs:.3f} ms: "
        f"{theirs / mine:.2f}x (target 1.5x)"
    )


def large() -> None:
    """On stdio. Pillion bounds the result and thins the progress; FastMCP sends both whole."""

    def call(name: str, **arguments: object) -> bytes:
        meta = MODERN | {"progressToken": 1}
        return frame("tools/call", {"name": name, "arguments": arguments, "_meta": meta})

    def row(work: str, *measures: Measure) -> None:
        mine, theirs = in_turn(*measures, rounds=2)
        print(f"{work}: {mine:,.0f} ms, FastMCP {theirs:,.0f} ms: {theirs / mine:.2f}x")

    def first_list(command: list[str], extra: int) -> bytes:
        with running(["env", f"EXTRA_TOOLS={extra}", *command]) as process:
            return exchange(process, frame("tools/list", {"_meta": MODERN}))

    commands = [*PILLION, "mcp", "-e", TOOLS], [sys.executable, TOOLS]
    for extra in (0, 497):
        starts = (functools.partial(first_list, command, extra) for command in commands)
        row(f"Start and list {extra + 3} tools", *(timed(each, b"lookup", 1) for each in starts))
    sdk = [sys.executable, "-c", "import gc, os; gc.disable(); import mcp; os._exit(0)"]
    [floor] = in_turn(timed(lambda: subprocess.check_output(sdk), b"", 1), rounds=2)
    print(f"Of each start, Python and importing the SDK: {floor:,.0f} ms")
    with running(commands[0]) as ours, running(commands[1]) as peer:
        for work, line in (
            ("A 10 MB argument and result", call("echo", text="a line\n" * 1_250_000)),
            ("10,000 progress updates", call("count", steps=10_000)),
        ):
            calls = (functools.partial(exchange, process, line) for process in (ours, peer))
            row(work, *(timed(each, b'"isError":false', 1) for each in calls))


def load(port: int) -> Measure:
    url, body = f"http://127.0.0.1:{port}/mcp", frame("tools/call", CALL | {"_meta": MODERN})
    headers = {
        "Authorization": f"Bearer {TOKEN}",
        "Content-Type": "application/json",
        "Accept": "application/json, text/event-stream",
        "MCP-Protocol-Version": "2026-07-28",
        "Mcp-Method": "tools/call",
        "Mcp-Name": "lookup",
    }
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    deadline, reply = time.monotonic() + 30, b""
    while not reply and time.monotonic() < deadline:
        time.sleep(0.1)
        with contextlib.suppress(OSError):
            reply = opener.open(urllib.request.Request(url, body, headers)).read()
    assert b'"labels":["bug"]' in reply, reply
    command = ["wrk", "-t1", "-c32", "-d1s", "-s", str(HERE / "daemon_load.lua")]
    command += [f"--header={key}: {value}" for key, value in headers.items()]

    def rate() -> float:
        output = subprocess.check_output([*command, url, "--", body.decode()], text=True)
        calls, seconds, errors = map(float, output.splitlines()[-1].split())
        assert not errors, output
        return calls / seconds

    return rate


def http() -> None:
    with socket.create_server(("127.0.0.1", 0)) as a, socket.create_server(("127.0.0.1", 0)) as b:
        ports = [each.getsockname()[1] for each in (a, b)]
    with (
        running([*PILLION, "mcp", "-e", TOOLS, "--http", "--port", str(ports[0])]),
        running([sys.executable, TOOLS, str(ports[1])]),
    ):
        mine, theirs = in_turn(*map(load, ports))
    print(
        f"HTTP, 2026-07-28: {mine:,.0f} calls a second, FastMCP {theirs:,.0f}: "
        f"{mine / theirs:.2f}x (target 2x)"
    )


def hooks(home: Path) -> None:
    (home / "guard.py").write_text(GUARD)
    for source in (str(home / "guard.py"), "rooms"):
        subprocess.check_output([*PILLION, "install", source, "--host", "claude"])
    settings = json.loads((home / ".claude" / "settings.json").read_text())["hooks"]

    def hook(event: str, expected: bytes, size: int = 0) -> Measure:
        call = {"tool_name": "Bash", "tool_input": {"command": "deploy" + " " * size}}
        payload = json.dumps({"hook_event_name": event, "session_id": "bench", **call}).encode()
        command = settings[event][0]["hooks"][0]["command"]
        run = functools.partial(subprocess.run, shell=True, input=payload, capture_output=True)
        return timed(lambda: run(command).stdout, expected, 8)

    def bare(*options: str) -> Measure:
        return timed(lambda: subprocess.check_output([sys.executable, *options, "-c", ""]), b"", 8)

    with running([*PILLION, "mcp", "--agent", "claude"]) as server:
        shake_hands(server)
        start, least, guard, room, big = in_turn(
            *(bare(), bare("-I", "-S"), hook("PreToolUse", b'"deny"'), hook("PostToolUse", b"{}")),
            hook("PreToolUse", b'"deny"', 10_000_000),
        )
    print(f"A bare interpreter start: {start:.1f} ms; without `site`, {least:.1f} ms")
    for name, took in (("guard", guard), ("room", room)):
        print(
            f"A {name} hook: {took:.1f} ms: {took / start:.2f} starts, "
            f"{took / least:.2f} without `site` (target at most 5)"
        )
    print(f"A guard hook with 10 MB of input: {big:.0f} ms")


def main() -> None:
    if not shutil.which("wrk"):
        sys.exit("This benchmark needs wrk. Install it, as with `apt-get install wrk`.")
    with tempfile.TemporaryDirectory() as home:
        path = os.environ["PATH"]
        os.environ.clear()  # nothing may point at the user's own settings
        os.environ.update(PATH=path, HOME=home, PILLION_HOME=home, PILLION_TOKEN=TOKEN)
        os.environ["FASTMCP_CHECK_FOR_UPDATES"] = "off"
        stdio("2026-07-28")
        stdio("2025-11-25")
        large()
        http()
        hooks(Path(home))


if __name__ == "__main__":
    main()
