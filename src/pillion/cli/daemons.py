"""A daemon as the source of `pillion tools` and `pillion call`."""

from __future__ import annotations

import os
import re
from pathlib import Path
from typing import TYPE_CHECKING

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
    # One that has stopped is better told so than taken for a package that does not exist.
    here = Path(source).exists() or Path(f"{source}.py").exists()
    return handles.state_dir(name).is_dir() and not here


def mounting(daemon: str) -> Extension:
    """An extension with all of its operations. It raises unless the daemon answers."""
    from pillion.cli.approve import with_daemon
    from pillion.extension.api import Extension

    with_daemon(daemon, lambda client: client.manifest())
    ext = Extension("pillion")
    approver = os.environ.get("PILLION_APPROVER_TOKEN") if "://" in daemon else None
    ext.mount(daemon, exposure="deferred", approver_token=approver)
    return ext
