"""What a session holds of the mail that it was given."""

from __future__ import annotations

import asyncio
import contextlib
import json
import os
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

from pillion.presentation import MARKER
from pillion.rooms import Message
from pillion.rooms.framing import elements, visible

CARRIERS = ("tandry_inbox", "tandry_send")
OLDER_PI_STOP = "This operation was aborted"
"""After a stop during a tool, older Pi stores the next reply as this error, and nothing else."""


def left_unfinished(branch: Sequence[Any]) -> bool:
    """Whether a session ends in a run that read mail, and neither ended nor was stopped."""
    for entry in reversed(branch):
        message = entry.get("message", {})
        ended = message.get("stopReason") in ("stop", "length", "aborted")
        if ended or message.get("errorMessage") == OLDER_PI_STOP:
            return False
        if bodies([entry]).keys() - {""}:
            return True
    return False


def bodies(entries: Iterable[Any], tags: set[str] | None = None) -> dict[str, list[str]]:
    """By message id, the text that these entries' tool results hold of it."""
    found: dict[str, list[str]] = {}
    for entry in entries:
        match entry:
            case {"message": {"toolName": name, "content": list(blocks)}} if name in CARRIERS:
                text = "\n".join(each.get("text", "") for each in blocks)
                for about, body in elements(text, tags):
                    found.setdefault(about.get("message", ""), []).append(body)
    return found


def holds(stored: dict[str, list[str]], message: Message) -> bool:
    """Whether the message is there, whole or as all of its parts."""
    copies, rest = stored.get(message.id, []), visible(message.body)
    if rest in copies:
        return True
    for part in copies:
        rest = rest.removeprefix(part)
    return bool(copies) and not rest


def same(stored: str, given: str) -> bool:
    """Whether `stored` is `given`, but for secrets that were redacted in it."""
    first, *others = stored.split(MARKER)
    if not others or not given.startswith(first):
        return stored == given
    at = len(first)
    for text in others[:-1]:
        if (at := given.find(text, at)) < 0:
            return False
        at += len(text)
    return given[at:].endswith(others[-1])


def size(file: Path | None) -> int:
    with contextlib.suppress(OSError):
        return file.stat().st_size if file else 0
    return 0


async def on_disk(file: Path, start: int = 0, tags: set[str] | None = None) -> dict[str, list[str]]:
    """`bodies` of a session file, from this byte on."""

    def entries() -> Iterator[Any]:
        with contextlib.suppress(OSError), file.open("rb+") as lines:
            os.fsync(lines.fileno())  # Pi does not, and an acknowledgement outlasts a power cut
            lines.seek(start)
            for line in lines:
                with contextlib.suppress(ValueError):
                    yield json.loads(line) if b"<tandry-" in line else None

    return await asyncio.to_thread(bodies, entries(), tags)
