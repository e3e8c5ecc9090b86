"""What `tools_man` and `tools_type` say of an operation."""

from __future__ import annotations

import difflib
import itertools
from collections.abc import Collection

from pillion.bundled.shell.catalog import Entry, View
from pillion.presentation import outline

MAX_CHARACTERS = 9000
MAX_LINES = 80
MAX_RELATED = 5


def pages(view: View, found: dict[str, list[Entry]], active: Collection[str]) -> str:
    """Each page has its share of the room, and what a short one leaves goes to the longer."""
    texts = [_page(view, name, entries, active) for name, entries in found.items()]
    room = MAX_CHARACTERS - 2 * len(texts)
    for done, index in enumerate(sorted(range(len(texts)), key=lambda i: len(texts[i]))):
        texts[index] = cut(texts[index], room // (len(texts) - done))
        room -= len(texts[index])
    return "\n\n".join(texts)


def state(view: View, name: str, entries: list[Entry], active: Collection[str]) -> str:
    """One line: the name, then one of the six states, then what there is to add."""
    if len(entries) > 1:
        names = ", ".join(entry.name for entry in entries[:20])
        return cut(f"{name}: ambiguous. It could be {names}.", 1000)
    if not entries:
        if (daemon := view.daemon_of(name)) and not daemon.reachable:
            return f"{name}: unreachable. {daemon.name} does not answer."
        names_known = {e.name if ":" in name else e.about.label: e for e in view.entries[:2000]}
        close = difflib.get_close_matches(name, names_known, n=1, cutoff=0.8)
        hint = f"Did you mean {names_known[close[0]].name}?" if close else "Try tools_list."
        return f"{name}: unknown. {hint}"
    [entry] = entries
    match entry.block:
        case ("unreachable", why):
            return f"{entry.name}: unreachable. {why}"
        case (word, why):
            return f"{entry.name}: blocked ({word}). {why}"
    if entry.about.tool in active:
        return f"{entry.name}: active. Call it as {entry.about.tool}."
    return f"{entry.name}: dormant."


def _page(view: View, name: str, entries: list[Entry], active: Collection[str]) -> str:
    heading = state(view, name, entries, active)
    if len(entries) != 1:
        return heading
    [entry] = entries
    if heading == f"{entry.name}: dormant.":  # though it has just been asked for
        heading = f"{entry.name}: blocked. This host does not let it be activated."
    about = entry.about
    lines = list(itertools.islice(outline(about.parameters), MAX_LINES + 1))
    if len(lines) > MAX_LINES:
        lines[MAX_LINES - 1 :] = ["  …"]
    permissions = cut(" ".join(", ".join(about.permissions).split()), 200) or "none"
    facts = f"Effect: {about.effect}. Idempotency: {about.idempotency}. Permissions: {permissions}."
    parts = [heading, facts, about.description, "Parameters:" if lines else "No parameters."]
    related = ", ".join(other.name for other in _related(view, entry))
    return "\n".join([*parts, *lines, *([f"Related: {related}"] if related else [])])


def _related(view: View, entry: Entry) -> list[Entry]:
    """Those of its daemon whose names begin most like its own."""
    shared = {
        other: _shared(entry.about.label, other.about.label)
        for other in view.entries
        if other.daemon is entry.daemon and other is not entry
    }
    alike = [other for other, length in shared.items() if length >= 3]
    return sorted(alike, key=lambda other: -shared[other])[:MAX_RELATED]


def _shared(one: str, other: str) -> int:
    return sum(itertools.takewhile(bool, map(str.__eq__, one, other)))


def cut(text: str, length: int) -> str:
    return text if len(text) <= length else f"{text[: length - 1]}…"
