"""Each kind of work at a usual size and at ten times that, through the Python client."""

import statistics
import time

from pydantic import create_model

from pillion import Extension
from pillion.operations.remote import connect, descriptors

ROUNDS = 3


async def measure(url: str, token: str) -> None:
    print("Ten times the size (target: about ten times the time)")
    async with connect(url, token=token) as client:

        async def rows(megabytes: int) -> None:
            issue = {"number": 7, "title": "é" * 100, "labels": ["bug", "build"]}
            issues = [issue] * (4000 * megabytes)
            assert len(await client.invoke("echo", {"issues": issues})) == len(issues)

        async def progress(count: int) -> None:
            seen = []
            await client.invoke("count", {"to": count}, on_progress=seen.append)
            assert seen[-1]["current"] == count - 1

        await row("MB of rows, in and out", rows, 1)
        await row("progress updates, as SSE", progress, 10_000)
    await row("operations, from decorator to checked manifest", operations, 50)


async def operations(count: int) -> None:
    """No two have a type in common, so nothing is built once for all."""
    ext = Extension("many")
    for number in range(count):
        kind = create_model(f"Record{number}", id=int, note=(str, ""))

        def find(record: kind, label: str | None = None, limit: int = 20) -> list[kind]:
            """Find records."""

        ext.tool(find, name=f"find{number}")
    assert len(descriptors(await ext.client().manifest())) > count


async def row(what: str, work, size: int) -> None:
    async def milliseconds(size: int) -> float:
        start = time.perf_counter()
        await work(size)
        return (time.perf_counter() - start) * 1000

    rounds = [(await milliseconds(size), await milliseconds(10 * size)) for _ in range(ROUNDS)]
    usual, large = map(statistics.median, zip(*rounds, strict=True))
    print(f"  {size:,} and {10 * size:,} {what}: {usual:,.0f} and {large:,.0f} ms", end="")
    print(f", {large / usual:.1f}x", flush=True)
