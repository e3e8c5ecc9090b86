"""The private Hub that serves this OS user when no other is named.

It runs as `python -m pillion.hub`, and writes its address and a token to a file that only its
owner can read. Each start makes a new token, so one that reaches a reused port is worth nothing.
"""

from __future__ import annotations

import asyncio
import contextlib
import json
import os
import subprocess
import time
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from pillion import background
from pillion.home import home
from pillion.rooms.protocol import failure

if TYPE_CHECKING:
    import psutil

START_SECONDS = 30

# A shell may hold these for a team's Hub. Here they would let other people sign in.
_TEAM_ONLY = ("PILLION_HUB_OIDC_", "PILLION_HUB_URL")


class _Running(NamedTuple):
    url: str
    token: str
    process: psutil.Process


class LocalHub:
    """The private Hub of one `$PILLION_HOME`. Making this object starts nothing."""

    def __init__(self, pillion_home: Path | None = None) -> None:
        self.directory = (pillion_home or home()) / "hub"
        self._known: _Running | None = None

    async def address(self) -> tuple[str, str]:
        """Its URL and token. If it is not running, this starts it."""
        known = self._known
        if known is None or not _alive(known.process):
            known = self._known = self._find() or await asyncio.to_thread(self._start)
        return known.url, known.token

    def forget(self) -> None:
        """Read the address again at the next use."""
        self._known = None

    @property
    def pid(self) -> int | None:
        running = self._find()
        return running.process.pid if running else None

    def stop(self) -> bool:
        """End it and wait, and say whether it was running. Its rooms and mail stay on disk."""
        import psutil

        if (running := self._find()) is None:
            return False
        with contextlib.suppress(psutil.NoSuchProcess):
            running.process.terminate()
            deadline = time.monotonic() + 10
            # Not `wait`: in a container with no init, it stays a zombie for good.
            while _alive(running.process):
                if time.monotonic() > deadline:
                    running.process.kill()
                time.sleep(0.01)
        return True

    def _find(self) -> _Running | None:
        import psutil

        with contextlib.suppress(OSError, ValueError, KeyError, TypeError, psutil.Error):
            note = json.loads((self.directory / "local.json").read_bytes())
            process = psutil.Process(note["pid"])
            # The id of a killed Hub may since have gone to another process.
            if _alive(process) and process.cmdline()[-1:] == [note["run"]]:
                return _Running(note["url"], note["token"], process)
        return None

    def _start(self) -> _Running:
        from filelock import FileLock

        log = self.directory / "local.log"
        try:
            self.directory.mkdir(0o700, parents=True, exist_ok=True)
            with FileLock(self.directory / "start.lock", timeout=2 * START_SECONDS):
                running = self._find() or self._spawn(log)
        except (OSError, subprocess.TimeoutExpired) as error:
            cause = str(error) if isinstance(error, OSError) else "it took too long"
        else:
            if running:
                return running
            cause = background.last_line(log)
        refusal = failure(
            "unavailable",
            f"The local Hub did not start: {cause.rstrip('.')}.",
            recovery=f"See {log}, or name another Hub in TANDRY_HUB.",
        )
        refusal.retryable = False
        raise refusal

    def _spawn(self, log: Path) -> _Running | None:
        hub = ["pillion.hub", str(self.directory), os.urandom(8).hex()]
        env = {name: value for name, value in os.environ.items() if not name.startswith(_TEAM_ONLY)}
        log.unlink(missing_ok=True)
        background.start(hub, cwd=self.directory, env=env, log=log).wait(START_SECONDS)
        return self._find()


def _alive(process: psutil.Process) -> bool:
    import psutil

    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.Error:
        return False
