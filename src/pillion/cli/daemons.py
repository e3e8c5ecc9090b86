"""Reaching a daemon from a command."""

from __future__ import annotations

import os
import re
from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar

from pillion.errors import Failure, UsageError

if TYPE_CHECKING:
    from pillion.extension.api import Extension
    from pillion.operations.client import Client

T = TypeVar("T")


def with_daemon(daemon: str, work: Callable[[Client], Awaitable[T]], token: str | None = None) -> T:
    """Run `work` with a client, and end a failure with a sentence and a next step."""
    import asyncio

    from pillion.operations.remote import connect

    async def run() -> T:
        async with connect(daemon, token=token, approver_token=token) as client:
            return await work(client)

    try:
        return asyncio.run(run())
    except Failure as failure:
        advice = failure.recovery or ""
        if failure.code == "not-found":
            advice = "It may have expired or been answered."
        message = re.sub(r"\.?$", ".", failure.message, count=1)
        raise UsageError(f"{message} {advice}".strip()) from None


def is_daemon(source: str) -> bool:
    """A URL with a path is more likely a repository, which must not be sent a token."""
    if "://" in source:
        return bool(re.fullmatch(r"https?://[^/]+/?", source))
    if re.search(r"[/\\]|\.py$", source):
        return False
    from pillion.operations.remote import daemon_name, handles
    from pillion.packages.sources import resolve

    name = daemon_name(source)
    if handles.find(name):
        return True
    try:
        resolve(source, Path.cwd())
    except UsageError:  # one that has stopped is better told so than said not to exist
        return handles.state_dir(name).is_dir()
    return False


def mounting(daemon: str) -> Extension:
    """An extension with all of its operations. It raises unless the daemon answers."""
    from pillion.extension.api import Extension

    with_daemon(daemon, lambda client: client.manifest())
    ext = Extension("pillion")
    approver = os.environ.get("PILLION_APPROVER_TOKEN") if "://" in daemon else None
    ext.mount(daemon, exposure="deferred", approver_token=approver)
    return ext
