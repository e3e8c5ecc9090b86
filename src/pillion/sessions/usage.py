"""Counting tokens: what a context holds, and what a session has used."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any

from pillion.events import Json
from pillion.messages import Cost, Usage
from pillion.operations.values import encode
from pillion.sessions.context import Item, as_text, message_of, system_state
from pillion.sessions.session import Session

IMAGE_CHARACTERS = 4800
_COUNTS = ("input", "output", "cacheRead", "cacheWrite")


def estimate(message: Json) -> int:
    """Tokens, at four characters each."""
    content = message.get("content") or ""
    size = sum(map(_characters, content if isinstance(content, list) else [content]))
    if message.get("role") == "system":
        size += len(encode([message.get("sections"), message.get("toolsAdded")]))
    elif "content" not in message and isinstance(message.get("role"), str):
        size = len(as_text(message))
    return -(-size // 4)


def _characters(block: Any) -> int:
    match block:
        case str(text) | {"text": str(text)} | {"thinking": str(text)}:
            return len(text)
        case {"name": str(name), "arguments": arguments}:
            return len(name) + len(encode(arguments))
        case {"type": "image"}:
            return IMAGE_CHARACTERS
    return 0


def measured_tokens(session: Session) -> int | None:
    """The provider's latest count and an estimate of what followed, if that count still holds."""
    entry = session.by_id.get(session.leaf_id or "")
    items, later = session.context(), 0
    for item in reversed(items):
        for _ in session.entries:  # bounded, in case of a cycle
            if entry is None or entry["type"] in ("compaction", "context_edit"):
                return None
            if entry is item.entry:
                break
            entry = session.by_id.get(entry.get("parentId") or "")
        if item.role == "assistant" and item.wire.get("stopReason") not in ("error", "aborted"):
            usage = item.wire.get("usage")
            if count := _number(usage, "totalTokens") or sum(_number(usage, k) for k in _COUNTS):
                return int(count) + later
        later += estimate(item.wire)
    return None


def estimated_tokens(items: Sequence[Item]) -> int:
    said = sum(estimate(item.wire) for item in items if item.role != "system")
    return estimate(system_state(items)) + said


def context_tokens(session: Session) -> int:
    return measured_tokens(session) or estimated_tokens(session.context())


def total(usages: Iterable[Any]) -> Usage:
    """The sum of usages in their JSON form."""
    listed = [usage for usage in usages if isinstance(usage, dict)]
    counts: Json = {key: int(sum(_number(usage, key) for usage in listed)) for key in _COUNTS}
    costs = {key: sum(_number(u.get("cost"), key) for u in listed) for key in (*_COUNTS, "total")}
    return Usage(**counts, total_tokens=sum(counts.values()), cost=Cost(**costs))


def spent(entries: Iterable[Json], *earlier: Usage) -> Usage:
    """What these entries used, summaries included, on top of an earlier sum."""
    usages = ((message_of(entry) or entry).get("usage") for entry in entries)
    return total([*usages, *(each.to_wire() for each in earlier)])


def _number(usage: Any, key: str) -> float:
    value = usage.get(key) if isinstance(usage, dict) else None
    return value if isinstance(value, int | float) and 0 <= value < 1e15 else 0  # a file may lie
