"""A host for one call from a shell: questions on the terminal if there is one, and no model."""

from __future__ import annotations

import asyncio
import contextlib
import os
import sys
from collections.abc import Callable

from pillion.cli import printable, say
from pillion.extension.host import Host, Level
from pillion.extension.lane import on_new_thread


class ShellHost(Host):
    def __init__(self) -> None:
        super().__init__()
        self.has_ui = os.isatty(0) and os.isatty(2)
        self.errors: list[BaseException] = []
        self.before_asking: Callable[[], None] = lambda: None
        self._reading: asyncio.Future[bytes] | None = None

    def warn(self, message: str) -> None:
        say(f"pillion: {message}")

    def report(self, message: str, error: BaseException) -> None:
        self.errors.append(error)

    async def notify(self, message: str, level: Level) -> None:
        say(message)

    async def confirm(self, title: str, message: str) -> bool:
        answer = await self._ask(f"{title}\n{message}".strip() + " [y/N] ")
        return (answer or "").strip().lower() in ("y", "yes")

    async def select(self, title: str, options: list[str]) -> str | None:
        numbered = {str(number): option for number, option in enumerate(options, 1)}
        menu = "".join(f"  {number}) {option}\n" for number, option in numbered.items())
        answer = await self._ask(f"{title}\n{menu}Number, or nothing to cancel: ")
        return numbered.get((answer or "").strip())

    async def input(self, title: str, placeholder: str) -> str | None:
        return await self._ask(f"{title} ({placeholder}) " if placeholder else f"{title} ")

    async def editor(self, title: str, text: str) -> str | None:
        import click

        self.before_asking()
        say(title)
        with contextlib.suppress(click.ClickException):
            return await on_new_thread("editor", lambda: click.edit(text))
        return None

    async def _ask(self, question: str) -> str | None:
        self.before_asking()
        print(printable(question), end="", file=sys.stderr, flush=True)
        # A read cannot be cancelled, so one that outlived its dialog serves the next.
        if self._reading is None or self._reading.done():
            self._reading = asyncio.ensure_future(on_new_thread("input", lambda: os.read(0, 65536)))
        line = b""
        try:
            line = await asyncio.shield(self._reading)
        finally:
            if not line.endswith(b"\n"):
                say("")
        return line.decode(errors="replace").rstrip("\r\n") if line else None
