"""`pillion run` in a process of its own. It speaks Pi's protocols, so Pi's driver drives it."""

from __future__ import annotations

from pathlib import Path

from pillion.testing.pi import Pi
from pillion.testing.scratch import Setup


class NativeSetup(Setup):
    """A `Setup` for `pillion run`."""

    command = "run"

    def _agent_dir(self) -> Path:
        return self.home / "pillion"


class Native(Pi):
    """Runs `pillion run` with these extensions in a scratch home. It needs no Node."""

    _setup = NativeSetup
