"""Where sessions are kept, and finding one again."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from pillion.errors import UsageError
from pillion.home import home
from pillion.sessions import lines
from pillion.sessions.context import Item, message_of


@dataclass(frozen=True, slots=True)
class Listing:
    path: Path
    modified: float
    """Seconds since the epoch."""
    first_prompt: str

    @property
    def name(self) -> str | None:
        """Its latest name. This reads the whole file."""
        with self.path.open("rb") as file:
            entries = [lines.parse(line) or {} for line in file if b'"session_info"' in line]
        names = [entry.get("name") for entry in entries if entry.get("type") == "session_info"]
        return str(names[-1]) if names and names[-1] else None


def folder_for(cwd: Path) -> Path:
    name = re.sub(r"[/\\:]", "-", re.sub(r"^[/\\]", "", str(cwd)))
    # A file name holds 255 bytes. Headers tell apart the projects that then share a folder.
    return (
        home() / "sessions" / f"--{name.encode(errors='replace')[-240:].decode(errors='ignore')}--"
    )


def listings(folder: Path, cwd: Path | None = None) -> Iterator[Listing]:
    """The sessions in which something was said, latest first. With `cwd`, only that project's."""
    files = [(path.stat().st_mtime, path) for path in folder.glob("*.jsonl") if path.is_file()]
    for modified, path in sorted(files, reverse=True):
        records = (record for _, record in lines.read(path) if record and "type" in record)
        header = next(records, {})
        if header.get("type") != "session" or (cwd and header.get("cwd") != str(cwd)):
            continue
        for entry in records:
            if (message := message_of(entry)).get("role") in ("user", "assistant"):
                yield Listing(path, modified, Item(entry, message).message.text)
                break


def find(name: str, folder: Path) -> Path:
    """The file that a path, an id or the start of an id means. `folder` is searched first."""
    if name.endswith(".jsonl") or Path(name).name != name or Path(name).is_file():
        return Path(os.path.expanduser(name)).absolute()  # noqa: PTH111 (never raises)
    for files in (folder.glob("*.jsonl"), (home() / "sessions").glob("*/*.jsonl")):
        ids = {path: path.stem.partition("_")[2] for path in files}
        found = [path for path, id in ids.items() if id == name]
        found = found or [path for path, id in ids.items() if id.startswith(name)]
        if len(found) > 1:
            raise UsageError(
                f"{len(found)} sessions have an id that starts with {name}. Give more."
            )
        if found:
            return found[0]
    raise UsageError(f"No session has the id {name}. Give the path of its file.")
