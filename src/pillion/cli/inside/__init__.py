"""The halves of commands that run in an extension's own environment."""

from __future__ import annotations

import os
import sys
from typing import NoReturn

from pillion.signals import exit_within


def take_stdout() -> int:
    """A private copy of it. What an extension or its children print then goes to stderr."""
    out = os.dup(1)
    os.dup2(2, 1)
    sys.stdout = sys.stderr
    return out


def leave(status: int) -> NoReturn:
    """Run the exit handlers, but do not wait for ever on a thread that an extension left."""
    exit_within(2, status)
    sys.exit(status)
