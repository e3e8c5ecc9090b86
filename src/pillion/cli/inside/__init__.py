"""The halves of commands that run in an extension's own environment."""

from __future__ import annotations

import sys
from typing import NoReturn

from pillion.signals import exit_within


def leave(status: int) -> NoReturn:
    """Run the exit handlers, but do not wait for ever on a thread that an extension left."""
    exit_within(2, status)
    sys.exit(status)
