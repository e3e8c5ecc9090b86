"""What was last known of a daemon, so that its tools outlast its absence."""

from __future__ import annotations

import contextlib
from pathlib import Path

from pydantic_core import to_json

from pillion import private
from pillion.home import home
from pillion.operations import wire
from pillion.operations.descriptor import Json
from pillion.operations.receipts import fingerprint

FORMAT = 1
MAX_WANTED = 100


def read(address: str) -> tuple[Json, list[str]] | None:
    """The manifest, unchecked, and the operations that were looked up. A file that is damaged or
    of another format counts as none."""
    with contextlib.suppress(OSError, ValueError):
        match wire.loads(_path(address).read_bytes()):
            case {"format": int(format), "manifest": dict(manifest), "wanted": list(wanted)}:
                if format == FORMAT:
                    return manifest, [each for each in wanted if isinstance(each, str)]
    return None


def write(address: str, manifest: Json, wanted: list[str]) -> None:
    """Whole or not at all. A session does as well without, so a failure is let pass."""
    path, before = _path(address), read(address)
    others = [each for each in before[1] if each not in wanted] if before else []
    wanted = [*others, *wanted][-MAX_WANTED:]  # other sessions look operations up too
    data = {"format": FORMAT, "daemon": address, "wanted": wanted, "manifest": manifest}
    with contextlib.suppress(OSError):
        private.directory(path.parent)
        private.write(path, to_json(data))


def _path(address: str) -> Path:
    return home() / "mounts" / f"{fingerprint(address)[:20]}.json"
