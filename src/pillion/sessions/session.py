"""One session: a tree of entries in an append-only file, and the leaf that it grows from."""

from __future__ import annotations

import os
import time
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from pillion.errors import UsageError
from pillion.events import Json
from pillion.messages import CustomMessage, Message
from pillion.sessions import context, lines
from pillion.sessions.context import Item

VERSION = 3


class Session:
    """Entries are JSON as Pi writes it, so those that Pillion does not know stay as they are."""

    def __init__(self, header: Json, path: Path | None) -> None:
        self.header, self.path = header, path
        self.entries: list[Json] = []
        self.by_id: dict[str, Json] = {}
        self.leaf_id: str | None = None
        self.name: str | None = None
        self.damaged: list[int] = []
        """The numbers of the lines that could not be read, if an entry is missing for it."""
        self._written = False
        self._branch: list[Json] | None = []
        self._context: list[Item] | None = None

    @classmethod
    def create(
        cls, cwd: Path, folder: Path | None, *, id: str | None = None, parent: Path | None = None
    ) -> Session:
        """A session whose file appears with its first entry. With no folder, it is never saved."""
        id, now = id or _uuid7(), _now()
        header = {"type": "session", "version": VERSION, "id": id, "timestamp": now}
        header |= {"cwd": str(cwd)} | ({"parentSession": str(parent)} if parent else {})
        stamp = now.replace(":", "-").replace(".", "-")
        return cls(header, folder and folder / f"{stamp}_{id}.jsonl")

    @classmethod
    def open(cls, path: Path, cwd: Path | None = None) -> Session:
        """Read a file, without changing it. Given `cwd`, a missing or empty one starts anew."""
        if cwd and _is_unused(path):
            return cls(cls.create(cwd, None).header, path)
        if not path.is_file():
            raise UsageError(f"There is no session at {path}. Check the path.")
        records = lines.read(path)
        session = cls(_header(path, next((each for _, each in records if each), {})), path)
        session._written = True
        unread: list[int] = []
        for number, entry in records:
            if entry is None:
                unread.append(number)
            elif isinstance(entry.get("id"), str) and entry.get("type") not in (None, "session"):
                parent = entry.get("parentId")
                if not (parent is None or (isinstance(parent, str) and parent in session.by_id)):
                    # Its parent is lost. All that came before need not be.
                    entry["parentId"] = session.leaf_id
                    session.damaged += unread
                unread = []
                session._take(entry)
        session.damaged += unread
        return session

    def fork(
        self, leaf_id: str | None, cwd: Path, folder: Path | None, id: str | None = None
    ) -> Session:
        """A new session that holds the path from the root to `leaf_id`. `save` writes it."""
        fork = Session.create(cwd, folder, id=id, parent=self.path)
        path, fork.path = fork.path, None
        fork._write(self.path_to(leaf_id))
        have = fork.labels()
        for target, label in self.labels().items():
            if target in fork.by_id and have.get(target, {}).get("label") != label.get("label"):
                fork.append("label", targetId=target, label=label.get("label"))
        fork.path = path
        return fork

    @property
    def id(self) -> str:
        return str(self.header["id"])

    @property
    def cwd(self) -> Path:
        return Path(str(self.header.get("cwd") or Path.cwd()))

    # Writing

    def append(self, type: str, /, **fields: Any) -> Json:
        """Add a child of the leaf. It is in the file when this returns."""
        while (id := os.urandom(4).hex()) in self.by_id:
            pass
        entry = {"type": type, "id": id, "parentId": self.leaf_id, "timestamp": _now()}
        entry |= {k: v for k, v in fields.items() if v is not None or k == "replacement"}
        self._write([entry])
        return entry

    def append_message(self, message: Message) -> Json:
        wire = message.to_wire()
        if not isinstance(message, CustomMessage):
            return self.append("message", message=wire)
        return self.append("custom_message", **{k: wire.get(k) for k in context.CUSTOM_FIELDS})

    def move(self, leaf_id: str | None) -> None:
        """Grow from another entry, or from nothing. The file shows it with the next entry."""
        self.leaf_id = leaf_id and self.entry(leaf_id)["id"]
        self._branch = self._context = None

    def save(self) -> None:
        if self.entries and not self._written:
            self._write([])

    def _write(self, entries: list[Json]) -> None:
        if self.path:
            try:
                if self._written and self.path.exists():
                    lines.append(self.path, entries)
                else:  # also if it was deleted under us: entries without a header are no session
                    self.path.parent.mkdir(parents=True, exist_ok=True, mode=0o700)
                    lines.append(self.path, [self.header, *self.entries, *entries])
            except OSError as error:
                raise UsageError(
                    f"Cannot write to {self.path}: {error.strerror}. "
                    "Check the disk and the permissions, or use --no-session."
                ) from None
            self._written = True
        for entry in entries:
            self._take(entry)

    def _take(self, entry: Json) -> None:
        self.entries.append(entry)
        if entry.get("parentId") != self.leaf_id or entry["id"] in self.by_id:
            self._branch = None
        elif self._branch is not None:
            self._branch.append(entry)
        self.by_id[entry["id"]], self.leaf_id = entry, entry["id"]
        if entry["type"] == "session_info":
            self.name = str(entry.get("name") or "").strip() or None
        elif entry["type"] in ("compaction", "context_edit"):
            self._context = None
        elif self._context is not None:
            self._context += context.items_of(entry)

    # Reading

    def entry(self, id: str) -> Json:
        if id not in self.by_id:
            raise UsageError(f"This session has no entry {id}.")
        return self.by_id[id]

    def path_to(self, leaf_id: str | None) -> list[Json]:
        path: dict[str, Json] = {}
        while leaf_id is not None and leaf_id not in path:  # a repeated id can make a cycle
            path[leaf_id] = entry = self.entry(leaf_id)
            leaf_id = entry.get("parentId")
        return list(reversed(path.values()))

    def branch(self) -> list[Json]:
        """The entries from the root to the leaf."""
        if self._branch is None:
            self._branch = self.path_to(self.leaf_id)
        return list(self._branch)

    def context(self) -> list[Item]:
        """The messages that the branch amounts to, after compactions and edits."""
        if self._context is None:
            self._context = context.build(self.branch())
        return self._context

    def labels(self) -> dict[str, Json]:
        """By target, the latest `label` entry. One without a `label` clears it."""
        return {str(e.get("targetId")): e for e in self.entries if e["type"] == "label"}

    def tree(self) -> list[Json]:
        """The roots, each `{entry, children, label?, labelTimestamp?}`."""
        labels = self.labels()
        nodes: dict[str, Json] = {}
        roots: list[Json] = []
        for entry in self.entries:
            node: Json = {"entry": entry, "children": []}
            if (label := labels.get(entry["id"], {})).get("label"):
                node |= {"label": label["label"], "labelTimestamp": label.get("timestamp")}
            parent = nodes.get(entry.get("parentId") or "")
            (parent["children"] if parent else roots).append(node)
            nodes[entry["id"]] = node
        return roots


def _header(path: Path, record: Json) -> Json:
    if record.get("type") != "session" or not isinstance(record.get("id"), str):
        raise UsageError(
            f"{path} is not a session: it does not start with a session header, "
            "on a line that ends in LF or CRLF."
        )
    version = record.get("version", 1)
    if version != VERSION:
        older = isinstance(version, int) and version < VERSION
        advice = "Open it once in Pi, which upgrades it." if older else "Upgrade Pillion."
        raise UsageError(f"{path} is in version {version!r} of the session format. {advice}")
    return record


def _is_unused(path: Path) -> bool:
    """Whether it is missing, blank, or holds only a torn header."""
    if not path.is_file():
        return not path.exists()
    with path.open("rb") as file:
        start = file.read(2**16).strip()
    torn = len(start.splitlines()) < 2 and lines.parse(start) is None
    return torn and b'{"type":"session"'.startswith(start[:17])


def _now() -> str:
    return datetime.now(UTC).isoformat(timespec="milliseconds").replace("+00:00", "Z")


def _uuid7() -> str:
    when, rest = f"{time.time_ns() // 1_000_000:012x}", os.urandom(9).hex()
    return f"{when[:8]}-{when[8:]}-7{rest[:3]}-8{rest[3:6]}-{rest[6:]}"
