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

from pillion import private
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
        self.state = private.directory(handles.state_dir(name), 3)
        self._runtime = private.directory(handles.runtime_dir() / "pillion" / name, 3)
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
        private.write(self._runtime / name, f"{given}\n".encode())  # gone when this daemon is
        return given, self._runtime / name

    def announce(self, about: Json) -> None:
        about = {"format": 1, **about, "pid": os.getpid(), "source": self.source}
        private.directory(handles.handle_path(self.name).parent, 2)
        for path in self._announcements:
            private.write(path, f"{json.dumps(about)}\n".encode())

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
        private.write(path, f"{os.urandom(32).hex()}\n".encode())
    token = handles.read_token(path)
    if token is None or not re.fullmatch(r"[0-9a-f]{64}", token):
        raise UsageError(
            f"{path} must be this user's own and hold 64 lowercase hex digits. "
            "Delete it to get a new token."
        )
    path.chmod(0o600)
    return token
