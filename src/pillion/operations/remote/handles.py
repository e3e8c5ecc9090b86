"""The files by which a daemon is found: its handle and its tokens."""

from __future__ import annotations

import contextlib
import json
import os
import re
import sys
import tempfile
import zlib
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import psutil

from pillion import private
from pillion.home import home

NAME = re.compile(r"[a-z0-9][a-z0-9._-]{0,63}")
TOKEN = re.compile(r"[!-~]{1,4096}")
"""What a header can carry."""


def daemon_name(name: str) -> str:
    """The name under which an extension is served: `My Tracker` is `my-tracker`."""
    if NAME.fullmatch(name):
        return name
    slug = re.sub(r"[^a-z0-9._-]+", "-", name.lower()).strip("._-")
    if NAME.fullmatch(slug) and name.isascii():
        return slug
    return f"{slug[:55] or 'daemon'}-{zlib.crc32(name.encode(errors='replace')):08x}"


def runtime_dir() -> Path:
    """Where Vehicle's daemons announce themselves too, if this machine has such a place."""
    if sys.platform in ("win32", "darwin"):
        return Path(os.environ.get("XDG_RUNTIME_DIR") or tempfile.gettempdir())
    if named := os.environ.get("XDG_RUNTIME_DIR"):
        return Path(named)
    usual = Path(f"/run/user/{os.getuid()}")
    return usual if usual.is_dir() else home() / "run"


def state_dir(name: str) -> Path:
    """A daemon's tokens, databases and log."""
    return home() / "daemons" / name


def handle_path(name: str) -> Path:
    return runtime_dir() / "vehicle" / "handles" / f"{name}.json"


@dataclass(frozen=True, slots=True)
class Handle:
    name: str
    port: int
    pid: int
    token_path: Path
    approver_token_path: Path | None = None
    source: str | None = None
    """The file that a Pillion daemon serves."""
    version: str | None = None

    @property
    def url(self) -> str:
        return f"http://127.0.0.1:{self.port}"


def find(name: str) -> Handle | None:
    """The handle of a live daemon of this user's. Anything else counts as absent."""
    data = read_object(handle_path(name)) if NAME.fullmatch(name) else {}
    match data:
        case {"host": "127.0.0.1", "port": int(port), "pid": int(pid), "tokenPath": str(token)}:
            if not (0 < port < 65536 and 0 < pid < 2**31 and is_ours(pid)):
                return None
            text = {key: value for key, value in data.items() if isinstance(value, str)}
            approver = Path(text["approverTokenPath"]) if "approverTokenPath" in text else None
            source, version = text.get("source"), text.get("version")
            return Handle(name, port, pid, Path(token), approver, source, version)
    return None


def running() -> list[Handle]:
    """This user's daemons, by name. It reads only files, and asks none of them."""
    names = sorted(path.stem for path in handle_path("any").parent.glob("*.json"))
    return [handle for name in names if (handle := find(name))]


def read_object(path: Path) -> dict[str, Any]:
    with contextlib.suppress(OSError, ValueError, RecursionError):
        if isinstance(data := json.loads(private.read(path)), dict):
            return data
    return {}


def read_token(path: Path) -> str | None:
    with contextlib.suppress(OSError, ValueError):
        if TOKEN.fullmatch(token := private.read(path).decode("utf-8-sig").strip()):
            return token
    return None


def is_ours(pid: int) -> bool:
    try:
        process = psutil.Process(pid)
        if process.status() == psutil.STATUS_ZOMBIE:
            return False
        return os.name != "posix" or os.getuid() in process.uids()
    except psutil.Error:
        return False
