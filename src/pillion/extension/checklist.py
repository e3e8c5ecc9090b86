"""Asking for several choices, with or without a terminal."""

from __future__ import annotations

from pillion.extension.host import Host
from pillion.presentation.choices import Choice
from pillion.presentation.text import clean

DONE = "Done"


async def ask_for_several(host: Host, title: str, given: list[Choice | str]) -> list[str] | None:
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
