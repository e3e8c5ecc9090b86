"""What `ctx.ui` draws: lists of lines, a spinner, and a list to tick."""

from __future__ import annotations

import asyncio
from typing import TYPE_CHECKING, Any

from pillion.abort import Signal
from pillion.extension.host import Component, Host
from pillion.presentation.text import clean

if TYPE_CHECKING:
    from rich.console import RenderableType

    from pillion.presentation.choices import Choice

DONE = "Done"


def stack(content: Any) -> Any:
    """One picture from a list of them. Strings lose their control characters."""
    if not isinstance(content, list):
        return clean(str(content)) if isinstance(content, str | int | float) else content
    if all(isinstance(line, str) for line in content):
        return clean("\n".join(content))
    from rich.console import Group

    return Group(*map(stack, content))


class Stacking:
    """An author's component, which may draw a list, as one that draws a single picture."""

    def __init__(self, component: Component) -> None:
        self._component = component

    @property
    def done(self) -> bool:
        return self._component.done

    def render(self, width: int) -> Any:
        return stack(self._component.render(width))

    def handle(self, key: str) -> None:
        self._component.handle(key)


class Loader:
    """A spinner, on which Esc aborts `stop`. It makes way for a dialog, which may be the work's."""

    def __init__(self, host: Host, title: str, stop: Signal) -> None:
        from rich.spinner import Spinner
        from rich.text import Text

        self._host, self._stop = host, stop
        text = Text.assemble((title, "muted"), (" (esc to cancel)", "dim"))
        self._spinner = Spinner("dots", text, style="accent")

    async def show(self) -> None:
        while self._host.mode == "tui" and not self._stop.aborted:
            async with self._host.dialog_lock:
                await self._host.custom(self)
            await asyncio.sleep(0.05)  # a terminal that is closing returns at once

    @property
    def done(self) -> bool:
        return self._stop.aborted or self._host.questions > 0

    def render(self, width: int) -> RenderableType:
        return self._spinner

    def handle(self, key: str) -> None:
        if key == "cancel":
            self._stop.abort()


async def ask_for_several(host: Host, title: str, given: list[Choice | str]) -> list[str] | None:
    from pillion.presentation.choices import Choice

    choices = [Choice(choice) if isinstance(choice, str) else choice for choice in given]
    if not choices:
        return []
    if host.mode == "tui":
        from pillion.presentation.multiselect import MultiSelect

        component = MultiSelect(title, choices)
        await host.custom(component)
        return component.result
    ticked = {choice.value for choice in choices if choice.checked}
    while True:
        rows = {_row(n, choice, choice.value in ticked): choice for n, choice in enumerate(choices)}
        answer = await host.select(title, [*rows, DONE])
        if answer == DONE:
            return [choice.value for choice in choices if choice.value in ticked]
        if answer not in rows:
            return None
        if not rows[answer].toggleable:
            return [rows[answer].value]
        ticked ^= {rows[answer].value}


def _row(index: int, choice: Choice, ticked: bool) -> str:
    box = f"[{'✓' if ticked else ' '}] " if choice.toggleable else ""
    return f"{index + 1}. {box}{clean(choice.label or choice.value)}"
