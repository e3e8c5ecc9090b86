"""`pillion run` beside Pi, as whole processes: one prompt, a 50 MB session, and large jobs."""

import json
import os
import statistics
import subprocess
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import NamedTuple

from pillion.sessions import Session
from pillion.testing import Reply, call
from pillion.testing.native import NativeSetup
from pillion.testing.scratch import PiSetup, Setup

PI = Path(__file__).parents[1] / ".tools/pi-1.11.0/node_modules/.bin/pi"
PLAIN_PI = [str(PI), "--model", "scripted/scripted"]
SESSION_BYTES = 50_000_000


class Sample(NamedTuple):
    milliseconds: float
    megabytes: float


def measure(setup: Setup, argv: list[str], given: bytes, check: Callable[[bytes], bool]) -> Sample:
    """From the spawn to the exit, with the peak resident memory."""
    env = {name: value for name, value in setup.env.items() if name != "PYTHONDONTWRITEBYTECODE"}
    pipe, start = subprocess.PIPE, time.perf_counter()
    with subprocess.Popen(argv, cwd=setup.cwd, env=env, stdin=pipe, stdout=pipe) as process:
        process.stdin.write(given)
        process.stdin.flush()
        output = process.stdout.readline() if given else b""
        process.stdin.close()
        output += process.stdout.read()
        _, status, usage = os.wait4(process.pid, 0)
        elapsed = time.perf_counter() - start
    assert status == 0 and check(output), output[:500]
    per_megabyte = 2**20 if os.uname().sysname == "Darwin" else 2**10
    return Sample(elapsed * 1000, usage.ru_maxrss / per_megabyte)


def compare(rounds: int, *samplers: Callable[[], Sample]) -> list[Sample]:
    """Interleaved medians, after one round that warms the caches."""
    taken = [[sample() for sample in samplers] for _ in range(rounds + 1)][1:]
    return [
        Sample(*map(statistics.median, zip(*samples, strict=True)))
        for samples in zip(*taken, strict=True)
    ]


def report(title: str, ours: Sample, pi: Sample, speed: str, memory: str = "") -> None:
    print(title)
    print(
        f"  time   {ours.milliseconds:6.0f} ms  Pi {pi.milliseconds:6.0f} ms  "
        f"{pi.milliseconds / ours.milliseconds:.2f}x as fast{speed}"
    )
    print(
        f"  memory {ours.megabytes:6.0f} MB  Pi {pi.megabytes:6.0f} MB  "
        f"{ours.megabytes / pi.megabytes:.2f} of Pi's{memory}"
    )


def write_session(path: Path, cwd: Path, wanted: int) -> int:
    """Turns of reading source files, never compacted. Returns the number of messages."""
    source = Path(json.__file__).read_text()
    size = count = 0
    with path.open("w") as file:
        print(json.dumps(Session.create(cwd, None).header), file=file)
        while size < wanted:
            for message in turn(count, source[: 200 + count * 37 % 8000]):
                parent = f"{count - 1:08x}" if count else None
                entry = {"type": "message", "id": f"{count:08x}", "parentId": parent}
                entry |= {"timestamp": "2026-01-01T00:00:00.000Z", "message": message}
                size += file.write(json.dumps(entry, separators=(",", ":")) + "\n")
                count += 1
    return count


def turn(number: int, text: str) -> list[dict[str, object]]:
    counts = {"input": 900, "output": 40, "cacheRead": 0, "cacheWrite": 0}
    usage = counts | {"totalTokens": 940, "cost": dict.fromkeys([*counts, "total"], 0.001)}
    model = {"api": "openai-completions", "provider": "scripted", "model": "scripted"}
    reply = {"role": "assistant", **model, "usage": usage}
    call = {"type": "toolCall", "id": f"call_{number}", "name": "read", "arguments": {"path": "a"}}
    result = {"role": "toolResult", "toolCallId": call["id"], "toolName": "read", "isError": False}
    messages = [
        {"role": "user", "content": [{"type": "text", "text": f"Look at file {number}."}]},
        reply | {"content": [call], "stopReason": "toolUse"},
        result | {"content": [{"type": "text", "text": text}]},
        reply | {"content": [{"type": "text", "text": text[:400]}], "stopReason": "stop"},
    ]
    return [message | {"timestamp": 1767225600000} for message in messages]


def large_jobs(setup: Setup) -> None:
    """Each at two sizes, in JSON mode. Ten times the job should add at most ten times the time."""
    file = setup.home / "large.py"

    def tool(body: str) -> list[str]:
        file.write_text(f"from pillion import *\next = Extension('large')\n{body}")
        setup.model.add(call("t0"))
        return ["-e", str(file)]

    def reply(size: int) -> list[str]:
        setup.model.add(Reply("some words\n" * (size // 11), chunk=5))
        return []

    def session(size: int) -> list[str]:
        write_session(path := setup.home / "turns.jsonl", setup.cwd, size * 6000)
        return ["--no-session", "--session", str(path)]

    one = "@ext.tool\nasync def t{}(ctx: Context, a: str = ''):\n    {}\n".format
    jobs = {
        "tools": (500, lambda n: tool("".join(one(i, "return a") for i in range(n)))),
        "bytes in a result": (10**7, lambda n: tool(one(0, f"return 'a line\\n' * {n // 7}"))),
        "progress updates": (
            100_000,
            lambda n: tool(one(0, f"for i in range({n}): await ctx.progress(i)")),
        ),
        "characters streamed": (100_000, reply),
        "earlier turns": (2000, session),
    }

    def timed(prepare: Callable[[int], list[str]], size: int) -> Sample:
        argv = setup.argv(*prepare(size), "--mode", "json", "go")
        return measure(setup, argv, b"", lambda output: b'"stopReason":"stop"' in output)

    print("Large jobs, whole process, at a tenth of the size and in full")
    for name, (size, prepare) in jobs.items():
        tenth, full = compare(1, *(partial(timed, prepare, n) for n in (size // 10, size)))
        print(f"  {size:>10,} {name:<20}{tenth.milliseconds:6.0f} ms {full.milliseconds:6.0f} ms")


def main() -> None:
    with NativeSetup() as ours, PiSetup(pi=PI) as pi:

        def both(rounds: int, args: list[str], given: bytes, check) -> list[Sample]:
            return compare(
                rounds,
                lambda: measure(ours, ours.argv(*args), given, check),
                lambda: measure(pi, [*PLAIN_PI, *args], given, check),
            )

        hello = both(15, ["-p", "hello"], b"", lambda output: output == b"echo: hello\n")
        title = "-p hello, with a scripted model over HTTP, beside Pi 1.11.0"
        report(title, *hello, " (target 1.3x)", " (target 0.5)")

        path = ours.home / "long.jsonl"
        count = write_session(path, ours.cwd, SESSION_BYTES)
        opened = both(
            5,
            ["--mode", "rpc", "--session", str(path)],
            b'{"type":"get_state"}\n',
            lambda output: json.loads(output)["data"]["messageCount"] == count,
        )
        report(f"Opening a 50 MB session of {count:,} messages over RPC", *opened, " (target 1x)")
        large_jobs(ours)


if __name__ == "__main__":
    main()
