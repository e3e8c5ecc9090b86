"""From a name or a URL to an address and a token, starting the daemon if that was asked for."""

from __future__ import annotations

import asyncio
import contextlib
import os
import subprocess
import time
from dataclasses import dataclass, field
from pathlib import Path
from typing import Protocol
from urllib.parse import urlsplit

import psutil

from pillion import background, private
from pillion.errors import UsageError
from pillion.operations.remote import handles

IDLE_EXIT = 30 * 60
"""Seconds without a call after which a daemon that was started for a client exits."""


class Unsent(Exception):
    """The request provably never reached a daemon. The text says why."""


@dataclass(frozen=True, slots=True)
class Endpoint:
    url: str
    token: str = field(repr=False)
    pid: int | None = None

    @property
    def alive(self) -> bool:
        """A dead daemon's port may be anyone's by now, so it must not be sent the token."""
        return self.pid is None or psutil.pid_exists(self.pid)


class Place(Protocol):
    name: str

    async def locate(self, failed: Endpoint | None = None) -> Endpoint:
        """Look afresh. `failed` has just refused a connection."""

    def peek(self) -> Endpoint | None:
        """Look, but start nothing."""

    def for_approver(self) -> Place | None: ...


class AtUrl:
    def __init__(self, url: str, token: str | None, approver_token: str | None) -> None:
        try:
            parts = urlsplit(url)
            valid = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
        except ValueError:
            valid = False
        if not valid or parts.username or parts.password or parts.query or parts.fragment:
            raise UsageError("A daemon's URL is like http://127.0.0.1:8000. Give its token apart.")
        self.name = url.rstrip("/")
        token = checked(token or os.environ.get("PILLION_TOKEN"))
        if token is None:
            raise UsageError(f"{self.name} needs a token. Give token=, or set PILLION_TOKEN.")
        self._endpoint, self._approver_token = Endpoint(self.name, token), checked(approver_token)

    async def locate(self, failed: Endpoint | None = None) -> Endpoint:
        return self._endpoint

    def peek(self) -> Endpoint | None:
        return self._endpoint

    def for_approver(self) -> Place | None:
        if (token := self._approver_token) is None:
            return None
        return self if token == self._endpoint.token else AtUrl(self.name, token, token)


def checked(token: str | None) -> str | None:
    if token and not handles.TOKEN.fullmatch(token := token.strip()):
        raise UsageError("A token is printable ASCII with no spaces. Copy it again.")
    return token or None


@dataclass
class ByName:
    name: str
    token: str | None = field(default=None, repr=False)
    approver_token: str | None = field(default=None, repr=False)
    starter: Starter | None = None
    approving: bool = False

    async def locate(self, failed: Endpoint | None = None) -> Endpoint:
        handle = handles.find(self.name)
        if self.starter:
            stale = handle and failed and (handle.url, handle.pid) == (failed.url, failed.pid)
            handle = await self.starter.ensure(self.name, handle, bool(stale))
        return self._endpoint(handle)

    def peek(self) -> Endpoint | None:
        with contextlib.suppress(Unsent):
            return self._endpoint(handles.find(self.name))
        return None

    def _endpoint(self, handle: handles.Handle | None) -> Endpoint:
        if handle is None:
            raise Unsent("it is not running")
        path = handle.approver_token_path if self.approving else handle.token_path
        if not (token := self.token or (path and handles.read_token(path))):
            raise Unsent(f"its token cannot be read from {path}")
        return Endpoint(handle.url, token, handle.pid)

    def for_approver(self) -> Place | None:
        handle = handles.find(self.name)
        if not self.approving and (self.approver_token or (handle and handle.approver_token_path)):
            return ByName(self.name, self.approver_token, approving=True)
        return self  # Vehicle's daemons have the one token


@dataclass
class Starter:
    file: Path
    timeout: float
    version: str | None = None
    _process: subprocess.Popen[bytes] | None = None

    async def ensure(self, name: str, handle: handles.Handle | None, stale: bool) -> handles.Handle:
        if handle and not stale:
            if handle.source and handle.source != str(self.file):
                raise Unsent(f"the daemon of that name serves {handle.source}, not {self.file}")
            if not self._replaces(handle):
                return handle
        deadline, log = time.monotonic() + self.timeout, handles.state_dir(name) / "daemon.log"
        if handle and not stale:
            with contextlib.suppress(psutil.Error):
                psutil.Process(handle.pid).terminate()
            while handles.is_ours(handle.pid) and time.monotonic() < deadline:
                await asyncio.sleep(0.1)
        if self._process is None or self._process.returncode is not None:
            self._process = _spawn(self.file, log)
        while (found := handles.find(name)) is None or found == handle:
            if self._process.returncode:
                raise Unsent(f"it did not start ({background.last_line(log)}); see {log}")
            if time.monotonic() > deadline:
                raise Unsent(f"it has not come up within {self.timeout:g} s; see {log}")
            await asyncio.sleep(0.1)
        return found

    def _replaces(self, handle: handles.Handle) -> bool:
        if not (self.version and handle.version and handle.source):
            return False
        from packaging.version import InvalidVersion, Version

        with contextlib.suppress(InvalidVersion):
            return Version(handle.version) < Version(self.version)
        return False


def _spawn(file: Path, log: Path) -> subprocess.Popen[bytes]:
    # Not plain `pillion`, which under `--python` would run only the stand-in for the package.
    arguments = ["pillion.__main__", "serve", str(file), f"--idle={IDLE_EXIT}"]
    # What one conversation was allowed must not become the rule for all that share the daemon.
    env = {name: value for name, value in os.environ.items() if name != "PILLION_ALLOW"}
    try:
        private.directory(log.parent, 3)
        return background.start(arguments, cwd=file.parent, env=env, log=log)
    except OSError as error:
        raise Unsent(f"it cannot be started ({error})") from None
