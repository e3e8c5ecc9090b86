"""One daemon to a name: its locks, its tokens, and the handle by which clients find it."""

from __future__ import annotations

import contextlib
import json
import os
import re
import time
from collections.abc import Iterator
from pathlib import Path

import filelock

from pillion.errors import UsageError
from pillion.operations.descriptor import Json
from pillion.operations.remote import handles

PATIENCE = 30.0
"""Seconds to wait for a daemon that holds the name but is still starting, or is on its way out."""


class AlreadyRunning(Exception):
    """The same file is being served, at this URL."""


class Instance:
    def __init__(self, name: str, source: str) -> None:
        self.name, self.source = name, source
        self.state = private_dir(handles.state_dir(name), 3)
        self._runtime = private_dir(handles.runtime_dir() / "pillion" / name, 3)
        self._handle = self._runtime / "handle.json"

    @contextlib.contextmanager
    def locked(self) -> Iterator[None]:
        """The operating system frees the locks however the process ends."""
        with contextlib.ExitStack() as stack:
            # Either directory can differ between two shells of one user while the other does not.
            for directory in (self._runtime, self.state):
                stack.enter_context(self._lock(directory / "daemon.lock"))
            self._refuse_another()
            self.withdraw()  # what a crash left
            stack.callback(self.withdraw)
            yield

    def _lock(self, path: Path) -> contextlib.AbstractContextManager[object]:
        lock, deadline = filelock.FileLock(path, mode=0o600), time.monotonic() + PATIENCE
        while time.monotonic() < deadline:
            with contextlib.suppress(filelock.Timeout):
                return lock.acquire(timeout=0.05)
            for announcement in self._announcements[:2]:
                self._compare(handles.read_object(announcement))
        raise UsageError(f"Another process holds {path}, but serves nothing. End it first.")

    def _compare(self, other: Json) -> None:
        if not (isinstance(pid := other.get("pid"), int) and handles.is_ours(pid)):
            return
        if other.get("source") == self.source:
            raise AlreadyRunning(other.get("url"))
        raise UsageError(
            f"The daemon {self.name} is running from {other.get('source')}, as process {pid}. "
            "Stop it, or give this extension another name."
        )

    def _refuse_another(self) -> None:
        """Vehicle's daemons share the names, but not our locks."""
        if (other := handles.find(self.name)) and other.source is None:
            raise UsageError(
                f"Process {other.pid} is a daemon called {self.name}. Stop it, or give this "
                f"extension another name. If it is not, delete {handles.handle_path(self.name)}."
            )

    def token(self, name: str, given: str | None) -> tuple[str, Path]:
        """A token, and the file where this user's clients find it."""
        if given is None:
            return token_in(self.state / name), self.state / name
        write_private(self._runtime / name, given + "\n")  # it lasts only as long as this daemon
        return given, self._runtime / name

    def announce(self, about: Json) -> None:
        about = {"format": 1, **about, "pid": os.getpid(), "source": self.source}
        private_dir(handles.handle_path(self.name).parent, 2)
        for path in self._announcements:
            write_private(path, json.dumps(about) + "\n")

    def withdraw(self) -> None:
        for path in (
            *self._announcements,
            self._runtime / "token",
            self._runtime / "approver-token",
        ):
            path.unlink(missing_ok=True)

    @property
    def _announcements(self) -> tuple[Path, ...]:
        return self.state / "running.json", self._handle, handles.handle_path(self.name)


def token_in(path: Path) -> str:
    """The token in a file, which is made the first time."""
    if not path.exists():
        write_private(path, os.urandom(32).hex() + "\n")
    token = handles.read_token(path)
    if token is None or not re.fullmatch(r"[0-9a-f]{64}", token):
        raise UsageError(
            f"{path} must be this user's own and hold 64 lowercase hex digits. "
            "Delete it to get a new token."
        )
    path.chmod(0o600)
    return token


def private_dir(path: Path, depth: int) -> Path:
    """`mkdir` gives its mode only to the last part, so the last `depth` are made one by one."""
    for directory in reversed([path, *path.parents][:depth]):
        directory.mkdir(0o700, parents=True, exist_ok=True)
    return path


def write_private(path: Path, text: str) -> None:
    """A reader sees all of it or none, also after a power cut."""
    draft = path.with_name(f".{path.name}.{os.urandom(4).hex()}")
    with os.fdopen(os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "wb") as file:
        file.write(text.encode())
        file.flush()
        os.fsync(file.fileno())
    draft.replace(path)
