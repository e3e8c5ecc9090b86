"""What the client remembers under `$TANDRY_HOME`: tokens, and which conversation is in which room.

Each file has Tandry's fields, for the Hub used last, and keeps the other Hubs' under `others`.
"""

from __future__ import annotations

import hashlib
import json
import os
from pathlib import Path
from typing import Any
from urllib.parse import quote

from pillion import private
from pillion.errors import UsageError
from pillion.home import read_json
from pillion.rooms.protocol import failure

FORMAT = 1


def state_directory() -> Path:
    return Path(os.environ.get("TANDRY_HOME") or "~/.tandry").expanduser().absolute()


class Saved:
    """One Hub's entry in a file that only its owner can read."""

    def __init__(self, home: Path, hub: str, *names: str) -> None:
        self._home, self._hub = home, hub
        self.path = home.joinpath(*map(_file_name, names))

    def read(self) -> dict[str, Any] | None:
        return self._entries().get(self._hub)

    def write(self, entry: dict[str, Any] | None) -> None:
        """Replace this Hub's entry, or with None remove it. The last removal takes the file."""
        try:
            if entry is not None or self.path.exists():
                self._update(entry)
        except OSError as error:
            message = f"Cannot save {self.path}: {error.strerror}."
            recovery = "Check the disk and TANDRY_HOME, then try again."
            raise failure("unavailable", message, recovery=recovery) from None

    def _update(self, entry: dict[str, Any] | None) -> None:
        from filelock import FileLock

        private.directory(self.path.parent, len(self.path.relative_to(self._home).parts))
        with FileLock(self._home / ".lock", mode=0o600):
            entries = self._entries()
            entries.pop(self._hub, None)
            if entry is not None:
                entries[self._hub] = entry
            if not entries:
                self.path.unlink(missing_ok=True)
                return
            hub, latest = entries.popitem()
            data = {"version": FORMAT, "hub": hub, **latest, "others": entries}
            private.write(self.path, json.dumps(data, indent=2).encode())

    def _entries(self) -> dict[str, dict[str, Any]]:
        data = read_json(self.path)
        version, others = data.pop("version", FORMAT), data.pop("others", {})
        if version != FORMAT or not isinstance(others, dict):
            raise UsageError(f"{self.path} has an unknown format. Update Pillion, or delete it.")
        # Tandry's own markers name no Hub.
        entries = {**others, str(data.pop("hub", self._hub)): data}
        return {hub: entry for hub, entry in entries.items() if entry and isinstance(entry, dict)}


def _file_name(name: str) -> str:
    encoded = quote(name, safe="")
    if len(encoded) > 255 or not encoded.strip("."):  # no file system takes these
        return hashlib.sha256(encoded.encode()).hexdigest()
    return encoded
