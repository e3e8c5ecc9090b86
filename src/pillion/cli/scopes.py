"""The two places where extensions are installed: the user's, and this project's."""

from __future__ import annotations

from pathlib import Path

from pillion.hosts.pi import places
from pillion.packages.record import FILE

UNTRUSTED = "Pi has no saved trust in this project, so its code was not run. Add -l to run it."


def in_use() -> list[bool]:
    """For each place that has a record, whether it is the project's."""
    folders = {places.folder(local=local).resolve(): local for local in (True, False)}
    return sorted(local for folder, local in folders.items() if (folder / FILE).exists())


def may_run(local: bool, *, asked: bool) -> bool:
    """A project's extensions are a stranger's code until the user trusts it or asks for them."""
    return not local or asked or places.is_trusted(Path.cwd())


def label(local: bool) -> str:
    return "project" if local else "global"
