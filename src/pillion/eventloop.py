"""The event loop of Pillion's own processes."""

from __future__ import annotations

import contextlib
import sys
from collections.abc import Coroutine
from typing import Any, TypeVar

T = TypeVar("T")


def run(main: Coroutine[Any, Any, T]) -> T:
    """Like `asyncio.run`, on uvloop where that exists."""
    if sys.platform == "win32":
        from asyncio import run as start
    else:
        from uvloop import run as start
    return start(main)


def allow_many_connections() -> None:
    """Each socket is an open file, and the usual soft limit on those is only 1,024."""
    if sys.platform != "win32":
        import resource

        soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        with contextlib.suppress(ValueError, OSError):
            resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, min(hard, 2**20)), hard))
