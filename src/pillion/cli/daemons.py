"""A daemon as the source of `pillion tools` and `pillion call`."""

from __future__ import annotations

import os
import re
from pathlib import Path
from typing import TYPE_CHECKING

from pillion.errors import UsageError
from pillion.packages.sources import resolve

if TYPE_CHECKING:
    from pillion.extension.api import Extension


def is_daemon(source: str) -> bool:
    """A URL with a path is more likely a repository, which must not be sent a token."""
    if "://" in source:
        return bool(re.fullmatch(r"https?://[^/]+/?", source))
    if re.search(r"[/\\]|\.py$", source):
        return False
    from pillion.operations.remote import daemon_name, handles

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
    from pillion.cli.approve import with_daemon
    from pillion.extension.api import Extension

    with_daemon(daemon, lambda client: client.manifest())
    ext = Extension("pillion")
    approver = os.environ.get("PILLION_APPROVER_TOKEN") if "://" in daemon else None
    ext.mount(daemon, exposure="deferred", approver_token=approver)
    return ext
