"""The halves of commands that run in an extension's own environment."""

from __future__ import annotations

import os
import sys
import threading
from typing import NoReturn


def leave(status: int) -> NoReturn:
    """Run the exit handlers, but do not wait for ever on a thread that an extension left."""
    timer = threading.Timer(2, os._exit, [status])
    timer.daemon = True
    timer.start()
    sys.exit(status)
