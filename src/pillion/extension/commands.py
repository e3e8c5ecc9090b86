"""What a person starts: commands and shortcuts."""

from __future__ import annotations

import asyncio
from typing import Any

from pillion.extension.context import Context
from pillion.extension.handler import Handler
from pillion.extension.host import Host

NOTICEABLE = 0.5
"""Seconds that a command may wait for its turn before the person is told."""


def by_name(handlers: dict[str, list[Handler]]) -> dict[str, Handler]:
    """Commands by the name that is typed. As in Pi, a clash becomes `name:1` and `name:2`."""
    commands = {}
    for topic, group in handlers.items():
        kind, _, name = topic.partition(":")
        if kind == "command":
            for number, handler in enumerate(group, 1):
                commands[name if len(group) == 1 else f"{name}:{number}"] = handler
    return commands


async def run(host: Host, typed: str, handler: Handler, *arguments: Any) -> None:
    """A plain one waits for the extension's thread, since it may share a connection with the
    tool that is there. The person is told why nothing happens."""
    ctx, lane = Context(host, handler.extension), handler.extension.lane

    def tell() -> None:
        if ahead := lane.ahead_of(handler.callback.name):
            ctx.ui.notify(f"{typed} is waiting for {ahead} to finish.")

    timer = asyncio.get_running_loop().call_later(NOTICEABLE, tell)
    try:
        await handler.callback(*arguments, ctx, lane=lane, kind="command")
    finally:
        timer.cancel()
