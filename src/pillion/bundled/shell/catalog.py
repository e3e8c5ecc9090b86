"""Every operation that a model could look up: of the mounted daemons, and of the user's others."""

from __future__ import annotations

import functools
from dataclasses import dataclass
from typing import Any

from pillion import Context, MountInfo, OperationInfo


@dataclass(frozen=True, eq=False)
class Daemon:
    name: str
    manifest: dict[str, Any] | None
    """The last that it gave."""
    reachable: bool
    mount: MountInfo | None = None


@dataclass(frozen=True, eq=False)
class Entry:
    daemon: Daemon
    about: OperationInfo

    @functools.cached_property
    def name(self) -> str:
        return f"{self.daemon.name}:{self.about.label}"

    @functools.cached_property
    def spellings(self) -> set[str]:
        about = self.about
        bare = [about.label, about.name, f"{about.name}@{about.version}", about.tool or about.name]
        return {f"{lead}{each}".lower() for each in bare for lead in ("", f"{self.daemon.name}:")}

    @property
    def block(self) -> tuple[str, str] | None:
        """Why it cannot be activated: in a word, and in full."""
        daemon = self.daemon.name
        if not self.daemon.reachable:
            return "unreachable", f"{daemon} does not answer."
        if self.about.unavailable:
            return "unavailable", self.about.unavailable
        if self.daemon.mount is None:
            return "not mounted", f'The owner can mount it with ext.mount("{daemon}").'
        if not self.about.permitted:
            return "not permitted", f"The mount of {daemon} does not permit it."
        return None


@dataclass(frozen=True)
class View:
    daemons: list[Daemon]
    entries: list[Entry]

    def find(self, name: str) -> list[Entry]:
        """By its full name, or else by any other. More than one means that it is ambiguous."""
        if exact := [entry for entry in self.entries if entry.name == name]:
            return exact
        return [entry for entry in self.entries if name.lower() in entry.spellings]

    def daemon_of(self, name: str) -> Daemon | None:
        return next((each for each in self.daemons if name.startswith(f"{each.name}:")), None)


class Catalog:
    def __init__(self) -> None:
        self._seen: dict[str, dict[str, Any]] = {}
        """The last manifest of each daemon that was found but is not mounted."""

    async def look(self, ctx: Context) -> View:
        from pillion.operations.remote import discover

        mounts = ctx.mounts
        refreshes = [each.refresh(grace=2) for each in mounts]
        found = await discover(skip={each.name for each in mounts})
        for begun in refreshes:
            await begun
        self._seen |= found
        daemons = {
            name: Daemon(name, manifest, name in found) for name, manifest in self._seen.items()
        }
        daemons |= {m.name: Daemon(m.name, m.manifest, m.reachable, m) for m in mounts}
        ordered, entries = [daemons[name] for name in sorted(daemons)], []
        for daemon in sorted(ordered, key=lambda each: each.mount is None):
            mount, manifest = daemon.mount, daemon.manifest or {}
            operations = mount.operations if mount else OperationInfo.all_in(manifest)
            entries += [Entry(daemon, each) for each in operations]
        return View(ordered, entries)
