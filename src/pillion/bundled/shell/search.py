"""`tools_list`: filters, ranking and pages."""

from __future__ import annotations

import re
import time
import zlib
from collections import Counter
from collections.abc import Callable

from pillion import Failure
from pillion.bundled.shell.catalog import Entry, View
from pillion.bundled.shell.manual import cut
from pillion.presentation import signature

MAX_BYTES = 65_536
SUMMARY = 160


def narrow(
    view: View, effect: str | None, vehicle: str | None, namespace: str | None
) -> list[Entry]:
    if vehicle and vehicle.lower() not in (daemon.name for daemon in view.daemons):
        known = ", ".join(daemon.name for daemon in view.daemons) or "none"
        raise Failure("not-found", f"No such vehicle. Those known: {known}.", category="not_found")
    stem = _words(namespace or "")
    return [
        entry
        for entry in view.entries
        if effect in (None, entry.about.effect)
        and (not vehicle or vehicle.lower() == entry.daemon.name)
        and (not stem or _words(entry.about.label)[: len(stem)] == stem)
    ]


def by_words(entries: list[Entry], query: str, descriptions: bool) -> list[Entry]:
    words = _words(query)
    wanted = "".join(words)

    def rank(entry: Entry) -> int | None:
        name, full = "".join(_words(entry.about.label)), "".join(_words(entry.name))
        text = "".join(_words(entry.about.description)) if descriptions else ""
        tests = (
            wanted in (name, full),
            name.startswith(wanted),
            wanted in full,
            wanted in text,
            all(word in full or word in text for word in words),
        )
        return tests.index(True) if any(tests) else None

    return _ranked(entries, rank)


def by_regex(entries: list[Entry], query: str, descriptions: bool) -> list[Entry]:
    from pillion.bundled.coding.patterns import PATIENCE, Expression

    deadline = time.monotonic() + PATIENCE

    def rank(entry: Entry) -> int | None:
        if time.monotonic() > deadline:
            raise Failure("pattern-too-slow", "The pattern takes too long to match.")
        texts = [entry.about.label, entry.name, entry.about.description][: 2 + descriptions]
        return next((i for i, text in enumerate(texts) if pattern.find(text) is not None), None)

    try:
        pattern = Expression(query, literal=False, ignore_case=True)
        return _ranked(entries, rank)
    except Failure as failure:
        failure.recovery = 'Simplify it, or use mode="substring".'
        raise


def page(
    view: View, entries: list[Entry], cursor: str | None, limit: int, room: int, verbose: bool
) -> str:
    """A cursor is a position, with a mark of the list that it is a position in."""
    listed = "\n".join(entry.name for entry in (*view.entries, *entries))
    mark = f"{zlib.crc32(listed.encode()):08x}"
    given = re.fullmatch(rf"{mark}-([0-9]{{1,6}})", cursor or f"{mark}-0")
    if given is None or int(given[1]) > len(entries):
        raise Failure(
            "stale-cursor",
            "The operations or the filters have changed since that cursor was given.",
            recovery="Search again without it.",
            category="conflict",
        )
    start, room = int(given[1]), room - 120  # which the last line may take
    lines: list[str] = []
    for entry in entries[start : start + limit]:
        line = _line(entry, verbose)
        if lines and len(line.encode()) >= room:
            break
        lines.append(line.encode()[: room - 1].decode(errors="ignore"))
        room -= len(lines[-1].encode()) + 1
    if (end := start + len(lines)) < len(entries):
        rest = f'For more, repeat with cursor="{mark}-{end}", or narrow the search.'
        lines.append(f"[{start + 1}-{end} of {len(entries)}. {rest}]")
    return "\n".join(lines) or _nothing(view)


def _line(entry: Entry, verbose: bool) -> str:
    text = cut(" ".join(entry.about.description.split()), SUMMARY)
    if block := entry.block:
        text += f" [{': '.join(block) if block[0] == 'unavailable' else block[0]}]"
    if verbose:
        text += f"\n  {cut(signature(entry.about.parameters), 600)}"
    return f"{entry.name} -- {text}"


def _nothing(view: View) -> str:
    if not view.daemons:
        return "No vehicle is running or mounted."
    counts = Counter(entry.daemon for entry in view.entries)
    daemons = [f"{d.name} ({counts[d] if d.reachable else 'unreachable'})" for d in view.daemons]
    return f"No operation matches. Try fewer words. Vehicles: {', '.join(daemons)}."


def _ranked(entries: list[Entry], rank: Callable[[Entry], int | None]) -> list[Entry]:
    ranks = {entry: found for entry in entries if (found := rank(entry)) is not None}
    return sorted(ranks, key=ranks.__getitem__)


def _words(text: str) -> list[str]:
    return re.findall(r"[^\W_]+", text.casefold())
