"""The event loop of Pillion's own processes."""

from __future__ import annotations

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
