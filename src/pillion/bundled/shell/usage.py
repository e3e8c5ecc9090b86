"""Telling daemons that keep metrics of each look-up. No call waits for that, or hears of it."""

from __future__ import annotations

import asyncio
import contextlib
import time
from collections.abc import Iterator
from typing import Any

from pillion import Context
from pillion.bundled.shell.catalog import Daemon

PERMISSION = "vehicle:metrics:record-client-event"
TIMEOUT = 5.0
MAX_UNDER_WAY = 64


class Usage:
    def __init__(self) -> None:
        self._reports: set[asyncio.Task[None]] = set()

    @contextlib.contextmanager
    def reporting(self, tool: str, ctx: Context) -> Iterator[list[Daemon]]:
        """Gives a list, to which the block adds the daemons that the call concerns."""
        concerned: list[Daemon] = []
        start, outcome = time.monotonic(), "failure"
        try:
            yield concerned
            outcome = "success"
        finally:
            duration = round((time.monotonic() - start) * 1000)
            event = {"toolName": tool, "outcome": outcome, "durationMs": duration}
            for daemon in dict.fromkeys(concerned):
                if daemon.reachable and len(self._reports) < MAX_UNDER_WAY:
                    self._reports.add(task := asyncio.create_task(_report(daemon, event, ctx)))
                    task.add_done_callback(self._reports.discard)

    async def close(self) -> None:
        if self._reports:
            _, late = await asyncio.wait(self._reports, timeout=0.25)
            for task in late:
                task.cancel()
            await asyncio.gather(*late, return_exceptions=True)


async def _report(daemon: Daemon, event: dict[str, Any], ctx: Context) -> None:
    from pillion.operations.remote import connect

    # The prefix is the daemon's to choose.
    names = (each["name"] for each in (daemon.manifest or {}).get("operations", ()))
    if not (name := next((each for each in names if each.endswith(".recordClientEvent")), None)):
        return
    with contextlib.suppress(Exception):
        way = contextlib.nullcontext(daemon.mount) if daemon.mount else connect(daemon.name)
        async with way as client, asyncio.timeout(TIMEOUT):
            await client.invoke(
                name,
                event,
                permissions=[PERMISSION],
                correlation_id=ctx.session_id,
                caller_session_id=ctx.session_id,
                caller_project_root=str(ctx.cwd),
            )
