"""Offers for the command that is being typed."""

from __future__ import annotations

import asyncio

from prompt_toolkit.buffer import Buffer

from pillion.hosts.native.terminal import editor
from pillion.hosts.native.terminal.commands import Commands
from pillion.hosts.native.terminal.view import View
from pillion.presentation.layout import Line, one_line

HEIGHT = 8


class Completion:
    def __init__(self, view: View, commands: Commands) -> None:
        self._view, self._commands = view, commands
        self._offers: list[tuple[str, Line]] = []
        """What the draft would become, and how that is listed."""
        self._focus: int | None = None
        self._asking: asyncio.Task[None] | None = None
        view.draft.on_text_insert += self.update
        view.draft.on_text_changed += self._changed

    def _changed(self, draft: Buffer) -> None:
        """Only typing opens the list. Over a recalled prompt, it would take the arrow keys."""
        if self._offers:
            self.update(draft)
        else:
            self.close()

    def update(self, draft: Buffer) -> None:
        self.close()
        if not draft.text.startswith("/") or "\n" in draft.text:
            return
        name, space, prefix = draft.text[1:].partition(" ")
        if space:
            self._asking = asyncio.create_task(self._ask(name, prefix))
            return
        described = self._commands.described()
        names = [each for each in described if name.lower() in each.lower()]
        for each in sorted(names, key=lambda each: (each != name, not each.startswith(name))):
            line = [(f"/{each:<11} ", "text"), (one_line(described[each]), "dim")]
            self._offers.append((f"/{each} ", line))

    async def _ask(self, name: str, prefix: str) -> None:
        offers = await self._commands.arguments(name, prefix)
        self._offers = [(f"/{name} {each}", [(one_line(each), "text")]) for each in offers]
        self._view.redraw()

    def close(self) -> None:
        if self._asking:
            self._asking.cancel()
        self._offers, self._focus, self._asking = [], None, None

    def press(self, key: str) -> bool:
        """Enter goes on to send the draft, which is completed only if an offer was moved to."""
        if not self._offers:
            return False
        if key in ("up", "down"):
            step, start = (1, -1) if key == "down" else (-1, 0)
            self._focus = ((start if self._focus is None else self._focus) + step) % len(
                self._offers
            )
        elif key == "tab" or (key == "enter" and self._focus is not None):
            text = self._offers[self._focus or 0][0]
            self._view.set_editor_text(text)
            if not text.endswith(" "):
                self.close()
        elif key == "escape":
            self.close()
        return key in ("up", "down", "tab", "escape")

    def draw(self) -> list[str]:
        items = [[line] for _, line in self._offers]
        return editor.menu(items, self._focus, self._view.pen, HEIGHT) if items else []
